"""The logits of a tile of pairs, and the gradient that they give to the program's own points.

These functions serve a program whether its own points are queries or keys.

The distance magnifies the error of a close pair's t. In float32 such a pair gets an infinite size,
which sends its row to float64, even if its points are equal. In float64, for either score, a tile
with a very close pair goes through the coordinates one by one. With e = x - y,

    drop = h_x - h_y = e · (x + y) / (g_x + g_y),    4 t = |e|² - c drop²,
    dt/dx = (e - c drop x / g_x) / 2.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from hyperbolic.kernels.triton.attention import panels, structs
from hyperbolic.kernels.triton.attention.panels import Panel, attribute, coordinates
from hyperbolic.kernels.triton.attention.structs import HEIGHT, Head, Mask, row_sums, zeros
from hyperbolic.kernels.triton.formulas import LEAST_T, Distance, fast_distance, unit_distance
from hyperbolic.kernels.triton.scalars import INF, decode
from hyperbolic.kernels.triton.tiles import any_of
from hyperbolic.kernels.triton.types import Tile


class Sight(NamedTuple):
    is_seen: Tile
    bias: Tile


class Pairs(NamedTuple):
    logit: Tile  # It is -inf for a hidden pair.
    score: Distance  # The Lorentzian score has the same derivatives.
    size: Tile  # The score's rounding error is a few ulps of this.
    drop: Tile  # h_q - h_k
    is_close: Tile  # This and the next have a meaning only in float64.
    has_close: Tile


class Pull(NamedTuple):
    """The gradient of an own point x is (along x / g_x - toward) / 2."""

    along: Tile
    toward: Tile


@triton.jit
def sight_of(mask: Mask, head: Head, row: Tile, keys: Tile, key: Tile, PLAN: tl.constexpr) -> Sight:
    """Apply the masks to the pairs of `row` and `key`. A row may see at most its first `keys`."""
    is_seen, bias = key < keys, tl.full((), -0.0, head.c.dtype)  # Adding -0 takes no instruction.
    if mask.entries is not None:
        of_row = mask.entries + head.mask_offset + row * decode(mask.row_stride)
        at = of_row + (key if PLAN.has_dense_mask else key * decode(mask.key_stride))
        entry = panels.converted(tl.load(at, is_seen, 0), PLAN)
        if mask.entries.dtype.element_ty == tl.uint8:
            is_seen = entry != 0
        else:
            hides = entry == -INF if PLAN.is_exact else entry < structs.HIDING_BIAS
            is_seen, bias = is_seen & ~hides, entry
    return Sight(is_seen, bias)


@triton.jit
def exp(x: Tile) -> Tile:
    """Logits stay in natural units until here, where their largest has been subtracted."""
    return tl.exp(x) if x.dtype == tl.float64 else tl.exp2(x * 1.4426950408889634)


@triton.jit
def _is_very_close(twice_t: Tile, size: Tile, scale: Tile, PLAN: tl.constexpr) -> Tile:
    """Return whether even float64 must measure a pair from its differences."""
    steep = scale * size / structs.STEEP_LOGIT  # The distance's slope is about 1 / sqrt(t).
    if PLAN.is_distance:
        is_steep = (2 * steep * steep > twice_t) | PLAN.gives_float64
    else:
        is_steep = 4 * steep > 1
    return twice_t < size * tl.where(is_steep, structs.CLOSE_IF_STEEP, structs.CLOSE_IN_FLOAT64)


@triton.jit
def _from_differences(x: Panel, k: Panel, c: Tile, PLAN: tl.constexpr) -> tuple[Tile, Tile]:
    """Return each pair's 2 t and its drop."""
    gap2, norm2_gap = zeros(PLAN.others, PLAN), zeros(PLAN.others, PLAN)
    for column in range(x.view.width):
        of_x, of_k = (
            coordinates(x.view, x.at, column, PLAN),
            coordinates(k.view, k.at, column, PLAN),
        )
        gap2 += (of_x - of_k) * (of_x - of_k)
        norm2_gap += (of_x - of_k) * (of_x + of_k)
    drop = norm2_gap / (attribute(x, HEIGHT) + attribute(k, HEIGHT))
    return 0.5 * (gap2 - c * drop * drop), drop


@triton.jit
def _exact_distance(t: Tile, c: Tile) -> Distance:
    root, unit = tl.sqrt(t), unit_distance(c * t)
    slope = tl.where(t > 0, unit.slope / root, 0.0)
    return Distance(root * unit.d, slope, t * (root * unit.slope_in_c))


@triton.jit
def measure(
    x: Panel, k: Panel, dots: Tile, sight: Sight, head: Head, RISE: tl.constexpr, PLAN: tl.constexpr
) -> Pairs:
    """RISE names the attribute to read. It may be the one that is NaN for a point out of range."""
    query_rise, key_rise = attribute(x, RISE), attribute(k, RISE)
    size, drop = query_rise + attribute(x, HEIGHT) * key_rise, query_rise - key_rise
    twice_t, is_close, has_close = size - dots, sight.is_seen, tl.full((), 0, tl.int1)
    if PLAN.is_exact:
        is_close &= _is_very_close(twice_t, size, head.scale, PLAN)
        has_close = any_of(is_close)
        if has_close:
            measured, measured_drop = _from_differences(x, k, head.c, PLAN)
            twice_t = tl.where(is_close, measured, twice_t)
            drop = tl.where(is_close, measured_drop, drop)
        twice_t = tl.where(twice_t < 0, 0.0, twice_t)

    if not PLAN.is_distance:
        four, zero = tl.full((), 4.0, size.dtype), tl.full((), 0.0, size.dtype)
        score, size = Distance(2 * twice_t, four, zero), 2 * size
    elif PLAN.is_exact:
        score = _exact_distance(0.5 * twice_t, head.c)
    else:
        is_close = twice_t < structs.CLOSE_IN_FLOAT32 * size + LEAST_T
        score = fast_distance(tl.where(is_close, 0.0, 0.5 * twice_t), head.curvature)
        # The second term stands for the hardware's logarithm and root.
        size = tl.where(is_close, INF, 0.5 * size * score.slope + 4 * score.d)
    logit = tl.where(sight.is_seen, sight.bias - head.scale * score.d, -INF)
    return Pairs(logit, score, size, drop, is_close, has_close)


@triton.jit
def add_pull(
    pull: Pull, grad_logit: Tile, pairs: Pairs, own: Panel, others: Panel, head: Head, offset: Tile,
    OWNS_KEYS: tl.constexpr, PLAN: tl.constexpr,
) -> Pull:  # fmt: skip
    """Add a tile's part of the own points' gradient, for the chunk at `offset`."""
    grad_t = grad_logit * (-head.scale * pairs.score.slope)
    reach, toward = attribute(others, HEIGHT), pull.toward
    of_far = grad_t
    if PLAN.is_exact:
        reach = tl.where(pairs.is_close, (head.c if OWNS_KEYS else -head.c) * pairs.drop, reach)
        of_far = tl.where(pairs.is_close, 0.0, grad_t)
        if pairs.has_close:
            of_close = tl.where(pairs.is_close, grad_t, 0.0)
            for column in range(offset, tl.minimum(offset + PLAN.chunk, own.view.width)):
                x = coordinates(own.view, own.at, column, PLAN)
                y = coordinates(others.view, others.at, column, PLAN)
                is_here = offset + tl.arange(0, PLAN.chunk)[None, :] == column
                toward += tl.where(is_here, row_sums(of_close * (y - x)), 0.0)
    along = pull.along + row_sums(grad_t * reach)
    return Pull(along, toward + panels.weighted_sum(of_far, others, PLAN))
