"""Entailment cones (Ganea et al. 2018). A point's cone opens away from the origin."""

import math

from torch import Tensor

from hyperbolic._core import checks
from hyperbolic._core.rows import apply
from hyperbolic.curvature import CurvatureLike
from hyperbolic.kernels.interface import Geometry


def cone_energy(
    parent: Tensor, child: Tensor, *, c: CurvatureLike = 1.0, min_radius: float = 0.1
) -> Tensor:
    """By what angle each child misses its parent's cone, or 0 inside it: (..., D) twice -> (...).

    The sine of a cone's aperture is `min_radius` (1 - c|parent|²) / (sqrt(c) |parent|), or at most
    1. A cone holds its own apex, and that of the origin holds every point. Inputs broadcast.
    """
    return angle_beyond_cone(parent, child, c, min_radius, "ball")


def angle_beyond_cone(
    parent: Tensor, child: Tensor, c: CurvatureLike, min_radius: float, geometry: Geometry
) -> Tensor:
    if not checks.is_number(min_radius):
        raise TypeError(f"min_radius must be a number, got {type(min_radius).__name__}")
    if not 0 <= min_radius < math.inf:
        raise ValueError(f"min_radius must be finite and >= 0, got {min_radius}")

    inputs = {"parent": parent, "child": child}
    return apply("cone_energy", inputs, c, -1, 0.0, False, geometry, float(min_radius)).squeeze(-1)
