"""A named case for each branch of the GPU kernels, as measured by their line coverage.

Each runs on the current back end, and holds it to the reference one element or one row at a time,
so that a fault in a rare branch cannot hide in a norm.
"""

from functools import partial
from unittest import mock

import torch

import hyperbolic
from hyperbolic import lorentz
from hyperbolic._core import backends
from hyperbolic._core.checks import TARGET_DTYPES
from hyperbolic._core.settings import settings
from hyperbolic._ops.cdist import Cdist, CdistOp
from hyperbolic._ops.indexed_dist import INDEXED_DIST_OP, IndexedDist
from hyperbolic._ops.pairwise_loss import PairwiseLossOp
from hyperbolic._ops.rows import ROWS_OP, Rows, distance_call, rows_op
from hyperbolic._ops.tree_loss import TreeLossOp
from tests.ops.placing import as_function
from tests.ops.samples import (
    GRADIENT_TOLERANCE,
    ROW_OPS,
    VALUE_TOLERANCE,
    both_passes,
    make_op,
    points,
    random_trees,
)
from tests.ops.test_floor import case as floored_case
from tests.ops.test_indexed_dist import assert_as_gathered
from tests.ops.test_kernels import hard_points
from tests.ops.test_knn import assert_finds_the_nearest
from tests.ops.test_ranks import assert_ranks, near_ties, random_pairs
from tests.ops.test_steps import (
    assert_many_steps_agree,
    assert_points_stop_on_the_hyperboloid,
    assert_steps_agree,
)

SINGLE, DOUBLE = torch.float32, torch.float64
CASES = {}


def case(function):
    CASES[function.__name__.replace("_", " ")] = function
    return function


def assert_rows_near(found, right, tolerance):
    found, right = torch.atleast_2d(found.double(), right.double())
    errors, sizes = (found - right).abs().amax(-1), right.abs().amax(-1)
    assert (errors <= tolerance * sizes).all(), f"off by {(errors / sizes).nan_to_num().max():.3g}"


def compare(op, tensors, c=0.8, gives_vectors=False):
    dtype, tensors = tensors[0].dtype, [*tensors, torch.tensor(c, dtype=DOUBLE)]
    value, *gradients = both_passes(op, tensors)
    with hyperbolic.use_backend("reference"):
        right, *right_gradients = both_passes(op, tensors)
    if not gives_vectors:  # but distances or losses, each of which counts on its own
        value, right = value[..., None], right[..., None]
    assert_rows_near(value, right, VALUE_TOLERANCE[dtype])
    for found, expected in zip(gradients, right_gradients, strict=True):
        assert_rows_near(found, expected, GRADIENT_TOLERANCE[dtype])


def compare_op(name, n, width, dtype=SINGLE, c=0.8):
    compare(*make_op(name, n, width, dtype), c, name in ROW_OPS)


def cdist(*inputs, squared=False):
    return hyperbolic.cdist(*inputs[:-1], c=inputs[-1], squared=squared)


def backend():
    return backends.load(settings.backend)


def unchecked_losses(op, x, *arrays, c=1.0):
    """Return each sentence's loss, past the checks of values, which a GPU's tensors also skip."""
    op, c = TreeLossOp() if op == "tree_loss" else PairwiseLossOp(), torch.tensor(c, dtype=DOUBLE)
    return op.forward(backend(), op.call(x, *arrays, c, "ball", True, False, 0), (True, True))[0]


CASES |= {
    "two sets": partial(compare_op, "cdist", 9, 5),
    "small curvature": partial(compare_op, "cdist", 9, 4, c=1e-3),
    "flat space": partial(compare_op, "cdist", 9, 4, c=0.0),
    "float64 pairs": partial(compare_op, "cdist", 5, 35, DOUBLE),
    "float64 trees": partial(compare_op, "tree_loss", 4, 3, DOUBLE),
    "stored targets": partial(compare_op, "pairwise_loss", 9, 12),
    "stored targets, l2": partial(compare_op, "pairwise_loss_l2", 9, 12),
    "short trees": partial(compare_op, "tree_loss", 9, 12),
    "a curvature for each tree": partial(compare_op, "tree_loss", 9, 4, c=[0.9, 0.1, 0.5]),
    "wide trees": partial(compare_op, "tree_loss_l2", 5, 70),
    "wide cones": partial(compare_op, "cone_energy", 1, 1100),
    "wide rows": partial(compare_op, "mobius_add", 1, 1100),
    "wide float64 rows": partial(compare_op, "expmap", 1, 1100, DOUBLE),
    "fused matvec": partial(compare_op, "matvec", 17, 40),
    "fused tangent matvec": partial(compare_op, "matvec_tangent", 17, 40),
    "wide matvec": partial(compare_op, "matvec", 3, 130),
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
def close_pairs_in_losses():
    x = hard_points("two_clusters", 8, 20, SINGLE)
    for name in "pairwise_loss_l2", "tree_loss":
        op, (like,) = make_op(name, 4, 20)
        compare(op, [x.view(like.shape)])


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
def no_words():
    op, tensors = make_op("pairwise_loss", 0, 3)
    loss, _, grad_c = both_passes(op, [*tensors, torch.tensor(0.8)])
    assert (loss.tolist(), grad_c) == ([0, 0], 0)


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
    trees, x = random_trees([4, 3]), points(7, 4)
    for value in -(2**40), 2**40:
        order, offsets = trees.order.clone(), trees.offsets.clone()
        order[5] = offsets[2] = value
        for arrays in (order, trees.offsets), (trees.order, offsets):
            found = unchecked_losses("tree_loss", x, arrays[0], trees.preorder_depths, arrays[1])
            assert found.isnan().tolist() == [False, True]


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
def c_and_eps_on_the_device():
    """The interpreter's tensors are on the CPU, where these two would travel by value."""
    u, c, eps = points(3, 4, radius=9.0), *torch.tensor([4, 0.25], dtype=DOUBLE)
    call = Rows(u, None, c, eps, "expmap0", False, "ball")
    with mock.patch.object(torch.Tensor, "is_cpu", False):
        (found,) = ROWS_OP.forward(backend(), call, ())
        grad = ROWS_OP.backward(backend(), call, (True, False, False), u.flip(1), ())[0]
    right = both_passes(lambda u: 0.375 * u / u.norm(dim=1, keepdim=True), [u], u.flip(1))
    assert_rows_near(found, right[0], 1e-5)
    assert_rows_near(grad, right[1], 1e-4)


@case
def a_curvature_for_each_padded_item():
    """The long side takes several launches. Each item has a pair that is too close to square."""
    for columns in 5, 130:
        x, y = points(3, 2, 4), points(3, columns, 4)
        x[:, 0], y[:, 0] = 1e-30 * points(2, 3, 4)
        compare(cdist, [x, y], [0.9, 0.1, 0.5])
    compare(lambda x, y, c: lorentz.cdist(x, y, c=c), [x, y[:, :5]], [0.9, 0.1, 0.5])


@case
def a_curvature_for_each_row():
    def distances(*inputs):
        return rows_op(distance_call(*inputs, "ball"))

    c = torch.linspace(0.1, 1, 19).tolist()
    compare(distances, [points(19, 60), points(19, 60)], c)
    compare(lambda x, c: distances(x, None, c), [points(19, 60)], c)


@case
def nearest():
    assert_finds_the_nearest(points(5, 24), points(70, 24), 3)


@case
def nearest_in_a_long_list():
    assert_finds_the_nearest(points(2, 24), points(40, 24), 20)


@case
def nearest_in_splits():
    assert_finds_the_nearest(points(4, 24), points(260, 24), 2)


@case
def nearest_among_close_points_and_nan():
    x = hard_points("two_clusters", 12, 20, SINGLE)
    assert_finds_the_nearest(x[:3], x, 3)
    x[1, 0] = torch.nan
    for k in 2, 3:
        assert hyperbolic.knn(x[:1], x[:3], k)[1].tolist() == [[0, 2, 1][:k]]


@case
def nearest_in_float64():
    assert_finds_the_nearest(points(2, 3, dtype=DOUBLE), points(9, 3, dtype=DOUBLE), 2)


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


def row_op(name):
    """Rows at the origin, in the range of each series, in the open and at the clip."""
    op, tensors = make_op(name, 3, 6, DOUBLE)
    radii = torch.tensor([0, 1e-12, 1e-2, 0.3, 0.7, 0.99], dtype=DOUBLE)[:, None]
    rows = [points(6, 6, dtype=DOUBLE, radius=radii.roll(at)) for at in (0, 2)]
    if name in {"expmap0", "project", "matvec_tangent"}:
        rows[0] *= 4
    tensors = [tensors[0], rows[0]] if name.startswith("matvec") else rows[: len(tensors)]
    for c in 0.8, 1e-5:  # With the second, all rows are in the series, and so is c's gradient.
        compare(op, tensors, c, gives_vectors="dist" not in name and "cone" not in name)


CASES |= {name: partial(row_op, name) for name in ROW_OPS}


@case
def sums_far_out_on_the_hyperboloid():
    x = points(3, 4, radius=1e4)
    y = torch.stack([points(4) - x[0], 2 * x[1], 0 * x[2]])
    compare(lambda x, y, c: lorentz.gyroadd(x, y, c=c), [x, y], gives_vectors=True)


@case
def batch_norm_of_rows():
    """The points fill more than a tile, and their coordinates more than one step of each loop."""
    compare(*make_op("batch_norm", 17, 35), gives_vectors=True)


@case
def batch_norm_of_images():
    op, (x, y) = make_op("lorentz_batch_norm", 7, 3, DOUBLE)
    compare(op, [x.mT.contiguous().mT, y], gives_vectors=True)


@case
def rows_in_float32():
    for name in "expmap0", "expmap", "dist":
        compare_op(name, 3, 8)


@case
def huge_rows():
    u = points(2, 3, dtype=DOUBLE, radius=1.0)
    assert_rows_near(hyperbolic.expmap0(1e200 * u, eps=0.1), 0.9 * u, 1e-12)


@case
def rounding_stays_inside():
    for dtype in SINGLE, torch.bfloat16:
        u = points(20, 3, dtype=dtype, radius=50.0)
        radii = hyperbolic.expmap0(u, eps=0).double().norm(dim=-1)
        assert (radii < 1).all()
        assert_rows_near(hyperbolic.expmap0(u, eps=0), u.float() / 50, 2e-2)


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


@case
def exact_pairs_in_several_tiles():
    x, y = points(9, 4), points(140, 4)
    x[[0, 5]], y[[3, 70, 71]] = 1e-30 * points(2, 4), 1e-30 * points(3, 4)
    compare(cdist, [x, y])
    for rows in 1, 9:
        assert_finds_the_nearest(x[:rows], y, 2)


@case
def many_queries():
    assert_finds_the_nearest(points(40, 4), points(200, 4), 5)


@case
def rows_take_turns():
    for name in "expmap", "dist":
        compare_op(name, 19, 60)


@case
def a_gradient_whose_terms_cancel():
    """Along a long vector, the map has all but stopped."""
    u = points(3, 8, radius=6.0)
    found = both_passes(partial(hyperbolic.expmap0, eps=0), [u], u)[1]
    assert_rows_near(found, u.double() / u.double().norm(dim=1, keepdim=True).cosh() ** 2, 1e-4)


@case
def a_coefficient_below_float32():
    u = points(2, 4, radius=1.0)
    assert_rows_near(hyperbolic.expmap0(1e38 * u, c=1e10, eps=0.1), 0.9e-5 * u, 1e-5)


@case
def far_out_on_the_hyperboloid():
    """Pairs on one ray, side by side, in a tight cluster, and at a wide angle."""
    x = points(5, 20, radius=3e3).bfloat16().float()
    x[1:] = x[0] + 0.01 * x[1:]
    y = torch.stack([0.75 * x[0], x[1] + 0.1, 0.99 * x[2], -x[3], points(20)])
    compare(lambda x, y, c: lorentz.cdist(x, y, c=c), [x, y])
    compare(lambda x, y, c: lorentz.dist(x, y, c=c), [x, y])


@case
def long_steps_on_the_hyperboloid():
    x = points(4, 5, radius=30.0)
    u = x * torch.tensor([[-3.0], [-6], [1], [0]]) + 2 * points(4, 5)
    compare(lambda x, u, c: lorentz.expmap(x, u, c=c), [x, u], gives_vectors=True)


@case
def one_ray_at_radius_20():
    x = points(3, 4, radius=2e8).bfloat16().float()
    compare(lambda x, y, c: lorentz.dist(x, y, c=c), [x, 0.75 * x])
    compare(lambda x, y, c: lorentz.cdist(x[:, None], y[:, None], c=c), [x, 0.75 * x])


@case
def close_pairs_near_the_hyperboloids_origin():
    x = points(4, 3, dtype=DOUBLE)
    compare(lambda x, y, c: lorentz.cdist(x, y, c=c), [x, x + 1e-3 * x.flip(1)])


def softmax(rows, columns, width, dtype=SINGLE, symmetric=True, reduction="none"):
    """With a close pair, and with runs of excluded pairs that cross the tiles."""
    x, y = points(2, rows, width, dtype=dtype), points(2, columns, width, dtype=dtype)
    y[:, -1] = x[:, 0] * 0.999
    x[:, -1], y[:, -2] = 1e-30 * points(2, 2, width)  # and one too close to square
    exclude = (torch.rand(rows, columns - 2) < 0.4).nonzero().T
    target = torch.randint(columns - 1, (2, rows))

    def loss(x, y, c):
        options = {"symmetric": symmetric, "exclude": exclude, "reduction": reduction}
        losses = hyperbolic.cross_entropy(x, y, target, c=c, temperature=c / 2, **options)
        return losses.sum(-1)

    compare(loss, [x, y])


@case
def softmax_on_the_diagonal():
    """Some columns lie beyond the last row."""
    op = partial(lorentz.cross_entropy, symmetric=True)
    compare(lambda x, y, c: op(x, y, c=c, temperature=c / 2), [points(3, 4), points(5, 4)])


@case
def logsumexp():
    for dtype in SINGLE, DOUBLE:
        op, tensors = make_op("logsumexp", 3, 4, dtype)
        compare(lambda *inputs, op=op: op(*inputs).exp(), tensors)  # A result may be near 0.


CASES |= {
    "softmax": partial(softmax, 35, 70, 12),
    "softmax in splits": partial(softmax, 2, 260, 12, symmetric=False),
    "float64 softmax": partial(softmax, 3, 5, 3, DOUBLE, reduction="sum"),
}


def tree_softmax(lengths, width, dtype=SINGLE, c=0.8, sharpness=0.5, reduction="none"):
    """The first and the last word of each tree are too close to square, and make an exact pair."""
    trees, x = random_trees(lengths), points(sum(lengths), width, dtype=dtype)
    for words in x.split(lengths):
        words[[0, -1]] = 1e-30 * points(2, width, dtype=dtype)

    def loss(x, c):
        options = {"temperature": c.sum() / 2, "sharpness": sharpness, "reduction": reduction}
        return hyperbolic.tree_cross_entropy(x, trees, c=c, **options)

    compare(loss, [x], c)


CASES |= {
    "tree softmax": partial(tree_softmax, [4, 70], 12),
    "tree softmax in splits": partial(tree_softmax, [260], 4, reduction="mean"),
    "tree softmax with a curvature for each": partial(tree_softmax, [5, 9], 70, c=[0.9, 0.1]),
    "float64 tree softmax": partial(tree_softmax, [7], 3, DOUBLE, sharpness=torch.inf),
}


@case
def close_rows():
    x = points(19, 60)
    y = torch.where(torch.arange(19)[:, None] % 3 == 0, x + 1e-7 * points(19, 60), points(19, 60))
    compare(lambda x, y, c: hyperbolic.dist(x, y, c=c), [x, y])


@case
def a_poincare_layer_across_tiles():
    compare(*make_op("poincare_linear", 9, 35), gives_vectors=True)


@case
def a_poincare_layer_in_two_splits():
    compare(*make_op("poincare_conv", 3, 67, DOUBLE), gives_vectors=True)


@case
def a_poincare_layer_whose_sinh_would_overflow():
    """The first two outputs nearly tie, so the direction of the result depends on both."""
    weight = torch.tensor([[500.0, 0], [500, 0.5], [-1, 2]], dtype=DOUBLE)
    x = torch.tensor([[0.5, 0.3], [1e-4, 1e-4]], dtype=DOUBLE)
    op = as_function(hyperbolic.nn.PoincareLinear(2, 3, bias=False))
    compare(lambda x, c: op(x, weight, None, c), [x], gives_vectors=True)


@case
def ranks():
    x, y = points(2, 10, 12), points(2, 70, 12)
    assert_ranks(hyperbolic, x, y, random_pairs(9, 70, 25), random_pairs(10, 70, 60))


@case
def ranks_among_near_ties():
    """The ties are in a single row, whose columns are split."""
    (x, close), far = near_ties(12, 12), points(260, 12, radius=0.95)
    pairs = torch.tensor([[0] * 6, [0, 1, 2, 3, 4, 20]])
    assert_ranks(hyperbolic, x, torch.cat([close, far]), pairs, torch.tensor([[0], [5]]))


@case
def ranks_of_a_whole_row():
    pairs = torch.cartesian_prod(torch.arange(1), torch.arange(36)).T
    assert_ranks(hyperbolic, points(1, 12), points(45, 12), pairs)


CASES |= {
    "adam on the ball": partial(assert_steps_agree, "ball", "wide adam", 19, 70, sparse=True),
    "adam on many tensors": partial(
        assert_many_steps_agree, "ball", "adam", [(40, 8), (3, 4), (2, 12)]
    ),
    "euclidean adam": partial(assert_many_steps_agree, "euclidean", "adam", [(3, 700), ()]),
    "euclidean sgd": partial(assert_steps_agree, "euclidean", "sgd", 4, 3, DOUBLE),
    "sgd along geodesics": partial(assert_steps_agree, "geodesics", "sgd", 4, 3),
    "momentum with a time": partial(assert_steps_agree, "time first", "nesterov", 4, 5, DOUBLE),
    "points stop on the hyperboloid": assert_points_stop_on_the_hyperboloid,
}

# The cases that cross the edges of tiles, and so depend on the tuning table's `tile_columns`.
ACROSS_TILES = ["softmax", "a tree across blocks", "one set across blocks", "wide points"]
ACROSS_TILES += ["a tree splits its columns", "exact pairs in several tiles", "ranks"]
ACROSS_TILES += ["tree softmax"]
