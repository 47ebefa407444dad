"""Bootstrap intervals.

Scores are averaged over seeds first. Every point is then scored on the same resamples of the
sentences, so the interval of a difference is a paired one.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from hyperbolic.probes.store import Array
from hyperbolic.probes.structural.scores import Scores

RESAMPLES = 1000

Row = dict[str, Any]


def mean_scores(scores: Sequence[Scores]) -> Scores:
    names = "found", "spearman", "edges"
    means: Row = {name: np.mean([getattr(own, name) for own in scores], 0) for name in names}
    return replace(scores[0], **means)


def resampled(scores: Scores) -> Array:
    """(1 + RESAMPLES, metrics): on the sentences, and then on each resample. NaN is none."""
    random, count = np.random.default_rng(0), len(scores.lengths)
    draws = (random.integers(count, size=count) for _ in range(RESAMPLES))
    metrics = [scores.metrics(), *map(scores.metrics, draws)]
    return np.array([list(one.values()) for one in metrics], float)


def estimate(name: str, values: Array) -> Row:
    """From a value followed by its resamples: the value with its 95% interval."""
    resamples = values[1:][np.isfinite(values[1:])]
    is_known = np.isfinite(values[0]) and len(resamples)
    found = [values[0].item(), *np.quantile(resamples, [0.025, 0.975]).tolist()] if is_known else []
    return dict(zip((name, f"{name}_low", f"{name}_high"), found or [None] * 3, strict=True))
