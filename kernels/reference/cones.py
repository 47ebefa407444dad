"""The angle by which a child misses its parent's entailment cone."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from hyperbolic.kernels.reference import ball, hyperboloid
from hyperbolic.kernels.reference.parts import nan_unless

_LEAST_PARENT = 2.0**-330  # kLeastParent in csrc/formulas/cones.h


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


def energy(parent: Tensor, child: Tensor, c: Tensor, geometry: str, min_radius: float) -> Tensor:
    """Return the angle (..., 1) by which each child misses its parent's cone, or 0 inside it."""
    if parent.shape[-1] == 0:  # The origin is the only point.
        return c * hyperboloid.dot(parent, child)
    is_origin = ball.size(parent).length < _LEAST_PARENT
    legs = _legs(parent + is_origin, child)  # The origin has no ray, so it borrows one.
    view = (_in_ball if geometry == "ball" else _on_hyperboloid)(parent, child, legs, c)
    excess = _angle(view) - _aperture(view.reach, c, min_radius)
    return excess.relu() * ~is_origin  # A factor, so that a NaN stays one.


def _legs(parent: Tensor, child: Tensor) -> _Legs:
    # Scaling by a power of two is exact, and keeps the products of the parent in range.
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
