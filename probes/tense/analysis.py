"""Computes a probe's accuracy and its error by distractor, with 95% intervals."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import stats

from hyperbolic.probes.store import Array
from hyperbolic.probes.tense.splits import Split

# The lowest value of each bin. A distractor's rare values would have no useful interval alone.
BINS = {
    "conflicts": (0, 1, 2, 3),
    "agreeing": (0, 1, 2, 3),
    "first_conflicts": (0, 1),
    "last_conflicts": (0, 1),
    "length": (0, 10, 20, 30, 40),
    "distance_from_end": (0, 5, 10, 20, 30),
    "clause_depth": (0, 1, 2, 3),
    "subject_gap": (0, 1, 3, 6),
}
_RESAMPLES = 2000


class Estimate(NamedTuple):
    """A mean with its 95% interval."""

    value: float
    low: float
    high: float

    def named(self, name: str) -> dict[str, float]:
        return {name: self.value, f"{name}_low": self.low, f"{name}_high": self.high}


class Outcomes(NamedTuple):
    """The test errors of one encoder and probe on one split.

    `is_wrong` has the shape (vector sizes, test sentences).
    """

    split: Split
    is_wrong: Array


def balanced_accuracy(is_wrong: Array, truth: Array) -> float:
    """Return the mean of the classes' accuracies. With two classes, a constant answer gets 0.5."""
    return 1 - float(np.mean([is_wrong[truth == value].mean() for value in np.unique(truth)]))


def errors_by_value(is_wrong: Array, values: Array) -> list[dict[str, float]]:
    """Return the number of sentences and the error rate at each value of a distractor."""
    groups = {int(value): is_wrong[values == value] for value in np.unique(values)}
    return [{"value": v, "n": len(rows), "error": float(rows.mean())} for v, rows in groups.items()]


def length_correlation(is_wrong: Array, lengths: Array) -> dict[str, float] | None:
    """Return Pearson's r between correctness and length, or None if either is constant."""
    if np.ptp(lengths) == 0 or is_wrong.all() or not is_wrong.any():
        return None
    result = stats.pearsonr(1.0 - is_wrong, lengths)
    return {"r": float(result.statistic), "p": float(result.pvalue)}


def commonest_tense_accuracy(distractors: Mapping[str, Array], is_majority: Array) -> float:
    """Return the accuracy of the baseline that predicts the commonest tense in the sentence.

    In a tie, the baseline predicts the majority class.
    """
    lead = distractors["agreeing"] + 1 - distractors["conflicts"]
    return float(np.where(lead == 0, is_majority, lead > 0).mean())


def accuracies(by_split: Sequence[Outcomes]) -> dict[str, Any]:
    """Return the plain and the balanced accuracy over all splits, with their intervals."""
    plain, balanced = [], []
    for outcomes in by_split:
        rates, truth = _ErrorRates(outcomes), outcomes.split.truth
        plain.append(rates.estimate(1 - rates.among(np.ones(len(truth), bool))))
        by_class = [rates.among(truth == value) for value in np.unique(truth)]
        balanced.append(rates.estimate(1 - np.mean(by_class, 0)))
    within = "across sizes" if len(by_split[0].is_wrong) > 1 else "bootstrap"
    return {
        "interval": f"{within} and across seeds" if len(by_split) > 1 else within,
        **_across_seeds(plain).named("accuracy"),
        **_across_seeds(balanced).named("balanced_accuracy"),
    }


def rises(by_split: Sequence[Outcomes]) -> dict[str, list[dict[str, float]]]:
    """Return the error in each bin of each distractor, and its rise over the lowest bin."""

    def rows(name: str) -> list[dict[str, float]]:
        tables = [_bins(outcomes, name) for outcomes in by_split]
        lowest = min(map(min, tables))
        # A split that lacks the lowest bin measures its rises from another bin, so it is left out.
        tables = [table for table in tables if lowest in table]
        found = []
        for value in sorted(set().union(*tables)):
            counts, errors, above = zip(*(t[value] for t in tables if value in t), strict=True)
            found.append(
                {"value": value, "n": round(sum(counts) / len(counts))}
                | _across_seeds(errors).named("error")
                | _across_seeds(above).named("rise")
            )
        return found

    return {name: rows(name) for name in by_split[0].split.distractors}


class _ErrorRates:
    """Estimates error rates on subsets of one split's test sentences.

    With several vector sizes, an interval is Student's across the sizes. With one size, it comes
    from a bootstrap over the sentences.
    """

    def __init__(self, outcomes: Outcomes) -> None:
        self._is_wrong = outcomes.is_wrong
        self._random = np.random.default_rng(outcomes.split.seed)

    def among(self, is_chosen: Array) -> Array:
        """Return the error rate at each size, or the only rate followed by its resamples."""
        rates: Array = self._is_wrong[:, is_chosen].mean(1)
        if len(rates) > 1:
            return rates
        count = is_chosen.sum()
        return np.append(rates, self._random.binomial(count, rates[0], _RESAMPLES) / count)

    def estimate(self, values: Array) -> Estimate:
        """Return the estimate and interval of values that are laid out as `among` returns them."""
        if len(self._is_wrong) > 1:
            mean, half = float(values.mean()), _students_half_width(values)
            return Estimate(mean, mean - half, mean + half)
        return Estimate(float(values[0]), *np.quantile(values[1:], [0.025, 0.975]).tolist())


def _bins(outcomes: Outcomes, name: str) -> dict[int, tuple[int, Estimate, Estimate]]:
    """Return the count, the error and the rise of each bin that has a sentence."""
    rates, edges = _ErrorRates(outcomes), BINS[name]
    lowest = np.array(edges)[np.digitize(outcomes.split.distractors[name], edges) - 1]
    errors = {value: rates.among(lowest == value) for value in np.unique(lowest).tolist()}
    base = errors[min(errors)]
    return {
        value: (int((lowest == value).sum()), rates.estimate(error), rates.estimate(error - base))
        for value, error in errors.items()
    }


def _across_seeds(estimates: Sequence[Estimate]) -> Estimate:
    """Average the seeds' estimates, and widen their intervals by the spread between them.

    The splits share their sentences, so more seeds do not narrow the interval within a split.
    """
    if len(estimates) == 1:
        return estimates[0]
    values, lows, highs = np.transpose(estimates)
    mean, between = float(values.mean()), _students_half_width(values)
    below, above = (float(np.hypot(between, (ends - values).mean())) for ends in (lows, highs))
    return Estimate(mean, mean - below, mean + above)


def _students_half_width(values: Array) -> float:
    return float(stats.t.ppf(0.975, len(values) - 1) * stats.sem(values))
