"""An analysis for sweeps that have the Poincaré probe: how much of its gain is only its clip?"""

from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np

from hyperbolic.probes.report.numbers import with_interval
from hyperbolic.probes.store import Array
from hyperbolic.probes.structural.probes.classic import CLIPPED, EUCLIDEAN, POINCARE
from hyperbolic.probes.structural.scoring.intervals import Row, estimate
from hyperbolic.probes.sweeps.points import GridPoint

CONTROL = "clipped"


def controls(probes: Sequence[str], wanted: Sequence[str]) -> list[str]:
    """The probes that it adds to the grid."""
    return [CLIPPED] if POINCARE in probes and CONTROL in wanted else []


def rivals(best: Mapping[str, GridPoint], points: Sequence[GridPoint]) -> dict[GridPoint, str]:
    """Those of the points that it adds to the comparison of each probe's best, with the reason."""
    alike = map(best[POINCARE].with_probe, best) if POINCARE in best else ()
    found = (point.as_started_in(points) for point in alike)
    return dict.fromkeys(filter(None, found), "at the Poincaré probe's best")


def shares(
    compared: Sequence[GridPoint],
    resampled: Mapping[GridPoint | None, Array],
    metrics: Sequence[str],
    are_sound: Callable[..., bool],
) -> Iterator[Row]:
    """The share of the Poincaré probe's gain over the Euclidean that the clip alone gives.

    There is none unless all three are sound, and the gain's interval lies above zero.
    """
    for best in (point for point in compared if point.probe == POINCARE):
        trio = [best.with_probe(p).as_started_in(resampled) for p in (POINCARE, CLIPPED, EUCLIDEAN)]
        if all(trio):
            curved, clipped, flat = (resampled[point] for point in trio)
            gain, row = curved - flat, {"setting": best.name, "is_sound": are_sound(*trio)}
            for k, metric in enumerate(metrics):
                is_gain = row["is_sound"] and (estimate("gain", gain[:, k])["gain_low"] or 0) > 0
                whole = np.where(is_gain & (gain[:, k] != 0), gain[:, k], np.nan)
                row |= estimate(metric, (clipped - flat)[:, k] / whole)
            yield row


def in_words(row: Row, metric: str, title: str) -> str:
    gain = f"gain in {title} over the Euclidean probe"
    if not row["is_sound"]:
        return f"Nothing can be said of the Poincaré probe's {gain}, since a run is unsound."
    if row[metric] is None:
        return f"The Poincaré probe has no clear {gain}."
    if row[f"{metric}_high"] <= 0 or row[f"{metric}_low"] >= 1:
        share = "all" if row[metric] > 0 else "none"
        return f"The clip alone gives {share} of the Poincaré probe's {gain}."
    share = with_interval(row, metric, ".0%")
    if row[f"{metric}_low"] <= 0:
        return f"The clip gives no clear share of the Poincaré probe's {gain}: {share}."
    return f"The clip alone gives {share} of the Poincaré probe's {gain}."
