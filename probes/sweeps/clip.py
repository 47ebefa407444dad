"""An analysis for sweeps that have the Poincaré probe: how much of its gain is only its clip?"""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from hyperbolic.probes.store import Array
from hyperbolic.probes.structural.classic import CLIPPED, EUCLIDEAN, POINCARE
from hyperbolic.probes.sweeps.intervals import Row, estimate
from hyperbolic.probes.sweeps.points import GridPoint

CONTROL = "clipped"


def controls(probes: Sequence[str], wanted: Sequence[str]) -> list[str]:
    """The probes that it adds to the grid."""
    return [CLIPPED] if POINCARE in probes and CONTROL in wanted else []


def rivals(best: Mapping[str, GridPoint], probes: Sequence[str]) -> dict[GridPoint, str]:
    """The points that it adds to the comparison of each probe's best, with the reason."""
    points = map(best[POINCARE].with_probe, probes) if POINCARE in best else ()
    return dict.fromkeys(points, "at the Poincaré probe's best")


def shares(
    compared: Sequence[GridPoint],
    resampled: Mapping[GridPoint | None, Array],
    metrics: Sequence[str],
) -> Iterator[Row]:
    """The share of the Poincaré probe's gain over the Euclidean that the clip alone gives.

    There is none unless the gain's interval lies above zero.
    """
    for best in (point for point in compared if point.probe == POINCARE):
        trio = list(map(best.with_probe, (POINCARE, CLIPPED, EUCLIDEAN)))
        if all(point in resampled for point in trio):
            curved, clipped, flat = (resampled[point] for point in trio)
            gain, row = curved - flat, {"setting": best.name}
            for k, metric in enumerate(metrics):
                is_gain = (estimate("gain", gain[:, k])["gain_low"] or 0) > 0
                whole = np.where(is_gain & (gain[:, k] != 0), gain[:, k], np.nan)
                row |= estimate(metric, (clipped - flat)[:, k] / whole)
            yield row


def in_words(row: Row, metric: str, title: str) -> str:
    from hyperbolic.probes.report.page import with_interval

    gain = f"gain in {title} over the Euclidean probe"
    if row[metric] is None:
        return f"The Poincaré probe has no clear {gain}."
    share = "none" if row[f"{metric}_high"] <= 0 else with_interval(row, metric, ".0%")
    return f"The clip alone gives {share} of the Poincaré probe's {gain}."
