"""Named cases for the distances between all pairs and between listed pairs."""

from functools import partial

import torch

import hyperbolic
from hyperbolic import lorentz
from hyperbolic._ops.cdist import Cdist, CdistOp
from hyperbolic._ops.indexed_dist import INDEXED_DIST_OP, IndexedDist
from hyperbolic._ops.rows import ROWS_OP, Rows, distance_call
from tests.gpu.branches.common import (
    CASES,
    DOUBLE,
    SINGLE,
    assert_rows_near,
    backend,
    case,
    compare,
    compare_op,
)
from tests.gpu.branches.losses import unchecked_losses
from tests.ops.samples import both_passes, points, random_trees
from tests.ops.test_floor import case as floored_case
from tests.ops.test_indexed_dist import assert_as_gathered
from tests.ops.test_kernels import hard_points
from tests.ops.test_knn import assert_finds_the_nearest
from tests.ops.test_ranks import random_pairs


def cdist(*inputs, squared=False):
    return hyperbolic.cdist(*inputs[:-1], c=inputs[-1], squared=squared)


CASES |= {
    "two sets": partial(compare_op, "cdist", 9, 5),
    "small curvature": partial(compare_op, "cdist", 9, 4, c=1e-3),
    "flat space": partial(compare_op, "cdist", 9, 4, c=0.0),
    "float64 pairs": partial(compare_op, "cdist", 5, 35, DOUBLE),
}


@case
def one_set_across_blocks():
    compare(partial(cdist, squared=True), [points(70, 24)])


@case
def wide_points():
    compare(cdist, [points(5, 70), points(66, 70)])


@case
def few_rows_split_their_columns():
    compare(cdist, [points(2, 3, 24), points(2, 260, 24)])


@case
def close_pairs():
    x = hard_points("few_close", 24, 20, SINGLE)
    compare(cdist, [x, x.flip(0)])
    compare(partial(cdist, squared=True), [x])


@case
def tiny_gaps():
    for dtype, scale in (SINGLE, 1e-30), (DOUBLE, 1e-200):
        x, y = points(2, 3, 4, dtype=dtype)
        found = both_passes(hyperbolic.cdist, [scale * x, scale * y])
        flat = both_passes(lambda x, y: 2 * (x[:, None] - y).norm(dim=-1), [x, y])
        for result, right in zip((found[0] / scale, *found[1:]), flat, strict=True):
            assert_rows_near(result, right, 1e-5)
        assert_rows_near(hyperbolic.dist(scale * x, scale * y) / scale, flat[0].diagonal(), 1e-5)


@case
def each_gradient_alone():
    tensors = [points(4, 12), points(3, 12), torch.tensor(0.8)]
    for op in cdist, lambda x, y, c: hyperbolic.dist(x[:3], y, c=c):
        grad = torch.rand_like(op(*tensors))
        for which, expected in enumerate(both_passes(op, tensors, grad)[1:]):
            inputs = [t.detach().requires_grad_(at == which) for at, t in enumerate(tensors)]
            assert_rows_near(*torch.autograd.grad(op(*inputs), inputs[which], grad), expected, 1e-5)


@case
def points_outside_the_ball():
    x = points(35, 4)  # The last lie past the points whose mean is Triton's centre.
    x[1], x[33, 0] = 2 * points(4, radius=0.9), torch.inf
    distances = hyperbolic.cdist(x, points(3, 4))
    assert distances.isnan().tolist() == [[row in {1, 33}] * 3 for row in range(35)]
    target = torch.full((1, 35, 35), -1.0)
    target[0, 0, 2] = 1
    loss, grad = both_passes(lambda x: hyperbolic.pairwise_loss(x[None], target), [x])
    assert loss > 0
    assert grad.ne(0).any(1).tolist() == [row in {0, 2} for row in range(35)]
    assert grad.isfinite().all()


@case
def floored_points():
    x, y = (points(4, 3, dtype=DOUBLE, radius=radius) for radius in (1.7, 0.6))
    for name in "cdist", "dist0", "logmap0", "dist", "logmap", "mobius_add", "expmap":
        compare(*floored_case(name, x, y), gives_vectors=name != "cdist")


@case
def a_bad_curvature():
    """A bad c that the items share spoils them all. One item's spoils that item alone."""
    x, trees, ones = points(3, 2, 4), random_trees([2, 2, 2]), torch.ones(3, 2, 2)
    arrays = trees.order, trees.preorder_depths, trees.offsets
    for given in -1.0, torch.inf, torch.nan, [0.5, -1.0, 0.5]:
        c = torch.tensor(given, dtype=DOUBLE)
        for found in (
            unchecked_losses("pairwise_loss", x, ones, None, c=given),
            unchecked_losses("tree_loss", x.flatten(0, 1), *arrays, c=given),
            CdistOp().forward(backend(), Cdist(x, None, c, "ball", False), ())[0],
            ROWS_OP.forward(backend(), Rows(x[:, 0], None, c, None, "expmap0", False, "ball"), ())[
                0
            ],
            ROWS_OP.forward(backend(), distance_call(x[:, 0], None, c, "ball"), ())[0],
        ):
            assert (found.isnan().view(3, -1) == (c != 0.5).view(-1, 1)).all()


@case
def a_curvature_beyond_float32():
    x = 1e-20 * points(4, 3)
    compare(lambda x, c: cdist(x, c, squared=True), [x], c=1e39)


@case
def a_tiny_gradient_near_the_boundary():
    x, y = points(2, 3, 8, radius=1 - 1e-6)
    found, right = (
        both_passes(hyperbolic.cdist, [x, y], torch.full((3, 3), s)) for s in (2.0**-110, 1.0)
    )
    assert_rows_near(found[1] * 2.0**110, right[1], 1e-5)


@case
def a_curvature_for_each_padded_item():
    """The long side takes several launches. Each item has a pair that is too close to square."""
    for columns in 5, 130:
        x, y = points(3, 2, 4), points(3, columns, 4)
        x[:, 0], y[:, 0] = 1e-30 * points(2, 3, 4)
        compare(cdist, [x, y], [0.9, 0.1, 0.5])
    compare(lambda x, y, c: lorentz.cdist(x, y, c=c), [x, y[:, :5]], [0.9, 0.1, 0.5])


@case
def listed_pairs():
    """The second point has whole runs of pairs, which are summed apart."""
    pairs = random_pairs(4, 9, 135)
    pairs[0, 3:] = 1
    assert_as_gathered(hyperbolic, points(4, 35), points(9, 35), pairs)
    compare_op("lorentz_indexed_dist", 3, 5, DOUBLE)


@case
def a_listed_pair_out_of_range():
    pairs = torch.tensor([[0, -1, 1, 2**40, 2], [1, 0, 3, 0, 0]])
    call = IndexedDist(*points(2, 1, 3, 4), pairs, None, torch.tensor(1.0, dtype=DOUBLE), "ball")
    (found,) = INDEXED_DIST_OP.forward(backend(), call, ())
    assert found.isnan().tolist() == [[False, True, True, True, False]]
    grad = INDEXED_DIST_OP.backward(backend(), call, (True, False, False), found * 0 + 1, ())[0]
    assert grad.isnan().any(2).tolist() == [[False, True, False]]


@case
def exact_pairs_in_several_tiles():
    x, y = points(9, 4), points(140, 4)
    x[[0, 5]], y[[3, 70, 71]] = 1e-30 * points(2, 4), 1e-30 * points(3, 4)
    compare(cdist, [x, y])
    for rows in 1, 9:
        assert_finds_the_nearest(x[:rows], y, 2)


@case
def far_out_on_the_hyperboloid():
    """Pairs on one ray, side by side, in a tight cluster, and at a wide angle."""
    x = points(5, 20, radius=3e3).bfloat16().float()
    x[1:] = x[0] + 0.01 * x[1:]
    y = torch.stack([0.75 * x[0], x[1] + 0.1, 0.99 * x[2], -x[3], points(20)])
    compare(lambda x, y, c: lorentz.cdist(x, y, c=c), [x, y])
    compare(lambda x, y, c: lorentz.dist(x, y, c=c), [x, y])


@case
def one_ray_at_radius_20():
    x = points(3, 4, radius=2e8).bfloat16().float()
    compare(lambda x, y, c: lorentz.dist(x, y, c=c), [x, 0.75 * x])
    compare(lambda x, y, c: lorentz.cdist(x[:, None], y[:, None], c=c), [x, 0.75 * x])


@case
def close_pairs_near_the_hyperboloids_origin():
    x = points(4, 3, dtype=DOUBLE)
    compare(lambda x, y, c: lorentz.cdist(x, y, c=c), [x, x + 1e-3 * x.flip(1)])
