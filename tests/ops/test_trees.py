import pytest
import torch

from hyperbolic import Trees
from tests.ops.samples import random_parents
from tests.ops.test_losses import paths_of


@pytest.mark.parametrize(
    ("parents", "lengths", "message"),
    [
        ([-1, -1, 2, 1], [1, 3], "sentence 1: word 1 is in or below a cycle"),
        ([-1, 1, 0], [1, 2], "sentence 1: there is a cycle and no root"),
        ([-1, 1], None, "sentence 0: word 1 is in or below a cycle"),
        ([-1, -1, 0, -1], [1, 0, 3], "sentence 2: word 2 is a second root"),
        ([-1, 2, -1], [2, 1], "sentence 0: the parent of word 1 is 2, out of range"),
        ([-1, -2], None, "sentence 0: the parent of word 1 is -2"),
        ([-1, 0], [3], "lengths sum to 3, but there are 2"),
        ([-1, 0], [3, -1], "sentence 1 has a negative length"),
        ([[-1, 0]], None, "parents must be 1-d"),
    ],
)
def test_what_is_not_a_tree_is_refused(parents, lengths, message):
    with pytest.raises(ValueError, match=message):
        Trees(parents, lengths)


def test_a_very_deep_chain():
    assert torch.equal(Trees(torch.arange(-1, 99_999)).depths, torch.arange(100_000))


def test_selected_and_split_batches_keep_their_trees():
    sentences = [random_parents(n) for n in (5, 1, 30, 8)]
    trees = Trees([p for s in sentences for p in s], [5, 1, 30, 8])
    chosen, words = trees.select([3, 0, 2, 3, 1])
    assert words[:13].tolist() == [*range(36, 44), *range(5)]
    assert torch.equal(chosen.depths, trees.depths[words])
    batches = chosen.split(2)
    assert [batch.lengths for batch in batches] == [(8, 5), (30, 8), (1,)]
    paths = [batch.path_lengths(i) for batch in batches for i in range(len(batch))]
    for found, number in zip(paths, [3, 0, 2, 3, 1], strict=True):
        assert torch.equal(found.double(), paths_of(sentences[number]))
    with pytest.raises(IndexError, match="from 0 to 3"):
        trees.select([4])


def test_trees_split_into_batches_of_given_sizes():
    sentences = [random_parents(n) for n in (5, 1, 30, 8)]
    trees = Trees([p for parents in sentences for p in parents], [5, 1, 30, 8])
    batches = trees.split([1, 3])
    assert [batch.lengths for batch in batches] == [(5,), (1, 30, 8)]
    assert torch.equal(batches[1].path_lengths(1), trees.path_lengths(2))
    for sizes in [1, 2], [4, 0], [5, -1]:
        with pytest.raises(ValueError, match="sum to the 4 sentences"):
            trees.split(sizes)
