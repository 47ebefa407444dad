import numpy as np
import pytest
from scipy.sparse.csgraph import minimum_spanning_tree
from scipy.stats import spearmanr

from hyperbolic import Trees
from hyperbolic.probes import InputError, read_treebank, score_chain
from hyperbolic.probes.data.gold import Gold
from hyperbolic.probes.data.spanning import spanning_trees
from hyperbolic.probes.structural.scoring.scores import score
from hyperbolic.probes.structural.tasks import SINGLE_MAP_TASKS
from tests.ops.samples import random_parents
from tests.probes.support import sentence


def scored(sentences, task, predictions):
    by_start = dict(zip(np.cumsum([0, *map(len, sentences)]), predictions, strict=False))

    def predict(words):
        return np.array([by_start[start] for start in words[:, 0]])

    return score(Gold(sentences), task, SINGLE_MAP_TASKS[task], predict).metrics()


def test_uuas_pools_edges_and_drops_punctuation():
    # Without its comma, the first chain finds 0-2 and 2-3 of the edges 0-2, 2-3 and 2-4.
    sentences = [sentence([2, 2, -1, 2, 2], punctuation=[1]), sentence([-1, 0]), sentence([-1])]
    assert score_chain(sentences, "distance").metrics()["uuas"] == 3 / 4


def test_a_predicted_distance_of_zero_is_an_edge():
    predicted = np.array([[0, 0, 5], [0, 0, 1], [5, 1, 0]])
    assert scored([sentence([-1, 0, 1])], "distance", [predicted])["uuas"] == 1


@pytest.mark.parametrize("values", [3, 10**6])
def test_spanning_trees_are_kruskals_with_ties_to_the_earlier_pair(values):
    random = np.random.default_rng(0)
    upper = np.triu(random.integers(1, 1 + values, (200, 9, 9)), 1)
    counts = random.random((200, 9)) < random.random((200, 1))
    last = 8 - counts[:, ::-1].argmax(1)
    for roots in None, last:
        found = spanning_trees(upper + upper.swapaxes(1, 2), counts, roots)
        for parents, weights, kept in zip(found, upper, counts, strict=True):
            is_pair = np.triu(np.outer(kept, kept), 1)
            untied = (weights * 100 + np.arange(81).reshape(9, 9)) * is_pair
            expected = set(zip(*minimum_spanning_tree(untied).nonzero(), strict=True))
            assert {(min(e), max(e)) for e in enumerate(parents) if e[1] >= 0} == expected


def test_spearman_is_averaged_by_length_from_5_to_50():
    sentences = [sentence(random_parents(n), [0]) for n in (4, 5, 5, 5, 50, 51)]
    trees = [Trees(s.parents) for s in sentences]
    generator = np.random.default_rng(0)
    for task, name, golds in (
        ("distance", "dspr", [tree.path_lengths().numpy() for tree in trees]),
        ("depth", "nspr", [tree.depths.numpy() for tree in trees]),
    ):
        noisy = [gold + generator.integers(0, 3, gold.shape) / 2 for gold in golds]
        each = [
            np.mean([spearmanr(a, b)[0] for a, b in zip(*map(np.atleast_2d, pair), strict=True)])
            for pair in zip(noisy, golds, strict=True)
        ]
        expected = (np.mean(each[1:4]) + each[4]) / 2
        assert scored(sentences, task, noisy)[name] == pytest.approx(expected)


def test_the_root_is_the_shallowest_word_that_is_not_punctuation():
    sentences = [sentence([1, -1, 1], [0]), sentence([1, -1, 1]), sentence([-1, 0], [0, 1])]
    assert scored(sentences, "depth", [[0, 1, 2], [0, 1, 2], [0, 1]])["root"] == 2 / 3


def test_nothing_to_measure_is_none_and_never_nan():
    metrics = score_chain([sentence([-1])], "distance").metrics()
    assert metrics == {"uuas": None, "dspr": None, "dspr_all": None}
    assert scored([sentence([-1, 0, 0, 0, 0])], "depth", [np.zeros(5)])["nspr"] == 0


def test_the_chain_on_english_ewt(real_data):
    sentences = read_treebank(real_data / "ud/UD_English-EWT/en_ewt-ud-test.conllu.gz").sentences
    found = score_chain(sentences, "distance").metrics() | score_chain(sentences, "depth").metrics()
    expected = {"uuas": 0.430, "dspr": 0.550, "root": 0.293, "nspr": 0.333}
    assert {name: found[name] for name in expected} == pytest.approx(expected, abs=6e-4)


def test_a_prediction_that_is_not_finite_has_no_score():
    with pytest.raises(InputError, match="sentence s: a prediction is not finite"):
        scored([sentence([-1, 0])], "depth", [[0, np.nan]])
