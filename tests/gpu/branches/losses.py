"""Named cases for the losses on stored targets and on trees."""

from functools import partial

import torch

import hyperbolic
from hyperbolic._core.checks import TARGET_DTYPES
from hyperbolic._ops.pairwise_loss import PairwiseLossOp
from hyperbolic._ops.tree_loss import TreeLossOp
from tests.gpu.branches.common import CASES, DOUBLE, SINGLE, backend, case, compare, compare_op
from tests.ops.samples import both_passes, make_op, points, random_trees
from tests.ops.test_kernels import hard_points


def unchecked_losses(op, x, *arrays, c=1.0):
    """Return each sentence's loss, past the checks of values, which a GPU's tensors also skip."""
    op, c = TreeLossOp() if op == "tree_loss" else PairwiseLossOp(), torch.tensor(c, dtype=DOUBLE)
    return op.forward(backend(), op.call(x, *arrays, c, "ball", True, False, 0), (True, True))[0]


CASES |= {
    "float64 trees": partial(compare_op, "tree_loss", 4, 3, DOUBLE),
    "stored targets": partial(compare_op, "pairwise_loss", 9, 12),
    "stored targets, l2": partial(compare_op, "pairwise_loss_l2", 9, 12),
    "short trees": partial(compare_op, "tree_loss", 9, 12),
    "a curvature for each tree": partial(compare_op, "tree_loss", 9, 4, c=[0.9, 0.1, 0.5]),
    "wide trees": partial(compare_op, "tree_loss_l2", 5, 70),
}


@case
def close_pairs_in_losses():
    x = hard_points("two_clusters", 8, 20, SINGLE)
    for name in "pairwise_loss_l2", "tree_loss":
        op, (like,) = make_op(name, 4, 20)
        compare(op, [x.view(like.shape)])


@case
def no_words():
    op, tensors = make_op("pairwise_loss", 0, 3)
    loss, _, grad_c = both_passes(op, [*tensors, torch.tensor(0.8)])
    assert (loss.tolist(), grad_c) == ([0, 0], 0)


@case
def targets_in_other_dtypes():
    x, target = points(1, 5, 12), torch.randint(0, 5, (1, 5, 5))
    for dtype in TARGET_DTYPES:
        op = partial(hyperbolic.pairwise_loss, target=target.to(dtype), penalty="l2")
        compare(lambda x, c, op=op: op(x, c=c), [x])


@case
def a_tree_across_blocks():
    """Its middle block has a shallow word, which the paths between the outer ones pass."""
    parents = [-1, *range(99), 0, *range(100, 139)]
    trees = hyperbolic.Trees([-1, 0, *parents], [2, len(parents)])
    op = partial(hyperbolic.tree_loss, trees=trees, penalty="l2", reduction="none")
    compare(lambda x, c: op(x, c=c), [points(142, 24)])


@case
def more_sentences_than_threads():
    x, target = points(130, 1, 1, dtype=DOUBLE), torch.arange(130.0).view(130, 1, 1)
    lengths = (torch.arange(130) % 64 == 1).long()
    assert hyperbolic.pairwise_loss(x, target, lengths, reduction="sum") == 1 + 65 + 129


@case
def a_length_out_of_range():
    for length in -1, 6, 2**40:
        arrays = torch.ones(3, 5, 5), torch.tensor([5, length, 2])
        found = unchecked_losses("pairwise_loss", points(3, 5, 4), *arrays)
        assert found.isnan().tolist() == [False, True, False]


@case
def a_tree_index_out_of_range():
    """The bad word is the middle one of its tree, so other words have the tree's outer rows."""
    trees, x = hyperbolic.Trees([-1, 0, 1, 1, -1, 0, 1], [4, 3]), points(7, 4)
    for value in -(2**40), 2**40:
        order, offsets = trees.order.clone(), trees.offsets.clone()
        order[5] = offsets[2] = value
        for arrays in (order, trees.offsets), (trees.order, offsets):
            found = unchecked_losses("tree_loss", x, arrays[0], trees.preorder_depths, arrays[1])
            assert found.isnan().tolist() == [False, True]


@case
def a_tree_splits_its_columns():
    """Between the deep ends of the chain lies a shallow word, which a later split must not miss."""
    for shallow in 100, 150:
        parents = [-1, *range(shallow - 1), 0, *range(shallow, 229)]
        op = partial(hyperbolic.tree_loss, trees=hyperbolic.Trees(parents), penalty="l2")
        compare(lambda x, c, op=op: op(x, c=c), [points(230, 4)])


@case
def a_bushy_tree_across_blocks():
    op = partial(hyperbolic.tree_loss, trees=random_trees([135]), penalty="l2")
    compare(lambda x, c: op(x, c=c), [points(135, 4)])
