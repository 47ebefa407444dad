"""Named cases, as in branches/, for what only the Triton back end has, and a way to its guard."""

import math
from dataclasses import replace
from functools import partial
from unittest import mock

import torch

import hyperbolic
from hyperbolic._core import backends
from hyperbolic._ops.mobius_matvec import Matvec, MatvecOp
from hyperbolic.kernels import tuning
from tests.gpu import triton_attention_cases, triton_pair_cases
from tests.gpu.branches.common import assert_rows_near, backend, compare
from tests.ops.samples import both_passes, points, random_trees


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


def a_tree_softmax_in_several_splits():
    """The second tree has two blocks, and each of their splits has a single tile."""
    op = partial(hyperbolic.tree_cross_entropy, trees=random_trees([3, 70]), reduction="none")
    with tuning.override(replace(tuning.H100, pair_least_tiles=1)):
        x = points(73, 24)
        assert backend().splits(x[None], x[None]) == 4
        compare(lambda x, c: op(x, c=c, sharpness=0.5), [x], c=[0.3, 0.8])


def a_tree_softmax_at_both_ends_of_the_decay():
    op = partial(hyperbolic.lorentz.tree_cross_entropy, trees=random_trees([7]))
    for sharpness, dtype in (0, torch.float64), (math.inf, torch.float32):
        compare(lambda x, c, s=sharpness: op(x, c=c, sharpness=s), [points(7, 3, dtype=dtype)])


def a_tree_of_nan_whose_loss_has_no_gradient():
    x, c = points(9, 4), torch.tensor([0.8, 0.5])
    x[1] = torch.nan
    op = partial(hyperbolic.tree_cross_entropy, trees=random_trees([4, 5]), reduction="none")
    _, grad_x, grad_c = both_passes(lambda x, c: op(x, c=c), [x, c], torch.tensor([0.0, 1.0]))
    assert not grad_x[:4].any()
    assert grad_c[0] == 0
    assert (grad_x[4:].abs() > 0).all()


_FUNCTIONS = [
    many_close_pairs_beside_far_ones,
    fused_matvec_with_eps_on_the_device,
    a_tree_softmax_in_several_splits,
    a_tree_softmax_at_both_ends_of_the_decay,
    a_tree_of_nan_whose_loss_has_no_gradient,
]
CASES = {function.__name__.replace("_", " "): function for function in _FUNCTIONS}
CASES |= triton_pair_cases.CASES | triton_attention_cases.CASES
