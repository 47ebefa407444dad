"""How a probe's errors depend on the distractors."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import stats

from hyperbolic.probes.store import Array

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


def errors_by_value(is_wrong: Array, values: Array) -> list[dict[str, float]]:
    return [
        {
            "value": int(value),
            "n": int((values == value).sum()),
            "error": float(is_wrong[values == value].mean()),
        }
        for value in np.unique(values)
    ]


def length_correlation(is_wrong: Array, lengths: Array) -> dict[str, float] | None:
    """Pearson's r between being right and the length; None where either is constant."""
    if np.ptp(lengths) == 0 or is_wrong.all() or not is_wrong.any():
        return None
    result = stats.pearsonr(1.0 - is_wrong, lengths)
    return {"r": float(result.statistic), "p": float(result.pvalue)}


def commonest_tense_accuracy(distractors: Mapping[str, Array], is_majority: Array) -> float:
    """Of answering with the sentence's commonest tense, and on a tie with the majority class."""
    lead = distractors["agreeing"] + 1 - distractors["conflicts"]
    return float(np.where(lead == 0, is_majority, lead > 0).mean())


def summarise(
    wrong_by_size: Sequence[Array], distractors: Mapping[str, Array], seed: int
) -> dict[str, Any]:
    """One encoder and probe. Intervals are across its sizes; with one size, across sentences."""
    is_wrong, random = np.stack(wrong_by_size), np.random.default_rng(seed)
    estimate = _across_sizes if len(is_wrong) > 1 else _across_resamples

    def errors(among: Array) -> Array:
        """The error rate at each size; or the one rate, followed by its bootstrap resamples."""
        rates: Array = is_wrong[:, among].mean(1)
        if len(rates) > 1:
            return rates
        return np.append(rates, random.binomial(among.sum(), rates[0], _RESAMPLES) / among.sum())

    def bins(name: str) -> Iterator[dict[str, float]]:
        lowest = np.array(BINS[name])[np.digitize(distractors[name], BINS[name]) - 1]
        rates = {value: errors(lowest == value) for value in np.unique(lowest).tolist()}
        for value, rate in rates.items():
            row = {"value": value, "n": int((lowest == value).sum())}
            yield (
                row
                | estimate(rate).named("error")
                | estimate(rate - rates[min(rates)]).named("rise")
            )

    return {
        "interval": "across sizes" if len(is_wrong) > 1 else "bootstrap",
        **estimate(1 - errors(np.ones(is_wrong.shape[1], bool))).named("accuracy"),
        "distractors": {name: list(bins(name)) for name in distractors},
    }


def _across_sizes(values: Array) -> Estimate:
    mean, half = values.mean(), stats.t.ppf(0.975, len(values) - 1) * stats.sem(values)
    return Estimate(float(mean), float(mean - half), float(mean + half))


def _across_resamples(values: Array) -> Estimate:
    return Estimate(float(values[0]), *np.quantile(values[1:], [0.025, 0.975]).tolist())
