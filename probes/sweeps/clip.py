"""Measures how much of the Poincaré probe's gain over the Euclidean probe is due to clipping.

The Poincaré probe shortens long vectors before it maps them into the ball. The clipped Euclidean
probe does the same in flat space, so it separates the effect of that clip from the curvature's.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np

from hyperbolic.probes.report.numbers import with_interval
from hyperbolic.probes.store import Array
from hyperbolic.probes.structural.probes.classic import CLIPPED, EUCLIDEAN, POINCARE
from hyperbolic.probes.structural.scoring.intervals import Row, estimate
from hyperbolic.probes.sweeps.points import GridPoint

CONTROL = "clipped"


def controls(probes: Sequence[str], wanted: Sequence[str]) -> list[str]:
    """Return the clipped Euclidean probe, if the grid needs it as a control, or else nothing."""
    return [CLIPPED] if POINCARE in probes and CONTROL in wanted else []


def rivals(best: Mapping[str, GridPoint], points: Sequence[GridPoint]) -> dict[GridPoint, str]:
    """Return the points of the other probes at the Poincaré probe's best setting.

    `best` holds each probe's best point. Each result comes with the reason why it is shown.
    """
    alike = map(best[POINCARE].with_probe, best) if POINCARE in best else ()
    found = (point.as_started_in(points) for point in alike)
    return dict.fromkeys(filter(None, found), "at the Poincaré probe's best")


def shares(
    compared: Sequence[GridPoint],
    resampled: Mapping[GridPoint | None, Array],
    metrics: Sequence[str],
    are_sound: Callable[..., bool],
) -> Iterator[Row]:
    """Yield the clipped probe's gain over the Euclidean, as a fraction of the Poincaré probe's.

    All three probes have the same loss. The fraction is missing unless they are sound, and the
    interval of the Poincaré probe's gain lies above zero.
    """
    for best in (point for point in compared if point.probe == POINCARE):
        trio = [best.with_probe(p).as_started_in(resampled) for p in (POINCARE, CLIPPED, EUCLIDEAN)]
        if all(trio):
            curved, clipped, flat = (resampled[point] for point in trio)
            gain = curved - flat
            row: Row = {"loss": best.loss, "setting": best.name, "is_sound": are_sound(*trio)}
            for k, metric in enumerate(metrics):
                is_gain = row["is_sound"] and (estimate("gain", gain[:, k])["gain_low"] or 0) > 0
                divisor = np.where(is_gain & (gain[:, k] != 0), gain[:, k], np.nan)
                row |= estimate(metric, (clipped - flat)[:, k] / divisor)
            yield row


def in_words(row: Row, metric: str, title: str) -> str:
    """Return the report's sentence about one row of `shares`."""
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
