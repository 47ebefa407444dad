"""The hyperboloid, in space coordinates. This folder's `__init__.py` lists the functions.

With the height g = sqrt(1 + c|x|²), p = x / (1 + g) and a = (1 + g) / 2.

An exact pair is measured by s = x + k y, with k = -g_x / g_y. For S = sinh(d sqrt(c)) / sqrt(c),

    S² = |s|² + c (y · s)²,    dd/dx = (g_y / g_x) s / S.

Far from the origin, the rounding of k alone can be most of s. But it moves s only along y. So each
coordinate of s is rounded just once, which keeps its part across y exact, and `correct` finds its
part along y again from the norms.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from hyperbolic.kernels.triton.formulas import ExactPair, NearPair, exact_fma, log1p, prescale_of
from hyperbolic.kernels.triton.scalars import INF, Space
from hyperbolic.kernels.triton.types import Tile

P_IS_X = False


class Scales(NamedTuple):
    a: Tile
    is_fast: Tile  # whether t (1 + c t) stays within float32 for any two such points
    p_per_x: Tile  # p = p_per_x x
    # A pair is exact unless its squared gap reaches the sum of this for its two points.
    least_gap2: Tile
    least_gap2_for_c: Tile  # This takes its place if the gradient of c is wanted.


class Pair(NamedTuple):
    """An exact pair, whose s is x + k y + shift y. The shift makes up for the rounding of k."""

    xx: Tile
    yy: Tile
    g_x: Tile
    g_y: Tile
    k: Tile
    shift: Tile


class Corrected(NamedTuple):
    """The true s, as the lengths of its parts across y and along y."""

    across: Tile
    along: Tile
    ys: Tile  # y · s
    shift: Tile  # the multiple of y that was missing from s
    sinh: Tile  # S


@triton.jit
def scales_of(space: Space, norm2: Tile) -> Scales:
    """Three things limit the gap at which a pair may be measured through p.

    - A near pair's difference is exact to about 2⁻⁴⁶ |p|.
    - The gradient of p is rounded in every direction, but along the ray x gets only 1 / g of it.
      That magnifies the error by up to 2a, unless the gap exceeds the margin 1 / a, and so lies
      mostly across the ray.
    - The gradient of c is what remains when the two points' parts along the ray cancel. That
      magnifies the error by |p| / gap.
    """
    a = 0.5 + 0.5 * tl.sqrt(1 + space.c * norm2)
    p_per_x = 0.5 / a
    is_fast = (a <= 2.0**24) & (tl.maximum(0.25 * norm2, space.c) <= 2.0**70)
    # Far out, |p|² stands for 1 / c.
    p_norm2, share = p_per_x * p_per_x * norm2, tl.where(a <= 8, 0.0, 4 * p_per_x * p_per_x)
    least_gap2 = tl.maximum(share, 2.0**-44) * p_norm2
    return Scales(a, is_fast, p_per_x, least_gap2, tl.maximum(share, 2.0**-12) * p_norm2)


@triton.jit
def point(x: Tile, scales: Scales) -> Tile:
    return x * scales.p_per_x


@triton.jit
def point_gradients(
    space: Space, norm2: Tile, along: Tile, grad_log_a: Tile
) -> tuple[Tile, Tile, Tile]:
    """Return x's gradient, as multiples of p's gradient and of x, and then c's gradient.

    `along` is the dot product of x with p's gradient. `outward` is the gradient of c|x|².
    """
    is_finite = norm2 < INF  # A point that is not finite had no fast pair.
    g = tl.sqrt(1 + space.c * norm2)
    p_per_x = tl.where(is_finite, 1 / (1 + g), 0.0)
    outward = tl.where(is_finite, (grad_log_a - p_per_x * along) * p_per_x / (2 * g), 0.0)
    return p_per_x, 2 * space.c * outward, tl.where(is_finite, outward * norm2, 0.0)


@triton.jit
def near_pair(a_x: Tile, a_x_low: Tile, a_y: Tile, a_y_low: Tile) -> NearPair:
    """Since p = x / 2a, the factor k is a_x / a_y. Its two parts hold 46 bits."""
    per_a_y = 1 / a_y
    k = a_x * per_a_y
    remainder = exact_fma(-k, a_y, a_x) + (a_x_low - k * a_y_low)
    return NearPair(0.5 / a_x, k, remainder * per_a_y)


@triton.jit
def near_difference(pair: NearPair, x: Tile, y: Tile) -> Tile:
    return exact_fma(-pair.k, y, x) - pair.k_low * y


@triton.jit
def pair(space: Space, xx: Tile, yy: Tile) -> Pair:
    g_x, g_y = tl.sqrt(1 + space.c * xx), tl.sqrt(1 + space.c * yy)
    k = tl.where(xx == yy, -1.0, -g_x / g_y)  # Equal norms may round to unequal heights.
    return Pair(xx, yy, g_x, g_y, k, tl.zeros_like(xx))


@triton.jit
def difference(pair: Pair, x: Tile, y: Tile) -> Tile:
    return exact_fma(pair.k, y, x) + pair.shift * y


@triton.jit
def hypotenuse(a: Tile, b: Tile) -> Tile:
    """Return sqrt(a² + b²), even if the squares are out of range."""
    larger = tl.abs(a) + tl.abs(b)
    per_larger = tl.where(larger == 0, 0.0, 1 / (larger * prescale_of(larger)))
    a, b = a * prescale_of(larger) * per_larger, b * prescale_of(larger) * per_larger
    return larger * tl.sqrt(a * a + b * b)


@triton.jit
def cosh_of(z: Tile) -> Tile:
    """Return the cosh whose sinh is z."""
    return tl.where(z > 2.0**100, z, tl.sqrt(1 + z * z))


@triton.jit
def asinh_ratio(z: Tile, cosh: Tile) -> Tile:
    """Return asinh(z) / z, given `cosh_of(z)`."""
    return tl.where(z < 2.0**-30, 1.0, log1p(z + z * (z / (1 + cosh))) / z)


@triton.jit
def correct(space: Space, pair: Pair, s_length: Tile, ys: Tile) -> Corrected:
    """Return the true s, from the length of the computed one and its dot product with y.

    `rough` is the computed part along y, and `radial` is g_y times the true one. A pair that is not
    near needs no correction, and all of its s counts as across.
    """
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
    return Corrected(
        across, along, ys, shift, hypotenuse(across, tl.where(is_near, radial, root_c * ys))
    )


@triton.jit
def exact(space: Space, pair: Pair, s_length: Tile, rough_ys: Tile) -> tuple[ExactPair, Pair]:
    """Here z = sqrt(c) S, so that d = S asinh(z) / z. The gradient goes straight to x, not to a."""
    across, along, ys, shift, sinh = correct(space, pair, s_length, rough_ys)
    z, prescale, ratio = tl.sqrt(space.c) * sinh, prescale_of(sinh), pair.g_y / pair.g_x
    cosh, zz = cosh_of(z), z * z
    d, per_sinh = sinh * asinh_ratio(z, cosh), tl.where(sinh == 0, 0.0, 1 / (prescale * sinh))

    ss_per_sinh = prescale * across * per_sinh * across + prescale * along * per_sinh * along
    # The closed form of the derivative in c cancels for a small z, where `small` takes over.
    series = 5 / 112 + zz * (-35 / 1152 + zz * (63 / 2816 - zz * (231 / 13312)))
    bend = sinh * sinh * (1 / 6 + zz * (-3 / 40 + zz * series))
    climb = (pair.yy - pair.xx) / (pair.g_x * (pair.g_x + pair.g_y))
    small = sinh * (climb + bend) - ratio * (prescale * ys * per_sinh) * ys
    measured = ExactPair(
        root_t=sinh / tl.sqrt(2 + 2 * cosh),
        d=d,
        prescale=prescale,
        per_gap=ratio * per_sinh,
        slope_in_log_a=tl.zeros_like(d),
        slope_in_c=0.5 * tl.where(z < 1 / 16, small, (ratio * ss_per_sinh - d) / space.c),
    )
    return measured, Pair(pair.xx, pair.yy, pair.g_x, pair.g_y, pair.k, shift)
