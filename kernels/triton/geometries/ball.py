"""The Poincaré ball: p is the point itself, and a = 1 / (1 - c|x|²)."""

from typing import NamedTuple

import triton
import triton.language as tl

from hyperbolic.kernels.triton.formulas import margin_of
from hyperbolic.kernels.triton.space import Space
from hyperbolic.kernels.triton.types import Pointer, Tile


class Scales(NamedTuple):
    a: Tile
    is_fast: Tile  # whether t (1 + c t) stays within float32 for any two such points


@triton.jit
def before(space: Space, norm2: Tile) -> Scales:
    margin = margin_of(space, norm2)
    a = 1 / margin.value
    return Scales(a, (a <= 2.0**24) & (tl.maximum(norm2 * a * a, space.c) <= 2.0**70))


@triton.jit
def point(x: Tile, scales: Scales) -> Tile:
    return x


@triton.jit
def pair(
    space: Space, x_rows: Pointer, y_rows: Pointer, xx: Tile, yy: Tile, width: Tile, mask: Tile
) -> Tile:
    return mask


@triton.jit
def difference(pair: Tile, x: Tile, y: Tile) -> Tile:
    return x - y


@triton.jit
def after(space: Space, norm2: Tile, along: Tile, grad_log_a: Tile) -> tuple[Tile, Tile, Tile]:
    """x's gradient as multiples of p's gradient and of x, and c's. `along` is x · grad p."""
    margin = margin_of(space, norm2)
    # A point whose pairs were all left out has the gradient 0, even outside the ball.
    is_used = grad_log_a != 0
    outward = tl.where(is_used, grad_log_a * margin.slope / margin.value, 0.0)
    of_x, grad_c = 2 * space.c * outward, tl.where(is_used, outward * norm2, 0.0)
    return tl.full(norm2.shape, 1, tl.float64), of_x, grad_c
