from itertools import product

import numpy as np
import pytest
from scipy import stats

from hyperbolic.probes.tense import analysis
from hyperbolic.probes.tense.intervals import Outcomes
from hyperbolic.probes.tense.splits import Split, split_of


def outcomes(sizes, *by_size, first=0):
    """Two bins with these numbers of sentences, and each vector size's errors in them."""
    conflicts, is_train = np.repeat([0, 1], sizes), np.ones(1000, bool)
    is_train[first : first + len(conflicts)] = False
    rows = [[at < e for n, e in zip(sizes, row, strict=True) for at in range(n)] for row in by_size]
    split = Split(0, is_train, conflicts, conflicts == 0, {"conflicts": conflicts})
    return Outcomes(split, np.array(rows))


def interval(by_split, name="rise"):
    row = analysis.rises(by_split)["conflicts"][1]
    return row[f"{name}_low"], row[f"{name}_high"]


@pytest.mark.parametrize(
    ("sizes", "errors", "expected"),
    [
        ((80, 70), (48, 56), (0.0524, 0.3339)),
        ((10, 10), (3, 9), (0.1705, 0.8090)),
        ((20, 10), (0, 0), (-0.1611, 0.2775)),
        ((20, 10), (0, 10), (0.6791, 1)),
    ],
)
def test_one_run_has_the_intervals_of_wilson_and_newcombe(sizes, errors, expected):
    """The expected values are those of Newcombe's (1998) hybrid score interval."""
    found = [outcomes(sizes, errors)]
    assert interval(found) == pytest.approx(expected, abs=1e-4)
    wilson = stats.binomtest(errors[1], sizes[1]).proportion_ci(method="wilson")
    assert interval(found, "error") == pytest.approx(tuple(wilson))


def test_a_sentence_counts_once_however_many_splits_test_it():
    alone = outcomes((100, 100), (20, 50))
    assert interval([alone] * 3) == pytest.approx(interval([alone]))
    apart = [alone, outcomes((100, 100), (20, 50), first=200)]
    assert interval(apart) == pytest.approx(interval([outcomes((200, 200), (40, 100))]))


def test_seeds_and_sizes_add_students_interval():
    errors = [(100, 240), (100, 250), (100, 260)]
    by_seed, by_size = [outcomes((500, 500), e) for e in errors], [outcomes((500, 500), *errors)]
    half = np.hypot(1.96 * (0.41 / 500) ** 0.5, 4.3027 * 0.02 / 3**0.5)
    assert interval(by_seed) == pytest.approx((0.3 - half, 0.3 + half), abs=0.002)
    assert interval(by_size) == pytest.approx(interval(by_seed))
    assert analysis.accuracies(by_size)["interval"] == "across sentences and sizes"


def test_two_runs_that_disagree_keep_within_what_is_possible():
    for pair in product(product((0, 27, 100), (0, 2, 4, 5)), repeat=2):
        for found in [outcomes((100, 5), e) for e in pair], [outcomes((100, 5), *pair)]:
            (base, row), summary = analysis.rises(found)["conflicts"], analysis.accuracies(found)
            for entry, name in (
                (row, "error"),
                (summary, "accuracy"),
                (summary, "balanced_accuracy"),
            ):
                assert 0 <= entry[f"{name}_low"] <= entry[name] <= entry[f"{name}_high"] <= 1
            assert -base["error_high"] - 1e-9 <= row["rise_low"] <= row["rise"]
            assert row["rise"] <= row["rise_high"] <= 1 - base["error_low"] + 1e-9


def coverage(splits, rare, rates, spread, correlation, trials):
    """Return how often the intervals of the rise, the error and the balanced accuracy are right.

    Each trial draws 1,000 sentences without a conflict and `rare` with one, each with a difficulty.
    Each split tests 30% of them, and shifts the two error rates by `spread` on the probit scale.
    """
    random, conflicts = np.random.default_rng(0), np.repeat([0, 1], [1000, rare])
    thresholds = stats.norm.ppf(rates) * np.hypot(1, spread)  # The mean rates are then `rates`.
    truths, hits = (rates[1] - rates[0], rates[1], 1 - np.mean(rates)), np.zeros(3)
    for _ in range(trials):
        difficulty, found = random.normal(0, 0.8, len(conflicts)), []
        for seed in range(splits):
            first, other = random.normal(0, spread, 2)
            shifts = first, correlation * first + (1 - correlation**2) ** 0.5 * other
            noisy = difficulty + random.normal(0, 0.6, len(conflicts))
            is_wrong = noisy < (thresholds + shifts)[conflicts]
            is_train = np.concatenate([random.permutation(n) >= 0.3 * n for n in (1000, rare)])
            split = split_of(seed, is_train, conflicts, {"conflicts": conflicts})
            found.append(Outcomes(split, is_wrong[None, ~is_train]))
        row = analysis.rises(found)["conflicts"][1] | analysis.accuracies(found)
        names = zip(("rise", "error", "balanced_accuracy"), truths, strict=True)
        hits += [row[f"{name}_low"] <= truth <= row[f"{name}_high"] for name, truth in names]
    return hits / trials


SPREADS = (0, 0), (0.15, 0), (0.3, 0.8), (0.3, -0.8)
CASES = [
    (splits, rare, rates, *spread)
    for splits, rare, rates in product((1, 2, 3, 10), (30, 1000), ((0.02, 0.05), (0.25, 0.6)))
    for spread in (SPREADS if splits > 1 else SPREADS[:1])  # One split cannot show a spread.
]


@pytest.mark.full
@pytest.mark.parametrize("case", CASES, ids=str)
def test_the_coverage(case):
    assert coverage(*case, trials=500).min() >= 0.92


def test_the_coverage_with_three_splits():
    assert coverage(3, 300, (0.25, 0.6), 0.3, -0.8, trials=100).min() >= 0.92
