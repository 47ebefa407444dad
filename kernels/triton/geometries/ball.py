"""The Poincaré ball: p is the point itself, a = 1 / (1 - c|x|²), and s = x - y.

This folder's `__init__.py` says what each function is for.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from hyperbolic.kernels.triton.formulas import (
    ExactPair,
    NearPair,
    margin_of,
    prescale_of,
    unit_distance,
)
from hyperbolic.kernels.triton.scalars import Space
from hyperbolic.kernels.triton.types import Tile

P_IS_X = True


class Scales(NamedTuple):
    a: Tile
    is_fast: Tile  # whether t (1 + c t) stays within float32 for any two such points


class Pair(NamedTuple):
    xx: Tile
    yy: Tile


@triton.jit
def scales_of(space: Space, norm2: Tile) -> Scales:
    margin = margin_of(space, norm2)
    a = 1 / margin.value
    return Scales(a, (a <= 2.0**24) & (tl.maximum(norm2 * a * a, space.c) <= 2.0**70))


@triton.jit
def point(x: Tile, scales: Scales) -> Tile:
    return x


@triton.jit
def near_pair(a_x: Tile, a_x_low: Tile, a_y: Tile, a_y_low: Tile) -> NearPair:
    ones = tl.full(a_x.shape, 1, tl.float32)
    return NearPair(ones, ones, tl.zeros_like(ones))


@triton.jit
def near_difference(pair: NearPair, x: Tile, y: Tile) -> Tile:
    return x - y


@triton.jit
def pair(space: Space, xx: Tile, yy: Tile) -> Pair:
    return Pair(xx, yy)


@triton.jit
def difference(pair: Pair, x: Tile, y: Tile) -> Tile:
    return x - y


@triton.jit
def exact(space: Space, pair: Pair, gap: Tile, ys: Tile) -> tuple[ExactPair, Pair]:
    """With r = sqrt(t), d(t, c) = r d(1, c r²), so the square of a tiny gap is never needed."""
    root_a = tl.sqrt(scales_of(space, pair.xx).a * scales_of(space, pair.yy).a)
    r, prescale = gap * root_a, prescale_of(gap)
    unit = unit_distance(space.c * r * r)
    measured = ExactPair(
        root_t=r,
        d=r * unit.d,
        prescale=prescale,
        per_gap=tl.where(gap == 0, 0.0, 2 * unit.slope * root_a / (prescale * gap)),
        slope_in_log_a=r * unit.slope,
        slope_in_c=r * r * r * unit.slope_in_c,
    )
    return measured, pair


@triton.jit
def point_gradients(
    space: Space, norm2: Tile, along: Tile, grad_log_a: Tile
) -> tuple[Tile, Tile, Tile]:
    """Return x's gradient, as multiples of p's gradient and of x, and then c's gradient.

    `along` is the dot product of x with p's gradient. `outward` is the gradient of c|x|².
    """
    margin = margin_of(space, norm2)
    # A point whose pairs were all left out has the gradient 0, even outside the ball.
    is_used = grad_log_a != 0
    outward = tl.where(is_used, grad_log_a * margin.slope / margin.value, 0.0)
    of_x, grad_c = 2 * space.c * outward, tl.where(is_used, outward * norm2, 0.0)
    return tl.full(norm2.shape, 1, tl.float64), of_x, grad_c
