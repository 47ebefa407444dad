import numpy as np
import pytest

from hyperbolic.probes.tense import analysis
from hyperbolic.probes.tense.intervals import Outcomes
from hyperbolic.probes.tense.splits import Split, folds, split_by_group


@pytest.mark.parametrize("seed", range(5))
def test_a_split_is_balanced_although_a_few_forms_dominate(seed):
    sizes = [2600, 900, 800, *(600 // rank for rank in range(2, 300))]
    groups = np.repeat(np.arange(len(sizes)), sizes)
    is_past = groups % 3 == 2
    is_test = split_by_group(groups, is_past, [0.7, 0.3], seed) == 1
    assert not set(groups[is_test]) & set(groups[~is_test])
    assert is_test.mean() == pytest.approx(0.3, abs=0.01)
    assert is_past[is_test].mean() == pytest.approx(is_past[~is_test].mean(), abs=0.01)
    parts = folds(groups, is_past, 10, seed)
    assert sorted(np.concatenate([rest for _, rest in parts])) == list(range(len(groups)))
    assert [set(groups[fit]) & set(groups[rest]) for fit, rest in parts] == [set()] * 10


CONFLICTS = {"conflicts": np.repeat([0, 1, 7], 100)}


def wrong(*counts):
    return np.concatenate([np.arange(100) < count for count in counts])


def outcomes(*by_size, seed=0, distractors=CONFLICTS):
    truth = (np.arange(300) >= 200).astype(int)
    split = Split(seed, np.zeros(300, bool), truth, truth == 0, distractors)
    return Outcomes(split, np.stack(by_size))


def test_the_estimates_are_means_over_the_sizes():
    found = [outcomes(wrong(10, 30, 50), wrong(10, 40, 50), wrong(40, 80, 50))]
    first, second, last = analysis.rises(found)["conflicts"]
    assert (first["rise_low"], first["rise_high"], last["value"], last["n"]) == (0, 0, 3, 100)
    assert (second["error"], second["rise"]) == pytest.approx((0.5, 0.3))
    summary = analysis.accuracies(found)
    assert (summary["accuracy"], summary["balanced_accuracy"]) == pytest.approx((0.6, 0.575))


def test_a_bin_that_only_some_splits_fill():
    lacking = outcomes(wrong(10, 30, 30), distractors={"conflicts": np.repeat([0, 1, 1], 100)})
    rows = analysis.rises([lacking, outcomes(wrong(10, 50, 70), seed=1)])["conflicts"]
    assert [(row["value"], row["n"]) for row in rows] == [(0, 100), (1, 150), (3, 100)]
    assert [row["rise"] for row in rows] == pytest.approx([0, 0.3, 0.6])


def test_the_commonest_tense_heuristic():
    distractors = {"conflicts": np.array([0, 1, 1, 3]), "agreeing": np.array([0, 0, 0, 1])}
    is_majority = np.array([False, True, False, True])
    assert analysis.commonest_tense_accuracy(distractors, is_majority) == 0.5


def test_the_correlation_with_length():
    lengths = np.array([1, 1, 9, 9])
    assert analysis.length_correlation(lengths > 1, lengths)["r"] == pytest.approx(-1)
    assert analysis.length_correlation(lengths < 0, lengths) is None
