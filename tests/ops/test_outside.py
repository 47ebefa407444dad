"""A point that is not strictly inside the ball spoils what depends on it, and nothing else."""

import pytest
import torch

import hyperbolic
from tests.ops.samples import assert_near, both_passes, points, random_trees

pytestmark = pytest.mark.usefixtures("backend")


@pytest.fixture(params=[1.0, 1.5, torch.inf, torch.nan])
def x(request, dtype):
    x = points(2, 9, 6, dtype=dtype)
    x[1, 4] = 0
    x[1, 4, 2] = request.param
    return x


def is_bad():
    return (torch.arange(18) == 13).view(2, 9)


def test_cdist(x):
    assert torch.equal(hyperbolic.cdist(x).isnan(), is_bad()[:, :, None] | is_bad()[:, None, :])
    value, grad_x, grad_y = both_passes(hyperbolic.cdist, [x, points(2, 3, 6, dtype=x.dtype)])
    assert torch.equal(value.isnan(), is_bad()[:, :, None].expand(2, 9, 3))
    assert torch.equal(grad_x.isnan().any(-1), is_bad())
    assert grad_y.isnan().any(-1).tolist() == [[False] * 3, [True] * 3]


def test_row_ops(x):
    m = points(4, 6, dtype=x.dtype)
    for op in (
        lambda x: hyperbolic.dist0(x, keepdim=True),
        hyperbolic.logmap0,
        lambda x: hyperbolic.dist(x, m[0], keepdim=True),
        lambda x: hyperbolic.dist(m[0], x, keepdim=True),
        lambda x: hyperbolic.logmap(x, m[0]),
        lambda x: hyperbolic.logmap(m[0], x),
        lambda x: hyperbolic.mobius_add(x, m[0]),
        lambda x: hyperbolic.mobius_add(m[0], x),
        lambda x: hyperbolic.expmap(x, 0 * m[0]),
        lambda x: hyperbolic.mobius_matvec(m, x),
        lambda x: hyperbolic.mobius_matvec(0 * m, x),
    ):
        for result in both_passes(op, [x]):
            assert torch.equal(result.isnan().all(-1), is_bad())
            assert result[~is_bad()].isfinite().all()


def test_knn_ranks_such_a_point_last(x):
    good = points(2, 3, 6, dtype=x.dtype)
    assert torch.equal(hyperbolic.knn(x, good, 2)[0].isnan(), is_bad()[..., None].expand(2, 9, 2))
    distances, indices = hyperbolic.knn(good, x, 9)
    assert indices[1, :, 8].tolist() == [4] * 3
    assert torch.equal(distances.isnan(), (indices == 4) & is_bad().any(1)[:, None, None])
    assert hyperbolic.knn(good, x, 8)[0].isfinite().all()


def test_losses(x):
    trees, target = random_trees([9, 4, 1, 4]), torch.ones(2, 9, 9)
    value, grad = both_passes(
        lambda x: hyperbolic.tree_loss(x, trees, reduction="none"), [x.view(18, 6)]
    )
    assert value.isnan().tolist() == [False, False, True, False]
    assert torch.equal(grad.isnan().any(-1), is_bad().flatten())
    value, grad = both_passes(lambda x: hyperbolic.pairwise_loss(x, target, reduction="none"), [x])
    assert value.isnan().tolist() == [False, True]
    assert grad.isnan().any(-1).tolist() == [[False] * 9, [True] * 9]


def test_a_point_whose_pairs_are_all_left_out_spoils_nothing(x):
    target = torch.ones(2, 9, 9)
    target[1, 4] = target[1, :, 4] = -1

    def results(x):
        return both_passes(
            lambda x, c: hyperbolic.pairwise_loss(x, target, c=c), [x, x.new_ones(())]
        )

    for found, right in zip(results(x), results(x.where(~is_bad()[..., None], 0)), strict=True):
        assert_near(found, right, 1e-5)


def test_strict_names_the_argument_index_and_norm():
    x, good = points(2, 3, 2), points(2, 3, 2)
    x[1, 2] = torch.tensor([0.75, 1])
    calls = {
        r"y\[1, 2\]": lambda: hyperbolic.cdist(good, x),
        r"x\[5\]": lambda: hyperbolic.tree_loss(x.view(6, 2), random_trees([6])),
        r"x\[1, 2\] is": lambda: hyperbolic.pairwise_loss(x, torch.ones(2, 3, 3)),
        r"x\[1, 2\] is not": lambda: hyperbolic.expmap(x.mT, good.mT, dim=1),
        r"x\[2\]": lambda: hyperbolic.mobius_matvec(good[0], x[1]),
        r"y\[1, 2\] is": lambda: hyperbolic.knn(good, x, 1),
        r"y\[2\]": lambda: hyperbolic.mobius_add(good, x[1]),
        r"x is": lambda: hyperbolic.dist0(x[1, 2]),
    }
    with hyperbolic.strict():
        for where, call in calls.items():
            with pytest.raises(ValueError, match=rf"{where} .* norm is 1\.25,"):
                call()
        assert hyperbolic.project(x).isfinite().all()
        assert hyperbolic.expmap0(x).isfinite().all()
        assert hyperbolic.mobius_matvec(good[0], x, tangent=True).isfinite().all()
        assert hyperbolic.dist0(x, c=0.5).isfinite().all()
    assert hyperbolic.dist0(x[1, 2]).isnan()
