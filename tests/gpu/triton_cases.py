"""Named cases, as in branches.py, for what only the Triton back end has."""

from functools import partial

import torch

import hyperbolic
from tests.gpu.branches import assert_rows_near
from tests.ops.samples import both_passes


def many_close_pairs_beside_far_ones():
    """Each close pair adds less than half an ulp of the far pair's gradient, so a plain sum fails."""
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


CASES = {"many close pairs beside far ones": many_close_pairs_beside_far_ones}
