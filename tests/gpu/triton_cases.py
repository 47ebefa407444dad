"""Named cases, as in branches.py, for what only the Triton back end has."""

import sys
from functools import partial
from unittest import mock

import torch

import hyperbolic
from tests.gpu.branches import DOUBLE, assert_rows_near, backend, cdist
from tests.ops.samples import GRADIENT_TOLERANCE, VALUE_TOLERANCE, both_passes, points


def _on_the_hyperboloid(x, y, c):
    times = [(1 / c + v.square().sum(-1)).sqrt() for v in (x, y)]
    chord2 = (x[:, None] - y).square().sum(-1) - (times[0][:, None] - times[1]).square()
    return 2 * (0.5 * (c * chord2).sqrt()).asinh() / c.sqrt()


def another_geometry():
    from tests.gpu import hyperboloid

    x, y, c = 9 * points(6, 5), 9 * points(7, 5), torch.tensor(0.8, dtype=DOUBLE)
    y[:2] = x[:2] * 1.001  # Far out, these have p that are much closer still.
    with mock.patch.object(sys.modules[type(backend()).__module__], "ball", hyperboloid):
        value, *gradients = both_passes(cdist, [x, y, c])
    right, *right_gradients = both_passes(_on_the_hyperboloid, [x.double(), y.double(), c])
    assert_rows_near(value[..., None], right[..., None], VALUE_TOLERANCE[x.dtype])
    for found, expected in zip(gradients, right_gradients, strict=True):
        assert_rows_near(found, expected, GRADIENT_TOLERANCE[x.dtype])


def many_close_pairs_beside_far_ones():
    """Each close pair adds less than half a rounding of what the far one gave."""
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


CASES = {
    case.__name__.replace("_", " "): case
    for case in (another_geometry, many_close_pairs_beside_far_ones)
}
