"""Named cases for `knn` and `ranks`."""

import torch

import hyperbolic
from tests.gpu.branches.common import DOUBLE, SINGLE, case
from tests.ops.samples import points
from tests.ops.test_kernels import hard_points
from tests.ops.test_knn import assert_finds_the_nearest
from tests.ops.test_ranks import assert_ranks, near_ties, random_pairs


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
def many_queries():
    assert_finds_the_nearest(points(40, 4), points(200, 4), 5)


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
