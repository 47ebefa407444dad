"""The hyperboloid, as in csrc/geometries/hyperboloid.h and csrc/formulas/hyperboloid_pair.h.

With the height g = sqrt(1 + c|x|²), p = x / (1 + g) and a = (1 + g) / 2.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from hyperbolic.kernels.triton.formulas import Measured, exact_fma, lift_of, log1p
from hyperbolic.kernels.triton.space import INF, Space
from hyperbolic.kernels.triton.types import Tile

STRETCHES = True


class Scales(NamedTuple):
    a: Tile
    is_fast: Tile  # whether t (1 + c t) stays within float32 for any two such points
    stretch: Tile  # p over x
    floor: Tile


class Pair(NamedTuple):
    """s = x + k y + shift y, where the shift mends the rounding of k = -g_x / g_y."""

    xx: Tile
    yy: Tile
    g_x: Tile
    g_y: Tile
    k: Tile
    shift: Tile


class Mended(NamedTuple):
    """The true s, as two lengths at a right angle."""

    across: Tile
    along: Tile
    ys: Tile
    shift: Tile
    sinh: Tile  # S


@triton.jit
def before(space: Space, norm2: Tile) -> Scales:
    a = 0.5 + 0.5 * tl.sqrt(1 + space.c * norm2)
    stretch = 0.5 / a
    is_fast = (a <= 2.0**24) & (tl.maximum(0.25 * norm2, space.c) <= 2.0**70)
    return Scales(a, is_fast, stretch, 2.0**-8 * stretch * stretch * norm2)


@triton.jit
def point(x: Tile, scales: Scales) -> Tile:
    return x * scales.stretch


@triton.jit
def after(space: Space, norm2: Tile, along: Tile, grad_log_a: Tile) -> tuple[Tile, Tile, Tile]:
    """x's gradient as multiples of p's gradient and of x, and c's. `along` is x · grad p."""
    is_finite = norm2 < INF  # If not, it had no fast pair.
    g = tl.sqrt(1 + space.c * norm2)
    stretch = tl.where(is_finite, 1 / (1 + g), 0.0)
    outward = tl.where(is_finite, (grad_log_a - stretch * along) * stretch / (2 * g), 0.0)
    return stretch, 2 * space.c * outward, tl.where(is_finite, outward * norm2, 0.0)


@triton.jit
def pair(space: Space, xx: Tile, yy: Tile) -> Pair:
    g_x, g_y = tl.sqrt(1 + space.c * xx), tl.sqrt(1 + space.c * yy)
    k = tl.where(xx == yy, -1.0, -g_x / g_y)  # A compiler may fuse only one height.
    return Pair(xx, yy, g_x, g_y, k, tl.zeros_like(xx))


@triton.jit
def difference(pair: Pair, x: Tile, y: Tile) -> Tile:
    return exact_fma(pair.k, y, x) + pair.shift * y


@triton.jit
def hypotenuse(a: Tile, b: Tile) -> Tile:
    """Their squares may be out of range."""
    larger = tl.abs(a) + tl.abs(b)
    per_larger = tl.where(larger == 0, 0.0, 1 / (larger * lift_of(larger)))
    a, b = a * lift_of(larger) * per_larger, b * lift_of(larger) * per_larger
    return larger * tl.sqrt(a * a + b * b)


@triton.jit
def cosh_of(z: Tile) -> Tile:
    """From the sinh."""
    return tl.where(z > 2.0**100, z, tl.sqrt(1 + z * z))


@triton.jit
def asinh_ratio(z: Tile, cosh: Tile) -> Tile:
    """asinh(z) / z."""
    return tl.where(z < 2.0**-30, 1.0, log1p(z + z * (z / (1 + cosh))) / z)


@triton.jit
def mend(space: Space, pair: Pair, s_length: Tile, ys: Tile) -> Mended:
    c, k, root_c, y_length = space.c, pair.k, tl.sqrt(space.c), tl.sqrt(pair.yy)
    is_near = (s_length < -k * y_length) & (c * pair.yy * 2.0**65 * 2.0**65 > 1)
    rough = ys / y_length
    sine2 = (1 - rough / s_length) * (1 + rough / s_length)
    across = tl.where(is_near, s_length * tl.sqrt(tl.where(sine2 > 0, sine2, 0.0)), s_length)
    x_along, beyond = rough - k * y_length, rough - (k + 1) * y_length
    per_spread = 1 / (x_along * pair.g_y + y_length * pair.g_x)
    radial = beyond * ((x_along + y_length) * per_spread)
    radial -= c * pair.yy * per_spread * across * across

    along = tl.where(is_near, radial / pair.g_y, 0.0)
    shift = tl.where(is_near, (along - rough) / y_length, 0.0)
    ys = tl.where(is_near, along * y_length, ys)
    return Mended(
        across, along, ys, shift, hypotenuse(across, tl.where(is_near, radial, root_c * ys))
    )


@triton.jit
def exact(space: Space, pair: Pair, s_length: Tile, rough_ys: Tile) -> tuple[Measured, Pair]:
    across, along, ys, shift, sinh = mend(space, pair, s_length, rough_ys)
    z, lift, ratio = tl.sqrt(space.c) * sinh, lift_of(sinh), pair.g_y / pair.g_x
    cosh, zz = cosh_of(z), z * z
    d, per_sinh = sinh * asinh_ratio(z, cosh), tl.where(sinh == 0, 0.0, 1 / (lift * sinh))

    ss_per_sinh = lift * across * per_sinh * across + lift * along * per_sinh * along
    series = 5 / 112 + zz * (-35 / 1152 + zz * (63 / 2816 - zz * (231 / 13312)))
    bend = sinh * sinh * (1 / 6 + zz * (-3 / 40 + zz * series))
    climb = (pair.yy - pair.xx) / (pair.g_x * (pair.g_x + pair.g_y))
    small = sinh * (climb + bend) - ratio * (lift * ys * per_sinh) * ys
    measured = Measured(
        rank=sinh / tl.sqrt(2 + 2 * cosh),
        d=d,
        lift=lift,
        per_gap=ratio * per_sinh,
        slope_in_log_a=tl.zeros_like(d),
        slope_in_c=0.5 * tl.where(z < 1 / 16, small, (ratio * ss_per_sinh - d) / space.c),
    )
    return measured, Pair(pair.xx, pair.yy, pair.g_x, pair.g_y, pair.k, shift)
