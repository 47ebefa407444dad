"""The floored margin behind the geoopt classes, on every back end."""

import pytest
import torch

import hyperbolic
from hyperbolic._ops import cdist, mobius_matvec, rows
from tests.ops.samples import assert_matches_reference, both_passes, points


def row_op(name, *names):
    return lambda floored, c, *tensors: rows.apply(
        name, dict(zip(names, tensors, strict=False)), c, -1, "ball", 4e-3, floored, "dist" in name
    )


FLOORED = {
    "cdist": lambda floored, c, x, y: cdist.all_pairs(x, y, c, "ball", floored=floored),
    "matvec": lambda floored, c, x, y: mobius_matvec.multiply(y / 50, x, c, 4e-3, False, floored),
    **{name: row_op(name, "x") for name in ("dist0", "logmap0")},
    **{name: row_op(name, "x", "y") for name in ("dist", "logmap", "mobius_add", "expmap")},
}


def case(name, x, y, floored=True):
    def op(x, y, c):
        return FLOORED[name](floored, c, x, y) + 0 * y.sum()

    return op, [x, y]


@pytest.mark.parametrize("name", FLOORED)
@pytest.mark.parametrize("outside", ["x", "y", "xy"])
def test_points_outside_give_the_values_and_gradients_of_the_reference(
    kernel, dtype, name, outside
):
    x, y = (points(6, 5, dtype=dtype, radius=1.7 if v in outside else 0.6) for v in "xy")
    assert_matches_reference(*case(name, x, y))


@pytest.mark.parametrize("name", FLOORED)
def test_every_pair_of_awkward_points_gives_finite_results(backend, dtype, name):
    awkward = torch.tensor(
        [[1, 0], [-1, 0], [0, 1], [2, 0], [-0.5, 0], [0, 0], [300, 400]], dtype=dtype
    )
    op, tensors = case(name, awkward.repeat(7, 1), awkward.repeat_interleave(7, 0))
    if name == "cdist":
        tensors = [awkward, awkward]
    results = both_passes(op, [*tensors, torch.tensor(1.0).double()])
    assert all(result.isfinite().all() for result in results)
    if name in {"mobius_add", "expmap", "matvec"}:
        assert results[0].norm(dim=-1).max() < 0.99601


@pytest.mark.parametrize("name", FLOORED)
def test_valid_points_are_untouched_and_nan_stays(backend, name):
    x, y = points(6, 5, radius=1 - 1e-6), points(6, 5)
    tensors = [x, y, torch.tensor(1.0)]
    floored, plain = (both_passes(case(name, x, y, flag)[0], tensors) for flag in (True, False))
    assert all(map(torch.equal, floored, plain))
    x[2, 0] = torch.nan
    assert FLOORED[name](True, 1.0, x, y).isnan().all(-1).tolist() == [i == 2 for i in range(6)]


def test_strict_still_finds_such_a_point():
    with hyperbolic.strict(), pytest.raises(ValueError, match="not inside"):
        FLOORED["dist0"](True, 1.0, torch.ones(2))
