"""The scalar formulas of csrc/formulas/pairs.h and radial.h, where their derivations are.

A float literal stays exact only inside an expression: given a name, it would become a float32.
"""

import triton
import triton.language as tl

from hyperbolic.kernels.triton.types import Group, Pointer, Tile

INF = tl.constexpr(float("inf"))


@triton.jit
def from_bits(bits: Tile) -> Tile:
    """Triton rounds a Python float to float32, so float64 arguments travel as their bits."""
    return bits.to(tl.int64).to(tl.float64, bitcast=True)


@triton.jit
def curvature_of(c_ptr: Pointer, c_bits: Tile) -> Tile:
    """A negative or infinite c that the host could not see makes every result NaN."""
    c = from_bits(c_bits) if c_ptr is None else tl.load(c_ptr)
    return tl.where((c >= 0) & (c < INF), tl.abs(c), float("nan"))


@triton.jit
def margin_of(c: Tile, norm2: Tile, floor: Tile) -> Group:
    return floored(1 - c * norm2, floor)


@triton.jit
def floored(margin: Tile, floor: Tile) -> Group:
    """As Margin in real.h: its value, its slope and its signed value."""
    is_outside = margin <= 0
    signed = tl.where(is_outside, margin + 0 * floor, margin)
    return tl.where(is_outside, floor, margin), tl.where(is_outside, 0.0, 1.0), signed


@triton.jit
def _coarse(value: Tile, size: Tile) -> Tile:
    return (value + size * 2.0**28) - size * 2.0**28


@triton.jit
def split_squares(v: Tile, length: Tile) -> Group:
    """As SplitNorm2 in real.h: each row's exact high part, and its low part."""
    part = _coarse(v, length[:, None])
    return tl.sum(part * part, 1), tl.sum((v - part) * (v + part), 1)


@triton.jit
def split_margin(c: Tile, high: Tile, low: Tile) -> Tile:
    c_part, part = _coarse(c, c), _coarse(high, high)
    return (1 - c_part * part) - (c_part * (high - part) + (c - c_part) * high + c * low)


@triton.jit
def log1p(x: Tile) -> Tile:
    """The second term restores what 1 + x rounded away. The interpreter has no libdevice."""
    rounded = 1 + x
    return tl.log(rounded) + (x - (rounded - 1)) / rounded


@triton.jit
def inverse_root(x: Tile) -> Tile:
    return tl.rsqrt(x) if x.dtype == tl.float32 else 1 / tl.sqrt(x)


@triton.jit
def squares(v: Tile, WIDE_RANGE: tl.constexpr) -> Group:
    """Each row's sum of squares; for float64 inputs, also scaled up and down by 2^1200."""
    plain = tl.sum(v * v, 1)
    up, down = plain, plain
    if WIDE_RANGE:
        up, down = (
            tl.sum((v * 2.0**600) * (v * 2.0**600), 1),
            tl.sum((v * 2.0**-600) * (v * 2.0**-600), 1),
        )
    return plain, up, down


@triton.jit
def add_squares(a: Group, b: Group) -> Group:
    return a[0] + b[0], a[1] + b[1], a[2] + b[2]


@triton.jit
def length_of(sums: Group, WIDE_RANGE: tl.constexpr) -> Tile:
    plain, up, down = sums
    length = tl.sqrt(plain)
    if WIDE_RANGE:
        length = tl.where(plain * 2.0**900 < 1, tl.sqrt(up) * 2.0**-600, length)
        length = tl.where(plain * 2.0**-900 > 1, tl.sqrt(down) * 2.0**600, length)
    return length


@triton.jit
def distance(t: Tile, c: Tile, root_c: Tile, inverse_root_c: Tile) -> Group:
    """d and dd/dt, the latter 0 where the points coincide. The root is floored, as in Curvature."""
    growth = 1 + c * t
    slope = tl.where(t == 0, 0.0, inverse_root(t * growth))
    # root_c * t could underflow. The order also decides whether a tile fits in the registers.
    excess = 2 * t * (root_c * (growth * slope + root_c))
    return log1p(excess) * inverse_root_c, slope


@triton.jit
def distance_slope_in_c(t: Tile, d: Tile, slope: Tile, c: Tile) -> Tile:
    u = c * t
    series = -315 / 1408 + u * (693 / 3328 - u * (1001 / 5120))
    series = -1 / 3 + u * (3 / 10 + u * (-15 / 56 + u * (35 / 144 + u * series)))
    is_small = u < 1 / 8 if t.dtype == tl.float32 else u < 1 / 64
    return tl.where(is_small, t * tl.sqrt(t) * series, (t * slope - 0.5 * d) / c)


@triton.jit
def unit_distance(c: Tile) -> Group:
    """d, dd/dt and dd/dc at t = 1."""
    one = tl.full(c.shape, 1, tl.float64)
    root = tl.sqrt(c + 2.0**-600)
    d, slope = distance(one, c, root, 1 / root)
    return d, slope, distance_slope_in_c(one, d, slope, c)


@triton.jit
def exact_pair(gap: Tile, xx: Tile, yy: Tile, c: Tile, floor: Tile) -> Group:
    """As ExactPair: the distance, and its derivatives along (x - y) / gap, x and y, and in c."""
    of_x, of_y = margin_of(c, xx, floor), margin_of(c, yy, floor)
    a_x, a_y, stretch = of_x[1] / of_x[0], of_y[1] / of_y[0], inverse_root(of_x[0] * of_y[0])
    r = gap * stretch
    d, slope, slope_in_c = unit_distance(c * r * r)
    of_c = r * r * r * slope_in_c + slope * r * (a_x * xx + a_y * yy)
    radial = 2 * slope * r * c
    return r * d, 2 * slope * stretch, radial * a_x, radial * a_y, of_c


@triton.jit
def penalty(value: Tile, target: Tile, L2: tl.constexpr) -> Group:
    """A pair's loss and its derivative. A negative target leaves the pair out."""
    residual = value - target
    if L2:
        loss, weight = residual * residual, 2 * residual
    else:
        loss = tl.abs(residual)
        weight = tl.where(residual > 0, 1.0, tl.where(residual < 0, -1.0, residual))
    return tl.where(target < 0, 0.0, loss), tl.where(target < 0, 0.0, weight)


@triton.jit
def _radial(
    scale: Tile, slope: Tile, use_series: Tile, series: Tile, length: Tile, c: Tile
) -> Group:
    """A scale, the slope of scale |v|, and the scale's derivatives in |v|² and in c."""
    bend = 0.5 * (slope - scale)
    d_norm2 = tl.where(use_series, c * series, bend / (length * length))
    return scale, slope, d_norm2, tl.where(use_series, length * length * series, bend / c)


@triton.jit
def exp_scale(length: Tile, c: Tile, clip: Tile) -> Group:
    z = tl.sqrt(c) * length
    zz, left = z * z, tl.exp(-2 * z)
    series = -1 / 3 + zz * (4 / 15 + zz * (-17 / 105 + zz * (248 / 2835)))
    ratio = 1 + zz * (-1 / 3 + zz * (2 / 15 + zz * (-17 / 315 + zz * (62 / 2835))))
    ratio = tl.where(zz < 2.0**-10, ratio, (1 - left) / ((1 + left) * z))
    clipped = ratio * z > clip
    slope = tl.where(clipped, 0.0, 4 * left / ((1 + left) * (1 + left)))
    return _radial(
        tl.where(clipped, clip / z, ratio), slope, (zz < 2.0**-10) & ~clipped, series, length, c
    )


@triton.jit
def log_scale(length: Tile, norm2: Tile, c: Tile, floor: Tile) -> Group:
    margin, margin_slope, _ = margin_of(c, norm2, floor)
    z = tl.sqrt(c) * length
    zz, a, root = z * z, 1 / margin, tl.where(margin_slope == 0, z, 1.0)
    scale = tl.where(z < 2.0**-30, 1.0, log1p(2 * z * (root + z) * a) / (2 * z))
    slope = 1 / tl.where(margin_slope == 0, z + 0 * a, margin)
    series = 1 / 3 + zz * (2 / 5 + zz * (3 / 7 + zz * (4 / 9 + zz * (5 / 11))))
    return _radial(scale, slope, zz < 2.0**-10, series, length, c)


@triton.jit
def cap_scale(length: Tile, c: Tile, limit: Tile) -> Group:
    z = tl.sqrt(c) * length
    within = z <= limit
    return _radial(
        tl.where(within, 1.0, limit / z), within.to(z.dtype), within, tl.zeros_like(z), length, c
    )
