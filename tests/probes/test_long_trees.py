"""Trees of hundreds or thousands of words are trained on in parts, and scored in full."""

import numpy as np
import pytest
import torch
from scipy.stats import spearmanr

import hyperbolic
from hyperbolic import probes
from hyperbolic.probes.data.gold import Gold
from hyperbolic.probes.data.spanning import spanning_trees
from hyperbolic.probes.structural import recipe, spaces
from hyperbolic.probes.structural.scoring import scores
from hyperbolic.probes.structural.tasks import decoding
from hyperbolic.probes.structural.tasks.paths import path_lengths_from
from hyperbolic.probes.structural.training.kernel_check import check_kernels
from hyperbolic.probes.structural.training.loop import mean_losses
from tests.ops.samples import random_parents
from tests.probes.support import sentence


class Broadcasting(probes.Space):
    def squared_distances(self, x, y):
        return (x[..., None, :] - y[..., None, :, :]).square().sum(-1)


class Linear(probes.Probe):
    def __init__(self, width, rank):
        super().__init__()
        self.space, self.map = Broadcasting(), torch.nn.Linear(width, rank, bias=False)

    def forward(self, vectors):
        return self.map(vectors)


OBJECTIVES = [("distance", "softmax"), ("distance", "l1"), ("head", None)]


def probe_and_examples(task, loss, lengths, rank=4):
    torch.manual_seed(0)
    gold = Gold([sentence(random_parents(n)) for n in lengths])
    probe = probes.RunSettings(None, 0, Linear, task, rank, loss=loss).new_probe(
        8, gold.relations()
    )
    return probe, probes.Examples(torch.randn(sum(lengths), 8), gold.trees_for(probe.relations))


@pytest.mark.parametrize("parents", [[-1], [1, -1], list(range(-1, 6)), None])
def test_rows_of_path_lengths(parents):
    tree = hyperbolic.Trees(parents or random_parents(40))
    words = torch.randperm(len(tree.order))
    assert torch.equal(path_lengths_from(tree, words), tree.path_lengths()[words])


@pytest.mark.parametrize("values", [1, 3, 10**6])
def test_a_long_tree_is_decoded_as_a_short_one_is(monkeypatch, values):
    monkeypatch.setattr(decoding, "_LONG_TREE_WORDS", 0)
    random = np.random.default_rng(0)
    upper = np.triu(random.integers(0, 1 + values, (100, 12, 12)), 1)
    counts = random.random((100, 12)) < random.random((100, 1))
    for roots in None, 11 - counts[:, ::-1].argmax(1):
        arguments = upper + upper.swapaxes(1, 2), counts, roots
        found = decoding.minimum_spanning_trees(*arguments)
        assert np.array_equal(found, spanning_trees(*arguments))


@pytest.mark.parametrize(("task", "name"), [("distance", "dspr"), ("depth", "nspr")])
def test_trees_of_over_50_words_have_a_correlation(monkeypatch, task, name):
    lengths, each = (1, 3, 51, 300), []
    sentences = [sentence(random_parents(n)) for n in lengths]
    for tree in sentences[1:]:
        chain = hyperbolic.Trees(list(range(-1, len(tree) - 1)))
        both = (
            t.path_lengths() if task == "distance" else t.depths[None]
            for t in (chain, hyperbolic.Trees(tree.parents))
        )
        each.append(np.mean([spearmanr(a, b)[0] for a, b in zip(*both, strict=True)]))
    sampled = probes.score_chain(sentences, task).metrics()
    monkeypatch.setattr(scores, "SAMPLED_ROWS", 300)
    whole, expected = probes.score_chain(sentences, task), np.average(each, weights=lengths[1:])
    assert sampled[name] is None
    assert sampled[f"{name}_all"] == pytest.approx(expected, abs=0.1)
    assert whole.metrics()[f"{name}_all"] == pytest.approx(expected)
    by_length = whole.by_length()
    assert {k: v["sentences"] for k, v in by_length.items()} == {"1–5": 2, "41–60": 1, "201–400": 1}
    assert by_length["201–400"][f"{name}_all"] == pytest.approx(each[-1])


@pytest.mark.parametrize(("task", "loss"), OBJECTIVES)
def test_a_batch_with_many_pairs_is_computed_in_parts(monkeypatch, task, loss):
    def trained():
        probe, train = probe_and_examples(task, loss, [3, 20, 1, 9, 9, 4, 20, 5])
        probes.fit(probe, train, train, epochs=2, batch_size=8)
        check_kernels(probe, *train.sample())
        return probe.state_dict(), mean_losses([probe], train)

    def spy(probe, vectors, trees):
        batches.append(trees.lengths)
        return whole_loss(probe, vectors, trees)

    expected, batches, whole_loss = trained(), [], probes.Probe.loss
    monkeypatch.setattr(recipe, "BATCH_PAIRS", 150)
    monkeypatch.setattr(probes.Probe, "loss", spy)
    torch.testing.assert_close(trained(), expected, rtol=1e-3, atol=1e-4)
    assert all(len(lengths) == 1 or sum(n * n for n in lengths) <= 150 for lengths in batches)


@pytest.mark.parametrize(("task", "loss"), OBJECTIVES)
def test_a_custom_space_keeps_no_tensor_of_pairs_by_rank(monkeypatch, task, loss):
    def keep(tensor):
        sizes.append(tensor.numel())
        return tensor

    monkeypatch.setattr(spaces, "_BLOCK_NUMBERS", 100_000)
    (probe, train), sizes = probe_and_examples(task, loss, [200], rank=32), []
    with torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
        probe.loss(*train.sample()).backward()
    assert sum(sizes) < (1 if loss == "softmax" else 12) * 200**2
