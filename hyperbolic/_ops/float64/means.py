"""Midpoints by the textbook formula: a weighted sum of lifted points, divided by its norm.

That norm cancels by the square of the points' height, so this serves only points near the origin.
"""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from hyperbolic._ops.float64 import eager
from hyperbolic._ops.float64.lifting import ROUGH_BELOW, Lifting, lift
from hyperbolic._ops.folding import find_folding
from hyperbolic.kernels.interface import Geometry
from hyperbolic.kernels.reference import ball

_ROUGH_RANGE = 2.0**20  # A sum farther from 1 than this could take float32 out of its range.


def _divisors(
    norm2: Tensor, height: Tensor, c: Tensor | float, geometry: Geometry
) -> tuple[Tensor, Tensor]:
    """Return a sum's norm, and what its space coordinates are divided by, or ∞ for an empty sum."""
    is_empty = height == 0
    norm = (height * height - c * norm2 + is_empty).sqrt()
    return norm, (norm if geometry == "lorentz" else norm + height).masked_fill(is_empty, torch.inf)


def from_sums(sums: Tensor, c: Tensor, geometry: Geometry) -> Tensor:
    """Return the point that each sum of lifted points (..., 1 + D) stands for, in float64."""
    height, space = sums[..., :1], sums[..., 1:]
    return space / _divisors(ball.norm2(space), height, c, geometry)[1]


def _definition(geometry: Geometry, weights: Tensor, x: Tensor, c: Tensor) -> Tensor:
    return from_sums(weights.double() @ lift(x, c, geometry), c, geometry)


def dense_means(weights: Tensor, x: Tensor, c: Tensor, geometry: Geometry) -> Tensor:
    """Return the midpoints for weights (..., N, M) and points (..., M, D) below float64."""
    if fold := find_folding(weights, x):
        return fold.unfold(dense_means(fold.of_rows(weights), fold.of_shared(x), c, geometry))
    kernels = eager.kernels_for(weights, x, c)
    if kernels is None:
        return _definition(geometry, weights, x, c)
    batch, weights, x = eager.with_one_batch(weights, x)
    out: Tensor = _Means.apply(weights, x, c, kernels, geometry)  # type: ignore[no-untyped-call]
    return out.view(*batch, *out.shape[1:])


class _Means(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, weights: Tensor, x: Tensor, c: Tensor, kernels: eager.Kernels, geometry: Geometry
    ) -> Tensor:
        lifted = Lifting(kernels, x, c.item(), geometry).points()
        sums = kernels.matmul(weights, lifted, torch.float64)
        height, space = sums[..., :1], sums[..., 1:]
        norm2 = kernels.dots(space, space)
        norm, divisor = _divisors(norm2, height, c.item(), geometry)
        ctx.geometry = geometry
        ctx.save_for_backward(weights, x, c, lifted, sums, norm2, norm, divisor)
        return kernels.combination([(1 / divisor, space)], None, x.dtype)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        (*inputs, lifted, sums, norm2, norm, divisor), geometry = ctx.saved_tensors, ctx.geometry
        kernels, needs = eager.kernels_for_backward(grad, *inputs), ctx.needs_input_grad[:3]
        if kernels is None:
            return (
                *eager.gradients_of(partial(_definition, geometry), inputs, needs, grad),
                None,
                None,
            )

        weights, x, c = inputs
        height, space, lifting = (
            sums[..., :1],
            sums[..., 1:],
            Lifting(kernels, x, c.item(), geometry),
        )
        of_divisor = -kernels.dots(grad, space) / (divisor * divisor)
        slope = of_divisor / norm  # This is twice the gradient of the squared norm.
        of_height = slope * height if geometry == "lorentz" else slope * height + of_divisor
        is_in_range = (norm < _ROUGH_RANGE) & (norm > 1 / _ROUGH_RANGE)
        is_rough = bool((lifting.heights < ROUGH_BELOW**0.5).all() and is_in_range.all())
        dtype = torch.float32 if is_rough else torch.float64
        of_sums = kernels.combination([(1 / divisor, grad), (-c * slope, space)], of_height, dtype)

        grad_weights = grad_x = grad_c = None
        if needs[0]:
            grad_weights = kernels.matmul(of_sums, lifted.mT, weights.dtype, is_rough)
        if needs[1] or needs[2]:
            grad_x, grad_c = lifting.gradients(kernels.matmul(weights.mT, of_sums, dtype, is_rough))
            grad_c -= (slope * norm2).sum() / 2
        return grad_weights, grad_x, grad_c, None, None
