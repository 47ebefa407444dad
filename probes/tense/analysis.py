"""Computes a probe's accuracy and its error by distractor, with 95% intervals."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from scipy import stats

from hyperbolic.probes.store import Array
from hyperbolic.probes.tense.intervals import ErrorRates, Estimate, Outcomes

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


def sources_of_variation(by_split: Sequence[Outcomes]) -> str:
    """Name what varies in these outcomes, and so what their intervals cover."""
    sources = {"sizes": max(len(is_wrong) for _, is_wrong in by_split), "seeds": len(by_split)}
    return " and ".join(["across sentences", *(name for name, n in sources.items() if n > 1)])


def accuracies(by_split: Sequence[Outcomes]) -> dict[str, Any]:
    """Return the plain and the balanced accuracy over all splits, with their intervals."""
    truths = [outcomes.split.truth for outcomes in by_split]

    def accuracy(categories: list[Array]) -> Estimate:
        errors = ErrorRates(by_split, categories)
        return errors.combined(np.full(len(errors.values), 1 / len(errors.values))).complement()

    return {
        "interval": sources_of_variation(by_split),
        **accuracy(list(map(np.zeros_like, truths))).named("accuracy"),
        **accuracy(truths).named("balanced_accuracy"),
    }


def rises(by_split: Sequence[Outcomes]) -> dict[str, list[dict[str, float]]]:
    """Return the error in each bin of each distractor, and its rise over the lowest bin."""

    def rows(name: str) -> list[dict[str, float]]:
        edges = np.array(BINS[name])
        bins = [edges[np.digitize(split.distractors[name], edges) - 1] for split, _ in by_split]
        errors = ErrorRates(by_split, bins)
        alone = np.eye(len(errors.values))
        return [
            {"value": int(value), "n": round(count)}
            | errors.combined(chosen).named("error")
            | errors.combined(chosen - alone[0]).named("rise")
            for value, count, chosen in zip(errors.values, errors.counts, alone, strict=True)
        ]

    return {name: rows(name) for name in by_split[0].split.distractors}
