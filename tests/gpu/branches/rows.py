"""Named cases for the ops that take one row at a time."""

from functools import partial
from unittest import mock

import torch

import hyperbolic
from hyperbolic import lorentz
from hyperbolic._ops.rows import ROWS_OP, Rows, distance_call, rows_op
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
from tests.ops.samples import ROW_OPS, both_passes, make_op, points

CASES |= {
    "wide cones": partial(compare_op, "cone_energy", 1, 1100),
    "wide rows": partial(compare_op, "mobius_add", 1, 1100),
    "wide float64 rows": partial(compare_op, "expmap", 1, 1100, DOUBLE),
    "fused matvec": partial(compare_op, "matvec", 17, 40),
    "fused tangent matvec": partial(compare_op, "matvec_tangent", 17, 40),
    "wide matvec": partial(compare_op, "matvec", 3, 130),
}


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
def a_curvature_for_each_row():
    def distances(*inputs):
        return rows_op(distance_call(*inputs, "ball"))

    c = torch.linspace(0.1, 1, 19).tolist()
    compare(distances, [points(19, 60), points(19, 60)], c)
    compare(lambda x, c: distances(x, None, c), [points(19, 60)], c)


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
def long_steps_on_the_hyperboloid():
    x = points(4, 5, radius=30.0)
    u = x * torch.tensor([[-3.0], [-6], [1], [0]]) + 2 * points(4, 5)
    compare(lambda x, u, c: lorentz.expmap(x, u, c=c), [x, u], gives_vectors=True)


@case
def close_rows():
    x = points(19, 60)
    y = torch.where(torch.arange(19)[:, None] % 3 == 0, x + 1e-7 * points(19, 60), points(19, 60))
    compare(lambda x, y, c: hyperbolic.dist(x, y, c=c), [x, y])
