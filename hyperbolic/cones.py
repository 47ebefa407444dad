"""Entailment cones (Ganea et al. 2018). A point's cone opens away from the origin."""

import math
import numbers
from typing import NamedTuple

import torch
from torch import Tensor

from hyperbolic._core.composed import on_rows
from hyperbolic._core.strict import after_checking
from hyperbolic.curvature import CurvatureLike
from hyperbolic.kernels.interface import Geometry, working_dtype
from hyperbolic.kernels.reference import ball, hyperboloid
from hyperbolic.kernels.reference.parts import nan_unless


def cone_energy(
    parent: Tensor, child: Tensor, *, c: CurvatureLike = 1.0, min_radius: float = 0.1
) -> Tensor:
    """By what angle each child misses its parent's cone, or 0 inside it: (..., D) twice -> (...).

    The sine of a cone's aperture is `min_radius` (1 - c|parent|²) / (sqrt(c) |parent|), or at most
    1. A cone holds its own apex, and that of the origin holds every point. Inputs broadcast.
    """
    return angle_beyond_cone(parent, child, c, min_radius, "ball")


class _Legs(NamedTuple):
    """The child's coordinates along the ray from the origin through the parent, and across it."""

    length: Tensor  # of the parent
    along: Tensor
    beyond: Tensor  # along - length, without the rounding of either
    across: ball.Size


class _View(NamedTuple):
    """The direction from the parent to the child, up to a factor, and where the parent is."""

    outward: Tensor
    sideways: Tensor
    reach: Tensor  # the length of the parent on the hyperboloid


def angle_beyond_cone(
    parent: Tensor, child: Tensor, c: CurvatureLike, min_radius: float, geometry: Geometry
) -> Tensor:
    if not isinstance(min_radius, (float, int, numbers.Real)):
        raise TypeError(f"min_radius must be a number, got {type(min_radius).__name__}")
    if not 0 <= min_radius < math.inf:
        raise ValueError(f"min_radius must be finite and >= 0, got {min_radius}")

    def formula(parent: Tensor, child: Tensor, c: Tensor) -> Tensor:
        c = after_checking(c, geometry, parent=parent, child=child)
        if parent.shape[-1] == 0:  # The origin is the only point.
            return c * hyperboloid.dot(parent, child)
        is_origin = (parent == 0).all(-1, keepdim=True)
        legs = _legs(parent + is_origin, child)  # The origin has no ray, so it borrows one.
        view = (_in_ball if geometry == "ball" else _on_hyperboloid)(parent, child, legs, c)
        excess = _angle(view) - _aperture(view.reach, c, min_radius)
        return excess.relu() * ~is_origin  # A factor, so that a NaN stays one.

    energy = on_rows(formula, {"parent": parent, "child": child}, c, -1, geometry)
    return energy.squeeze(-1).to(working_dtype(parent))


def _legs(parent: Tensor, child: Tensor) -> _Legs:
    # Scaling by a power of two is exact, and keeps the squares of a tiny parent in range.
    unit = parent.detach().abs().sum(-1, keepdim=True).log2().floor().exp2()
    ray = parent / unit
    k = (hyperboloid.dot(child, ray) / ball.norm2(ray)).detach()
    length, _, rest, across = hyperboloid.split_along(child, k, ray)
    return _Legs(unit * length, rest + k * length, rest + (k - unit) * length, ball.size(across))


def _in_ball(parent: Tensor, child: Tensor, legs: _Legs, c: Tensor) -> _View:
    """The direction is that of -parent ⊕ child."""
    margin = ball.margin(parent, c, floored=False)
    margin = nan_unless(c * ball.norm2(child) < 1, margin)
    reach = 2 * legs.length / margin
    return _View(
        legs.beyond - c * ball.norm2(child - parent) * reach / 2, legs.across.length, reach
    )


def _on_hyperboloid(parent: Tensor, child: Tensor, legs: _Legs, c: Tensor) -> _View:
    """The direction is that of the child, once the parent has moved along its ray to the origin."""
    length, along, beyond, across = legs
    forth, back = along * hyperboloid.height(parent, c), length * hyperboloid.height(child, c)
    # On the parent's side of the origin forth - back cancels, but forth² - back² factors.
    is_same_side = along > 0
    both = torch.where(is_same_side, forth + back, 1)
    factored = beyond * ((along + length) / both) - c * length * (length / both) * across.squared
    return _View(torch.where(is_same_side, factored, forth - back), across.length, length)


def _angle(view: _View) -> Tensor:
    """0 for a child at the parent. The derivative of atan2 squares its arguments, so scale them."""
    extent = (view.outward.abs() + view.sideways).detach()
    is_apex = extent == 0
    extent = extent + is_apex
    return torch.atan2(view.sideways / extent, view.outward / extent + is_apex)


def _aperture(reach: Tensor, c: Tensor, min_radius: float) -> Tensor | float:
    if min_radius == 0:
        return 0.0
    is_narrow = c.sqrt() * reach > 2 * min_radius
    # Elsewhere the cone is a half space, and these stand-ins keep the unused derivatives finite.
    c, reach = torch.where(is_narrow, c, 1), torch.where(is_narrow, reach, 4 * min_radius)
    sine = 2 * min_radius / (c.sqrt() * reach)
    return torch.where(is_narrow, sine.asin(), math.pi / 2)
