"""The last step of a distance to a hyperplane, in PyTorch ops that are all vectorised."""

import torch
from torch import Tensor

from hyperbolic.kernels.reference import ball

_FLAT = 2.0**-100  # At this c, and below it, no distance differs from the flat one.


def distance_from_sinh(sinh: Tensor, c: Tensor, dtype: torch.dtype) -> Tensor:
    """Return asinh(sqrt(c) sinh) / sqrt(c). Nothing cancels, so it needs no more than `dtype`."""
    sinh, c = sinh.to(dtype), c.to(dtype)
    if c.requires_grad:  # For a small argument the gradient of c cancels, and needs the series.
        return sinh * ball.ratio_of(_asinh, ball.ASINH, ball.Size(sinh * sinh, sinh.abs()), c)
    root = c.clamp(min=_FLAT).sqrt()
    return _asinh(sinh * root) / root


def _asinh(z: Tensor) -> Tensor:
    """Return asinh(z). On the CPU, torch's is not vectorised, and costs more than the product."""
    one = z.new_ones(())
    sign = one.copysign(z.detach())  # It is never 0, so that the derivative at 0 is right
    size = z * sign
    return (size + size * (size / (1 + size.hypot(one)))).log1p() * sign
