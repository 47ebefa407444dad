"""Distances from points of the ball to hyperplanes, from one matrix product.

Carried to the hyperboloid, a hyperplane is the set of points orthogonal to one vector, its normal.
A point's inner product with that normal is sinh(sqrt(c) d) / sqrt(c), for its signed distance d.
"""

import torch
from torch import Tensor

from hyperbolic._ops.asinh import distance_from_sinh
from hyperbolic._ops.composed import on_rows
from hyperbolic._ops.strict import after_checking
from hyperbolic.kernels.interface import working_dtype
from hyperbolic.kernels.reference import ball


def meet_several_planes(x: Tensor, p: Tensor, a: Tensor) -> bool:
    """Return whether each point meets several planes. Only then does a matrix product save work."""
    return any(
        plane.shape[at] > 1 and (at < -x.ndim or x.shape[at] == 1)
        for plane in (p, a)
        for at in range(-plane.ndim, 0)
    )


def distances(
    x: Tensor, p: Tensor, a: Tensor, c: Tensor | float, dim: int, *, signed: bool, scaled: bool
) -> Tensor:
    """Return the distance from x to the plane through p that is orthogonal to a.

    The inputs broadcast, and the result keeps `dim`. `scaled` multiplies it by the length of a.
    """
    dtype = working_dtype(x)

    def formula(x: Tensor, p: Tensor, a: Tensor, c: Tensor) -> Tensor:
        c = after_checking(c, "ball", p=p)
        length = ball.size(a).length
        normal = _normal(p, a / torch.where(length > 0, length, 1), c)
        # The sum cancels near the plane and near the boundary, so it is taken in float64. einsum
        # turns the dimensions that broadcast into the rows and columns of a matrix product.
        product = torch.einsum("...d,...d->...", _on_hyperboloid(x, c), normal)
        out = distance_from_sinh(product.unsqueeze(-1), c, dtype)
        out = out if signed else out.abs()
        return out * length.to(dtype) if scaled else out

    return on_rows(formula, {"x": x, "p": p, "a": a}, c, dim, "ball").contiguous()


def _on_hyperboloid(x: Tensor, c: Tensor) -> Tensor:
    """Return x on the hyperboloid: its space coordinates, then sqrt(c) times its time, halved."""
    squared = c * ball.norm2(x)
    return torch.cat([x, (1 + squared) / 2], -1) / ball.inside(1 - squared, floored=True)


def _normal(p: Tensor, unit: Tensor, c: Tensor) -> Tensor:
    """Return the plane's normal, scaled and signed for a plain product with `_on_hyperboloid`."""
    offset = 2 * (p * unit).sum(-1, keepdim=True) / ball.margin(p, c, floored=True)
    return 2 * torch.cat([unit + c * offset * p, -offset], -1)
