"""Scalar formulas that several kernels share: margins, distances and exact arithmetic.

The symbols c, d, t, a and margin are defined in this package's `__init__.py`.

A float literal stays exact only inside an expression. Given a name, it would become a float32.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from hyperbolic.kernels.triton import launch
from hyperbolic.kernels.triton.scalars import INF, Space
from hyperbolic.kernels.triton.types import Tile

# For a t of at least this, t² stays a normal float32, and so does every product in `fast_distance`.
LEAST_T = tl.constexpr(2.0**-60)
_IS_INTERPRETED = tl.constexpr(launch.IS_INTERPRETED)


class Margin(NamedTuple):
    value: Tile  # 1 - c|x|² inside the ball, and the floor elsewhere
    slope: Tile  # the value's derivative in 1 - c|x|²: 1 inside, and 0 elsewhere
    signed_value: Tile  # 1 - c|x|² everywhere, unless the floor is NaN


class Curvature(NamedTuple):
    """The functions of c that `fast_distance` needs, in float32."""

    c: Tile
    twice_root: Tile  # 2 sqrt(c)
    per_log2: Tile  # the distance over which exp(d sqrt(c)) doubles
    inverse: Tile  # 1 / c


class Distance(NamedTuple):
    d: Tile
    slope: Tile  # d's derivative in t, or 0 where the points coincide
    slope_in_c: Tile  # d's derivative in c, with t held fixed


class NearPair(NamedTuple):
    """How float32 finds the gap of a close pair: p_x - p_y = p_per_x (x - (k + k_low) y)."""

    p_per_x: Tile
    k: Tile
    k_low: Tile  # what rounding took from k


class ExactPair(NamedTuple):
    """The distance of a close pair, measured from coordinate differences, and its derivatives."""

    root_t: Tile
    d: Tile
    # The gradient of d in the row's point is prescale × s × per_gap, where s is the geometry's
    # `difference`. As a single factor, the two would overflow for a tiny gap.
    prescale: Tile
    per_gap: Tile
    slope_in_log_a: Tile  # d's derivative in the logarithm of either point's a
    slope_in_c: Tile


@triton.jit
def prescale_of(gap: Tile) -> Tile:
    """Return a power of two that makes a tiny gap large enough to divide by, or else 1."""
    return tl.where(gap * 2.0**500 < 1, tl.full(gap.shape, 2.0**500, tl.float64), 1.0)


@triton.jit
def _high_half(value: Tile) -> Tile:
    """Return the leading 26 bits of a float64. A product of two such numbers is exact."""
    spread = value * 2.0**27 + value
    return spread - (spread - value)


@triton.jit
def exact_fma(a: Tile, b: Tile, c: Tile) -> Tile:
    """Return a b + c, without the rounding of the product, which the interpreter would round."""
    total = c + a * b if _IS_INTERPRETED else tl.fma(a, b, c)
    if _IS_INTERPRETED and total.dtype == tl.float32:
        total = (c.to(tl.float64) + a.to(tl.float64) * b.to(tl.float64)).to(tl.float32)
    elif _IS_INTERPRETED:  # The error is added back (Dekker).
        a_high, b_high = _high_half(a), _high_half(b)
        a_low, b_low = a - a_high, b - b_high
        error = (a_high * b_high - a * b) + a_high * b_low + a_low * b_high + a_low * b_low
        total += tl.where(tl.abs(error) < INF, error, 0.0)
    return total


@triton.jit
def clamp(value: Tile, low: Tile, high: Tile) -> Tile:
    return tl.minimum(tl.maximum(value, low), high)


@triton.jit
def sign(x: Tile) -> Tile:
    """Return -1, 0, 1 or NaN. A float32 must be 0 or normal, and then takes two instructions."""
    if x.dtype == tl.float32:
        unit = tl.clamp(x * 2.0**126, -1.0, 1.0, propagate_nan=tl.PropagateNan.ALL)
    else:
        unit = tl.where(x > 0, 1.0, tl.where(x < 0, -1.0, x))
    return unit


@triton.jit
def add_compensated(total: Tile, compensation: Tile, term: Tile) -> tuple[Tile, Tile]:
    """Add a term to a running sum, and return it with its new rounding error (Kahan)."""
    corrected = term - compensation
    following = total + corrected
    return following, tl.where(tl.abs(following) < INF, (following - total) - corrected, 0.0)


@triton.jit
def floored(margin: Tile, floor: Tile) -> Margin:
    """Put `floor` in the place of a margin that is not positive."""
    is_outside = margin <= 0
    return Margin(
        value=tl.where(is_outside, floor, margin),
        slope=tl.where(is_outside, 0.0, 1.0),
        signed_value=tl.where(is_outside, margin + 0 * floor, margin),
    )


@triton.jit
def margin_of(space: Space, norm2: Tile) -> Margin:
    return floored(1 - space.c * norm2, space.margin_floor)


@triton.jit
def log1p(x: Tile) -> Tile:
    """Return log(1 + x). The interpreter lacks libdevice's, so this restores what 1 + x loses."""
    rounded = 1 + x
    return tl.log(rounded) + (x - (rounded - 1)) / rounded


@triton.jit
def _quick_log2(x: Tile) -> Tile:
    """Return log2(x) in one instruction. It is off by up to 2⁻²² below 2, and 2 ulps above."""
    return (
        tl.log2(x)
        if _IS_INTERPRETED
        else tl.inline_asm_elementwise(
            "lg2.approx.ftz.f32 $0, $1;", "=r,r", [x], tl.float32, True, 1
        )
    )


@triton.jit
def _slope_in_c_series(u: Tile) -> Tile:
    """Return dd/dc divided by t^1.5, for a small u = c t, where the closed form cancels."""
    series = -315 / 1408 + u * (693 / 3328 - u * (1001 / 5120))
    return -1 / 3 + u * (3 / 10 + u * (-15 / 56 + u * (35 / 144 + u * series)))


@triton.jit
def fast_curvature(space: Space) -> Curvature:
    c = tl.minimum(space.c, 2.0**70).to(tl.float32)  # No point is fast beyond that.
    root = tl.sqrt_rn(c)
    return Curvature(c, 2 * root, tl.div_rn(0.6931471805599453, root), 1 / c)


@triton.jit
def fast_distance(t: Tile, curvature: Curvature) -> Distance:
    """Return d in float32, as log(1 + 2u + 2 sqrt(u + u²)) / sqrt(c) with u = c t.

    A series takes over where the logarithm is too near 0 to be accurate, as it is at c = 0.
    """
    u = curvature.c * t
    grown = t + t * u
    slope = tl.where(t > 0, tl.rsqrt(grown), 0.0)
    root = grown * slope
    near = root * (2 + u * (-4 / 3 + u * (16 / 15 - u * (32 / 35))))
    far = _quick_log2((1 + 2 * u) + curvature.twice_root * root) * curvature.per_log2
    d = tl.where(u < 1 / 64, near, far)
    closed_form = (t * slope - 0.5 * d) * curvature.inverse
    return Distance(
        d, slope, tl.where(u < 1 / 8, t * tl.sqrt(t) * _slope_in_c_series(u), closed_form)
    )


@triton.jit
def unit_distance(c: Tile) -> Distance:
    """Return the distance at t = 1, in float64. Any other follows: d(t, c) = sqrt(t) d(1, c t).

    The 2⁻⁶⁰⁰ avoids a division by 0. At so small a c, the ball cannot be told from flat space.
    """
    root, growth = tl.sqrt(c + 2.0**-600), 1 + c
    slope = 1 / tl.sqrt(growth)
    d = log1p(2 * root * (growth * slope + root)) / root
    return Distance(d, slope, tl.where(c < 1 / 64, _slope_in_c_series(c), (slope - 0.5 * d) / c))
