"""Carries points of either geometry to the hyperboloid, for a product in float64.

A lifted point is its height followed by its space coordinates. The height is sqrt(c) times the time
coordinate, and unlike the time it is finite at c = 0.
"""

import torch
from torch import Tensor

from hyperbolic._core import modes
from hyperbolic._ops.float64.eager import Kernels
from hyperbolic.kernels.interface import Geometry, working_dtype
from hyperbolic.kernels.reference import ball, hyperboloid

# A sum of lifted points cancels by at most the product of the heights on its two sides. Below this
# product, float32 has the digits for a gradient, though not for a value.
ROUGH_BELOW = 16


def lift(x: Tensor, c: Tensor, geometry: Geometry) -> Tensor:
    """Return the lifted points, (..., 1 + D) in float64."""
    space = hyperboloid.from_ball(x.double(), c) if geometry == "ball" else x.double()
    return torch.cat([hyperboloid.height(space, c), space], -1)


def are_low(x: Tensor, c: Tensor, geometry: Geometry, height: float) -> bool:
    """Return whether all the points are known to be below this height, to float32's precision."""
    if not (modes.is_readable(x) and modes.is_readable(c)):
        return False
    norms = torch.linalg.vector_norm(x.detach(), dim=-1, dtype=working_dtype(x))
    limit = (height - 1) / (height + 1) if geometry == "ball" else height * height - 1
    return not norms.numel() or c.item() * norms.max().item() ** 2 < limit


class Lifting:
    """Does as `lift` does, and takes its gradient, on the CPU's kernels."""

    def __init__(self, kernels: Kernels, x: Tensor, c: float, geometry: Geometry) -> None:
        self.kernels, self.x, self.c, self.norm2 = kernels, x, c, kernels.dots(x, x)
        self.scale = 2 / ball.inside(1 - c * self.norm2) if geometry == "ball" else None
        self.heights = (1 + c * self.norm2).sqrt_() if self.scale is None else self.scale - 1

    def points(self) -> Tensor:
        scale = 1.0 if self.scale is None else self.scale
        return self.kernels.combination([(scale, self.x)], self.heights, torch.float64)

    def gradients(self, grad: Tensor) -> tuple[Tensor, Tensor]:
        """Return the gradients of x and of c, given that of the lifted points."""
        of_heights, of_space = grad[..., :1], grad[..., 1:]
        if self.scale is None:
            scale: Tensor | float = 1.0
            slope = of_heights / self.heights
        else:
            scale = self.scale
            slope = (self.kernels.dots(of_space, self.x) + of_heights) * scale * scale
        # The slope is twice the gradient of c|x|².
        terms = [(scale, of_space), (self.c * slope, self.x)]
        return self.kernels.combination(terms, None, self.x.dtype), (slope * self.norm2).sum() / 2
