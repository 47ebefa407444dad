"""Splits y into its parts along the ray from the origin through x, and across that ray.

With k = -|x| / |y|, or its opposite if y points backward, s = x + k y is the difference of two
directions. It is small exactly where the part across would cancel in the dot products of x and y.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from hyperbolic.kernels.triton.rows.structs import Ball, Norms, SDots
from hyperbolic.kernels.triton.types import Tile


class RayParts(NamedTuple):
    along: Tile
    across: Tile
    beyond: Tile  # along - |x|, without the rounding of either
    of_x: Tile  # The part across is the vector of_x x + of_s s.
    of_s: Tile


@triton.jit
def has_direction(norms: Norms) -> Tile:
    """Return whether there is a ray, and y is not negligible beside x."""
    return (norms.y_length * 2.0**200 > norms.x_length) & (norms.x_length > 0)


@triton.jit
def ray_k(ball: Ball, norms: Norms) -> Tile:
    ratio = norms.x_length / norms.y_length
    return tl.where(has_direction(norms), tl.where(norms.xy > 0, -ratio, ratio), 1.0)


@triton.jit
def ray_parts(norms: Norms, dots: SDots, k: Tile) -> RayParts:
    """Return y's parts. A squared sine below 2⁻⁴⁰ is only the rounding of k, and counts as 0."""
    length, per_length, of_s = norms.x_length, 1 / norms.x_length, 1 / k
    s_along, along = dots.xs * per_length, norms.xy * per_length
    sine2 = (1 - s_along / dots.s_length) * (1 + s_along / dots.s_length)
    sine = tl.sqrt(tl.where(has_direction(norms) & (sine2 > 2.0**-40), sine2, 0.0))
    return RayParts(
        along=along,
        across=dots.s_length * tl.abs(of_s) * sine,
        beyond=tl.where(k < 0, (s_along - length * (1 + k)) * of_s, along - length),
        of_x=-s_along * per_length * of_s,
        of_s=of_s,
    )
