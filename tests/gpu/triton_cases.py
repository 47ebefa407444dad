"""Named cases, as in branches.py, for what only the Triton back end has."""

import sys
from unittest import mock

import torch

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


CASES = {"another geometry": another_geometry}
