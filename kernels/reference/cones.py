"""The reference formula of `cone_energy`: the angle by which a child misses its parent's cone.

That is the angle at the parent between the outward direction and the geodesic to the child, less
the cone's aperture.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from hyperbolic.kernels.reference import ball, hyperboloid
from hyperbolic.kernels.reference.parts import nan_unless

# A shorter parent counts as the origin. csrc/row_ops/cones.h has the same threshold.
_MIN_PARENT_LENGTH = 2.0**-330


class _Components(NamedTuple):
    """The child's coordinates along the ray from the origin through the parent, and across it."""

    length: Tensor  # the Euclidean length of the parent
    along: Tensor
    beyond: Tensor  # along - length, without the rounding of either
    across: ball.Size


class _Direction(NamedTuple):
    """The direction from the parent to the child, up to a factor, and where the parent is."""

    outward: Tensor
    sideways: Tensor
    lifted_length: Tensor  # the length of the parent on the hyperboloid


def energy(
    parent: Tensor,
    child: Tensor,
    c: Tensor,
    geometry: str,
    min_radius: float,
    aperture_scale: float,
) -> Tensor:
    """Return the angle (..., 1) by which each child misses its parent's cone, or 0 inside it."""
    if parent.shape[-1] == 0:  # The origin is the only point.
        return c * hyperboloid.dot(parent, child)
    is_origin = ball.size(parent).length < _MIN_PARENT_LENGTH
    parts = _components(parent + is_origin, child)  # The origin has no ray, so any will do.
    direction = (_in_ball if geometry == "ball" else _on_hyperboloid)(parent, child, parts, c)
    excess = _angle(direction) - aperture_scale * _aperture(direction.lifted_length, c, min_radius)
    return excess.relu() * ~is_origin  # Unlike a `where`, the product lets a NaN through.


def _components(parent: Tensor, child: Tensor) -> _Components:
    """Split the child along the parent's ray and across it."""
    # Scaling by a power of two is exact, and keeps the products of the parent in range.
    unit = parent.detach().abs().sum(-1, keepdim=True).log2().floor().exp2()
    ray = parent / unit
    k = (hyperboloid.dot(child, ray) / ball.norm2(ray)).detach()
    length, _, rest, across = hyperboloid.split_along(child, k, ray)
    along, beyond = rest + k * length, rest + (k - unit) * length
    return _Components(unit * length, along, beyond, ball.size(across))


def _in_ball(parent: Tensor, child: Tensor, parts: _Components, c: Tensor) -> _Direction:
    """Return the direction to the child in the ball, which is that of -parent ⊕ child."""
    margin = ball.margin(parent, c, floored=False)
    margin = nan_unless(c * ball.norm2(child) < 1, margin)
    lifted_length = 2 * parts.length / margin
    outward = parts.beyond - c * ball.norm2(child - parent) * lifted_length / 2
    return _Direction(outward, parts.across.length, lifted_length)


def _on_hyperboloid(parent: Tensor, child: Tensor, parts: _Components, c: Tensor) -> _Direction:
    """Return the direction of the child after the parent has moved along its ray to the origin."""
    length, along, beyond, across = parts
    forth, back = along * hyperboloid.height(parent, c), length * hyperboloid.height(child, c)
    # On the parent's side of the origin forth - back cancels, but forth² - back² factors.
    is_same_side = along > 0
    both = torch.where(is_same_side, forth + back, 1)
    factored = beyond * ((along + length) / both) - c * length * (length / both) * across.squared
    return _Direction(torch.where(is_same_side, factored, forth - back), across.length, length)


def _angle(direction: _Direction) -> Tensor:
    """Return the angle from the outward direction, or 0 for a child at its parent.

    The derivative of atan2 squares its arguments, so they are scaled first.
    """
    extent = (direction.outward.abs() + direction.sideways).detach()
    is_apex = extent == 0
    extent = extent + is_apex
    return torch.atan2(direction.sideways / extent, direction.outward / extent + is_apex)


def _aperture(lifted_length: Tensor, c: Tensor, min_radius: float) -> Tensor | float:
    """Return the angle between a cone's axis and its surface."""
    if min_radius == 0:
        return 0.0
    is_narrow = c.sqrt() * lifted_length > 2 * min_radius
    # Elsewhere the cone is a half space, and these placeholders keep the unused derivatives finite.
    c, length = torch.where(is_narrow, c, 1), torch.where(is_narrow, lifted_length, 4 * min_radius)
    sine = 2 * min_radius / (c.sqrt() * length)
    return torch.where(is_narrow, sine.asin(), math.pi / 2)
