"""y along the ray from the origin through x, and across it, as in csrc/formulas/ray.h."""

from typing import NamedTuple

import triton
import triton.language as tl

from hyperbolic.kernels.triton.rows.shapes import Ball, MixDots, Norms
from hyperbolic.kernels.triton.types import Tile


class RayParts(NamedTuple):
    along: Tile
    across: Tile
    beyond: Tile  # along - |x|, without the rounding of either
    of_x: Tile  # the part across, as a combination
    of_s: Tile


@triton.jit
def _has_direction(norms: Norms) -> Tile:
    return (norms.y_length * 2.0**200 > norms.x_length) & (norms.x_length > 0)


@triton.jit
def ray_k(ball: Ball, norms: Norms) -> Tile:
    ratio = norms.x_length / norms.y_length
    return tl.where(_has_direction(norms), tl.where(norms.xy > 0, -ratio, ratio), 1.0)


@triton.jit
def ray_parts(norms: Norms, mix: MixDots, k: Tile) -> RayParts:
    length, per_length, of_s = norms.x_length, 1 / norms.x_length, 1 / k
    s_along, along = mix.xs * per_length, norms.xy * per_length
    sine2 = (1 - s_along / mix.s_length) * (1 + s_along / mix.s_length)
    sine = tl.sqrt(tl.where(_has_direction(norms) & (sine2 > 2.0**-40), sine2, 0.0))
    return RayParts(
        along=along,
        across=mix.s_length * tl.abs(of_s) * sine,
        beyond=tl.where(k < 0, (s_along - length * (1 + k)) * of_s, along - length),
        of_x=-s_along * per_length * of_s,
        of_s=of_s,
    )
