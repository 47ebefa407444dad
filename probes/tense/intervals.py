"""Estimates a probe's error rates, and their differences and means, with 95% intervals.

An error rate has Wilson's score interval, which lies between 0 and 1. Its variance is that of the
test sentences, plus Student's allowance for the spread over splits and over vector sizes. A
difference or a mean takes its interval from those of its terms, by the method of variance estimates
recovery (Zou and Donner, 2008), so it cannot reach further than they do together.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri, stdtrit

from hyperbolic.probes.store import Array
from hyperbolic.probes.tense.splits import Split

_QUANTILE = 0.975


class Estimate(NamedTuple):
    """A mean with its 95% interval."""

    value: float
    low: float
    high: float

    def named(self, name: str) -> dict[str, float]:
        return {name: self.value, f"{name}_low": self.low, f"{name}_high": self.high}

    def complement(self) -> "Estimate":
        return Estimate(1 - self.value, 1 - self.high, 1 - self.low)


class Outcomes(NamedTuple):
    """The test errors of one encoder and probe on one split.

    `is_wrong` has the shape (vector sizes, test sentences).
    """

    split: Split
    is_wrong: Array


class ErrorRates:
    """The error rate in each category of sentences, as a mean over the sizes and then the splits.

    `categories` has an array for each split, with the category of each test sentence. A split that
    lacks a category does not count towards its rate.
    """

    def __init__(self, by_split: Sequence[Outcomes], categories: Sequence[Array]) -> None:
        self.values = np.unique(np.concatenate(categories))
        # These are the weights of the sentences in each category's rate, summed over the splits.
        weights = np.zeros((len(by_split[0].split.is_train), len(self.values)))
        by_size, counts = [], []
        for (split, is_wrong), of_tests in zip(by_split, categories, strict=True):
            is_member = of_tests[:, None] == self.values
            counts.append(is_member.sum(0))
            weights[~split.is_train] += is_member / counts[-1].clip(min=1)
            by_size.append(is_wrong.astype(float) @ is_member / counts[-1].clip(min=1))
        is_present = np.array(counts) > 0
        splits, rates = is_present.sum(0), np.array([rows.mean(0) for rows in by_size])
        self.counts, self.rates = np.sum(counts, 0) / splits, rates.sum(0) / splits

        # A sentence that several splits test is still one observation.
        sampling = ndtri(_QUANTILE) ** 2 * np.square(weights / splits).sum(0)
        spread = _students_spread((rates - self.rates) * is_present, splits)
        for rows in by_size:
            spread += _students_spread((rows - rows.mean(0)) / np.sqrt(splits), len(rows))
        variances = (self.rates * (1 - self.rates)).clip(min=1e-12)
        self.lows, self.highs = _wilson(self.rates, sampling + spread.diagonal() / variances)
        total = spread + np.diag(sampling * variances)
        self._correlations = total / np.sqrt(np.outer(total.diagonal(), total.diagonal()))

    def combined(self, coefficients: Array) -> Estimate:
        """Estimate the sum of the categories' rates, each multiplied by its coefficient."""
        value = float(coefficients @ self.rates)

        def distance(if_added: Array, if_subtracted: Array) -> float:
            gaps = coefficients * abs(
                np.where(coefficients > 0, if_added, if_subtracted) - self.rates
            )
            return float(np.sqrt(gaps @ self._correlations @ gaps))

        below, above = distance(self.lows, self.highs), distance(self.highs, self.lows)
        least, most = coefficients.clip(max=0).sum(), coefficients.clip(min=0).sum()
        # Only rounding can take a number past these ends.
        return Estimate(
            *np.clip([value, value - below, value + above], least, min(most, 1)).tolist()
        )


def _students_spread(deviations: Array, count: Array | int) -> Array:
    """Return the covariances of the columns' means, scaled by Student's quantile.

    The diagonal holds the squared half-widths of Student's intervals. Each column of `deviations`
    has `count` observations, less their mean.
    """
    freedom = np.maximum(count - 1, 1)
    scaled = deviations * stdtrit(freedom, _QUANTILE) / np.sqrt(count * freedom)
    return np.asarray(scaled.T @ scaled)


def _wilson(rates: Array, factors: Array) -> tuple[Array, Array]:
    """Return both solutions p of `(p - rate)² = factor p (1 - p)`."""
    centres, halves = rates + factors / 2, np.sqrt(factors * rates * (1 - rates) + factors**2 / 4)
    return (centres - halves) / (1 + factors), (centres + halves) / (1 + factors)
