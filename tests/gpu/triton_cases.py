"""Named cases, as in branches.py, for what only the Triton back end has, and a way to its guard."""

from functools import partial
from unittest import mock

import torch

import hyperbolic
from hyperbolic._core import backends
from hyperbolic._ops.mobius_matvec import Matvec, MatvecOp
from tests.gpu.branches import assert_rows_near, backend
from tests.ops.samples import both_passes, points


def through_guard(guarded):
    """Return a context in which the guard takes every call, except those for the reference."""
    chosen = {"reference": backends.load("reference")}
    return mock.patch.object(backends, "choose", lambda name, *_: chosen.get(name, guarded))


def many_close_pairs_beside_far_ones():
    """Each close pair adds under half an ulp of the far pair's gradient, so a plain sum fails."""
    x = torch.zeros(1, 4)
    x[0, 1] = 0.5
    y = x.repeat(65, 1)
    y[0, 0], y[1:, 0] = 0.25, 2e-10
    grad = torch.ones(1, 65)
    grad[0, 1:] = 24
    anchors = torch.cat([x, -x])  # Their centre is far from x, so x has close pairs.
    op, grad = partial(hyperbolic.cdist, c=0, squared=True), torch.cat([grad, 0 * grad])
    found = both_passes(op, [anchors, y], grad)[1][0, 0]
    assert_rows_near(found, -8 * (grad[0].double() @ y[:, 0].double()), 3e-7)


def fused_matvec_with_eps_on_the_device():
    """The kernel then derives both clips. The interpreter's tensors would travel by value."""
    m, u, (c, eps) = points(9, 3), 4 * points(20, 3), torch.tensor([0.8, 0.3], dtype=torch.float64)
    with mock.patch.object(torch.Tensor, "is_cpu", False):
        found, _ = MatvecOp().forward(backend(), Matvec(m, u, c, eps, 0.0, True, False), ())
    assert_rows_near(found, hyperbolic.mobius_matvec(m, u, c=c, eps=0.3, tangent=True), 1e-6)


_FUNCTIONS = many_close_pairs_beside_far_ones, fused_matvec_with_eps_on_the_device
CASES = {function.__name__.replace("_", " "): function for function in _FUNCTIONS}
