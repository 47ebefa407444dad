"""Computes confidence intervals that cover the sampling of both sentences and seeds.

Scores are averaged over seeds first. Every setting of a sweep is then scored on the same bootstrap
resamples of the sentences, so the interval of a difference is a paired one. Each resample also gets
an error for the mean over seeds, from Student's t, since a bootstrap of two or three seeds would be
far too narrow.
"""

import math
import zlib
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from hyperbolic.probes.store import Array
from hyperbolic.probes.structural.scoring.scores import Metrics, Scores

RESAMPLES = 1000

Row = dict[str, Any]


def mean_scores(scores: Sequence[Scores]) -> Scores:
    """Average several runs' scores on the same sentences, entry by entry."""
    names = "found", "spearman", "edges"
    means: Row = {name: np.mean([getattr(run, name) for run in scores], 0) for name in names}
    return replace(scores[0], **means)


def resampled(scores: Scores) -> Array:
    """Return the metrics on all the sentences, and then on each bootstrap resample of them.

    The shape is (1 + RESAMPLES, metrics). A metric that has nothing to measure is NaN.
    """
    random, count = np.random.default_rng(0), len(scores.lengths)
    draws = (random.integers(count, size=count) for _ in range(RESAMPLES))
    metrics = [scores.metrics(), *map(scores.metrics, draws)]
    return np.array([list(sample.values()) for sample in metrics], float)


def spread_over(seeds: Sequence[Scores]) -> Array:
    """Return each metric's standard deviation over the seeds, which is NaN for a single seed."""
    by_seed = np.array([list(run.metrics().values()) for run in seeds], float)
    std: Array = by_seed.std(0, ddof=1) if len(seeds) > 1 else by_seed[0] * np.nan
    return std


def resampled_with(seeds: Sequence[Scores], name: str) -> Array:
    """Resample the mean over the seeds as `resampled` does, and add that mean's random error.

    `name` seeds the errors, so settings that have different names get independent ones.
    """
    values, count = resampled(mean_scores(seeds)), len(seeds)
    if count > 1:
        random = np.random.default_rng(zlib.crc32(name.encode(errors="replace")))
        draws = random.standard_t(count - 1, (RESAMPLES, 1))
        errors = draws * spread_over(seeds) / math.sqrt(count)
        is_accuracy = np.arange(values.shape[1]) < seeds[0].found[0].size
        values[1:] = (values[1:] + errors).clip(np.where(is_accuracy, 0, -1), 1)
    return values


def with_intervals(scores: Scores) -> Metrics:
    """Return each metric of one run, followed by the ends of its 95% interval."""
    columns = zip(scores.metrics(), resampled(scores).T, strict=True)
    return {key: end for name, values in columns for key, end in estimate(name, values).items()}


def estimate(name: str, values: Array) -> Row:
    """Return a metric and the ends of its 95% interval, as `name`, `name_low` and `name_high`.

    `values` holds the metric and then its resamples. All three are None if the metric is undefined.
    """
    resamples = values[1:][np.isfinite(values[1:])]
    is_known = np.isfinite(values[0]) and len(resamples)
    found = [values[0].item(), *np.quantile(resamples, [0.025, 0.975]).tolist()] if is_known else []
    return dict(zip((name, f"{name}_low", f"{name}_high"), found or [None] * 3, strict=True))
