"""Named cases, as in branches/, for the windows and the close pairs of Triton's pair engine."""

from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from unittest import mock

import torch

import hyperbolic
from hyperbolic import lorentz
from hyperbolic.kernels import tuning
from tests.gpu.branches.common import assert_rows_near, compare
from tests.ops.samples import both_passes, points

WIDTH = 70  # This is wide, and no multiple of anything.


def in_classes(*shape, classes=5, spread=0.02):
    """Return points whose classes are in no order, and so tight that their pairs are close."""
    centres = points(classes, shape[-1], radius=0.7)
    return centres[torch.randint(classes, shape[:-1])] + spread * points(*shape)


def two_sets(batch, rows, columns, width=WIDTH):
    """Return sets with fast and near pairs, and with an exact pair in two opposite corners."""
    x, y = in_classes(batch, rows + columns, width).split([rows, columns], 1)
    x[:, 0], y[:, -1], x[:, -1], y[:, 0] = 1e-30 * points(4, batch, width)
    return [x, y]


def small_windows(pairs=128 * 128):
    return tuning.override(replace(tuning.H100, window_pairs=pairs))


def symmetric_loss(ops, x, y, c):
    target = torch.arange(x.shape[1]).expand(x.shape[:2]) % (y.shape[1] - 2) + 1
    options = {"temperature": 0.5, "symmetric": True, "reduction": "none"}
    return ops.cross_entropy(x, y, target, c=c, **options).sum(1)


def gradients_over_four_windows():
    with small_windows():
        compare(lambda x, y, c: hyperbolic.cdist(x, y, c=c), two_sets(1, 130, 131))


def a_softmax_over_windows_of_the_hyperboloid():
    with small_windows():
        compare(partial(symmetric_loss, lorentz), two_sets(1, 9, 140))


def windows_of_several_segments():
    with small_windows(2 * 128 * 128):
        compare(partial(symmetric_loss, hyperbolic), two_sets(3, 4, 5), [0.9, 0.1, 0.5])


def each_gradient_of_a_window_alone():
    tensors, grad = two_sets(1, 4, 5), torch.rand(1, 4, 5)
    with hyperbolic.use_backend("reference"):
        _, *expected = both_passes(hyperbolic.cdist, tensors, grad)
    for which, right in enumerate(expected):
        inputs = [t.detach().requires_grad_(at == which) for at, t in enumerate(tensors)]
        found = torch.autograd.grad(hyperbolic.cdist(*inputs), inputs[which], grad)
        assert_rows_near(*found, right, 1e-4)


def a_row_with_more_near_pairs_than_one_sum_takes():
    x = in_classes(72, WIDTH, classes=1)
    compare(lambda x, y, c: lorentz.cdist(x, y, c=c), [torch.cat([x[:1], -x[:1]]), x[1:]])


def wide_points_that_are_not_finite_and_left_out():
    x, y = two_sets(1, 5, 6)
    x[0, 2, 0], y[0, 3, 1] = torch.nan, torch.inf
    exclude = torch.tensor([[2] * 6 + [*range(5)], [*range(6)] + [3] * 5])
    for ops in hyperbolic, lorentz:
        op, grad = partial(ops.logsumexp, exclude=exclude), torch.tensor([[1.0, 1, 0, 1, 1]])
        found = both_passes(op, [x, y], grad)[1:]
        with hyperbolic.use_backend("reference"):
            expected = both_passes(op, [x.nan_to_num(0), y.nan_to_num(posinf=0)], grad)[1:]
        for result, right in zip(found, expected, strict=True):
            assert_rows_near(result, right, 1e-4)


def a_narrow_cone_on_the_hyperboloid():
    """Its pairs stay on tensor cores, both near the origin and far out."""
    # Triton may be missing where this file is imported.
    from hyperbolic.kernels.triton import launch
    from hyperbolic.kernels.triton.pairs import close

    radii, angles = torch.tensor([[3.0, 12, 300, 1e5], [1e-3, 1e-3, 0.05, 1e-3]])[..., None, None]
    axis = points(12, radius=1.0)
    x, y = (radii * (axis + angles * points(4, 12, 12, radius=1.0))).split(6, 1)
    refusal = mock.patch.object(close, "rounds", side_effect=AssertionError("a pair is close"))
    with refusal if launch.IS_INTERPRETED else nullcontext():
        found = both_passes(lorentz.cdist, [x, y])
    with hyperbolic.use_backend("reference"):
        right = both_passes(lorentz.cdist, [x, y])
    assert_rows_near(found[0][..., None], right[0][..., None], 1e-5)
    assert_rows_near(torch.cat(found[1:]), torch.cat(right[1:]), 1e-4)


def the_gradient_of_c_for_pairs_on_one_ray():
    """It is the small difference of the two points' parts, so the closest pairs must be exact."""
    x = points(8, 1, 3, radius=torch.tensor([3.0, 14]).repeat(4)[:, None, None])
    y = x * (1 + torch.tensor([1e-4, 3e-3, 0.1, 0.6]).repeat_interleave(2)[:, None, None])
    tensors = [x, y, torch.ones(8, dtype=torch.float64)]
    _, grad_x, _, grad_c = both_passes(lambda x, y, c: lorentz.cdist(x, y, c=c), tensors)
    with hyperbolic.use_backend("reference"):
        d, right_x, _, right_c = both_passes(lambda x, y, c: lorentz.cdist(x, y, c=c), tensors)
    assert_rows_near(grad_x, right_x, 1e-4)
    assert ((grad_c - right_c).abs() <= 5e-5 * d.flatten()).all()


_FUNCTIONS = [
    gradients_over_four_windows,
    a_softmax_over_windows_of_the_hyperboloid,
    windows_of_several_segments,
    each_gradient_of_a_window_alone,
    a_row_with_more_near_pairs_than_one_sum_takes,
    wide_points_that_are_not_finite_and_left_out,
    a_narrow_cone_on_the_hyperboloid,
    the_gradient_of_c_for_pairs_on_one_ray,
]
CASES = {function.__name__.replace("_", " "): function for function in _FUNCTIONS}
