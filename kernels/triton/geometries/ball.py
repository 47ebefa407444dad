"""The Poincaré ball: p is the point itself, and a = 1 / (1 - c|x|²)."""

from typing import NamedTuple

import triton
import triton.language as tl

from hyperbolic.kernels.triton.formulas import Measured, lift_of, margin_of, unit_distance
from hyperbolic.kernels.triton.space import Space
from hyperbolic.kernels.triton.types import Tile

STRETCHES = False


class Scales(NamedTuple):
    a: Tile
    is_fast: Tile  # whether t (1 + c t) stays within float32 for any two such points


class Pair(NamedTuple):
    xx: Tile
    yy: Tile


@triton.jit
def before(space: Space, norm2: Tile) -> Scales:
    margin = margin_of(space, norm2)
    a = 1 / margin.value
    return Scales(a, (a <= 2.0**24) & (tl.maximum(norm2 * a * a, space.c) <= 2.0**70))


@triton.jit
def point(x: Tile, scales: Scales) -> Tile:
    return x


@triton.jit
def pair(space: Space, xx: Tile, yy: Tile) -> Pair:
    return Pair(xx, yy)


@triton.jit
def difference(pair: Pair, x: Tile, y: Tile) -> Tile:
    return x - y


@triton.jit
def exact(space: Space, pair: Pair, gap: Tile, ys: Tile) -> tuple[Measured, Pair]:
    """With r the root of t, d(t, c) = r d(1, c r²), so no square of a tiny gap is ever needed."""
    stretch = tl.sqrt(before(space, pair.xx).a * before(space, pair.yy).a)
    r, lift = gap * stretch, lift_of(gap)
    unit = unit_distance(space.c * r * r)
    measured = Measured(
        rank=r,
        d=r * unit.d,
        lift=lift,
        per_gap=tl.where(gap == 0, 0.0, 2 * unit.slope * stretch / (lift * gap)),
        slope_in_log_a=r * unit.slope,
        slope_in_c=r * r * r * unit.slope_in_c,
    )
    return measured, pair


@triton.jit
def after(space: Space, norm2: Tile, along: Tile, grad_log_a: Tile) -> tuple[Tile, Tile, Tile]:
    """x's gradient as multiples of p's gradient and of x, and c's. `along` is x · grad p."""
    margin = margin_of(space, norm2)
    # A point whose pairs were all left out has the gradient 0, even outside the ball.
    is_used = grad_log_a != 0
    outward = tl.where(is_used, grad_log_a * margin.slope / margin.value, 0.0)
    of_x, grad_c = 2 * space.c * outward, tl.where(is_used, outward * norm2, 0.0)
    return tl.full(norm2.shape, 1, tl.float64), of_x, grad_c
