"""Computes t for a tile of pairs on tensor cores, and says for which pairs it is accurate.

With the points centred, t = (|p_i|² + |p_j|² - 2 p_i · p_j) a_i a_j, and the dot products are a
matrix product (a Gram matrix). The sum cancels if the two points are close, beside their norms.

Tensor cores are fastest in float16. So each point is divided by its unit, a power of two that
brings it into float16's range, and stored as the sum of two float16 halves, high and low. Three
products of halves then give 22 bits, at twice the rate of TF32.

Most of the error is then the tensor cores' own, since they truncate as they add. Narrow points
avoid it. Their unit brings the norm below 2¹², and their high halves are whole numbers, so that the
sum of the large products is exact in float32's 24 bits. The price is a fourth product, that of the
low halves. Wide points would keep too few bits of each coordinate that way.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from hyperbolic.kernels.triton.formulas import LEAST_T
from hyperbolic.kernels.triton.pairs import structs
from hyperbolic.kernels.triton.pairs.indexing import attribute, padded_width
from hyperbolic.kernels.triton.pairs.structs import A_NORM2, BLOCK, UNIT, A, Points, Segment
from hyperbolic.kernels.triton.scalars import INF
from hyperbolic.kernels.triton.types import Tile


class Halves(NamedTuple):
    high: Tile
    low: Tile


class Panel(NamedTuple):
    """The points of a tile's rows or columns, with their attributes, shaped to broadcast."""

    first: Tile
    index: Tile
    halves: Halves  # Wide points have none here.
    a: Tile
    a_norm2: Tile  # It is NaN past the end of the segment.
    unit: Tile
    a_least_gap2: Tile  # It has a meaning only with `PLAN.has_least_gap`.


@triton.jit
def unit_of(size: Tile, BITS: tl.constexpr = 9) -> tuple[Tile, Tile]:
    """Return the least power of two that brings `size` below 2^BITS, and its inverse."""
    exponent = tl.maximum(size.to(tl.int32, bitcast=True) & 0x7F800000, BITS << 23)
    exponent -= (BITS - 1) << 23
    inverse = (254 << 23) - exponent
    return exponent.to(tl.float32, bitcast=True), inverse.to(tl.float32, bitcast=True)


@triton.jit
def split_in_halves(values: Tile, IS_HIGH_WHOLE: tl.constexpr = False) -> Halves:
    high = (tl.floor(values + 0.5) if IS_HIGH_WHOLE else values).to(tl.float16)
    return Halves(high, (values - high.to(tl.float32)).to(tl.float16))


@triton.jit
def product(left: Halves, right: Halves, WITH_LOWS: tl.constexpr = False) -> Tile:
    """Multiply two matrices. Tensor cores truncate as they add, so the small terms come first."""
    if WITH_LOWS:
        small = tl.dot(left.high, right.low, tl.dot(left.low, right.low))
        small = tl.dot(left.low, right.high, small)
    else:
        small = tl.dot(left.high, right.low, tl.dot(left.low, right.high))
    return tl.dot(left.high, right.high, small)


@triton.jit
def split_weights(weights: Tile) -> tuple[Tile, Halves]:
    """Return a unit for each row of a tile of weights, and their halves."""
    unit, per_unit = unit_of(tl.max(tl.abs(weights), 1, keep_dims=True))
    return unit, split_in_halves(weights * per_unit)


@triton.jit
def load_halves(
    points: Points, segment: Segment, first: Tile, offset: Tile,
    COUNT: tl.constexpr, PLAN: tl.constexpr,
) -> Halves:  # fmt: skip
    """Load the chunk at coordinate `offset` of COUNT points, from the point `first` on."""
    padded, lane = padded_width(points, PLAN), tl.arange(0, COUNT)[:, None]
    corner = points.halves + (segment.position + first) * (2 * padded) + offset
    high = corner + (lane * (2 * padded) + tl.arange(0, PLAN.chunk)[None, :])
    is_point = lane < segment.count - first
    return Halves(tl.load(high, is_point, 0.0), tl.load(high + padded, is_point, 0.0))


@triton.jit
def least_gap2_of(segment: Segment, index: Tile, PLAN: tl.constexpr) -> Tile:
    """Return a times the least squared gap. It has a meaning only with `PLAN.has_least_gap`."""
    return attribute(segment, index, PLAN.attributes + PLAN.least_gap, PLAN)


@triton.jit
def load_panel(
    points: Points, segment: Segment, first: Tile,
    COUNT: tl.constexpr, AXIS: tl.constexpr, PLAN: tl.constexpr,
) -> Panel:  # fmt: skip
    """Load a tile's COUNT rows if AXIS is 0, or its columns if it is 1."""
    if PLAN.is_wide:
        halves = Halves(tl.zeros((), tl.float16), tl.zeros((), tl.float16))
    else:
        halves = load_halves(points, segment, first, 0, COUNT, PLAN)
    index = first + tl.arange(0, COUNT)
    is_point = index < segment.count
    a_norm2 = tl.where(is_point, attribute(segment, index, A_NORM2, PLAN), float("nan"))
    return Panel(
        first=first,
        index=tl.expand_dims(index, 1 - AXIS),
        halves=halves,
        a=tl.expand_dims(attribute(segment, index, A, PLAN), 1 - AXIS),
        a_norm2=tl.expand_dims(a_norm2, 1 - AXIS),
        unit=tl.expand_dims(attribute(segment, index, UNIT, PLAN), 1 - AXIS),
        a_least_gap2=tl.expand_dims(least_gap2_of(segment, index, PLAN), 1 - AXIS),
    )


@triton.jit
def _dots(rows: Halves, columns: Halves, WITH_LOWS: tl.constexpr) -> Tile:
    return product(rows, Halves(tl.trans(columns.high), tl.trans(columns.low)), WITH_LOWS)


@triton.jit
def wide_dots(
    x: Points, rows: Segment, first_row: Tile, y: Points, columns: Segment, first_column: Tile,
    ROWS: tl.constexpr, COLUMNS: tl.constexpr, STAGES: tl.constexpr, PLAN: tl.constexpr,
) -> Tile:  # fmt: skip
    """Return the dot products of wide points. The chunks' sums are added outside tensor cores."""
    dots = tl.full((ROWS, COLUMNS), 0.0, tl.float32)
    for offset in tl.range(0, padded_width(x, PLAN), PLAN.chunk, num_stages=STAGES):
        dots += _dots(
            load_halves(x, rows, first_row, offset, ROWS, PLAN),
            load_halves(y, columns, first_column, offset, COLUMNS, PLAN),
            False,
        )
    return dots


@triton.jit
def from_dots(dots: Tile, rows: Panel, columns: Panel, PLAN: tl.constexpr) -> tuple[Tile, Tile]:
    """Return each pair's t, and its slack: by how much t exceeds the threshold for close pairs.

    The slack is at least LEAST_T for a fast pair, less for a close one, and NaN where there is no
    pair. A point that is not fast has a = 0, so all of its pairs come out close. Both passes must
    get the same slack, so every sum is an explicit `tl.fma`, which leaves the compiler no choice.
    """
    norms = tl.fma(rows.a_norm2, columns.a, rows.a * columns.a_norm2)
    t = tl.fma(-2 * rows.a * rows.unit * (columns.a * columns.unit), dots, norms)
    slack = tl.fma(norms, -PLAN.closeness, t)
    if PLAN.has_least_gap:
        slack = tl.fma(-rows.a, columns.a_least_gap2, slack)
        slack = tl.fma(-rows.a_least_gap2, columns.a, slack)
    return t, slack


@triton.jit
def gram_tile(
    problem: structs.Problem, work: structs.Work, rows: Panel, columns: Panel,
    MAY_BE_DIAGONAL: tl.constexpr, PLAN: tl.constexpr,
) -> tuple[Tile, Tile]:  # fmt: skip
    """Return the t and the slack of a tile, as the fast pass and the close pass both see them."""
    if PLAN.is_wide:
        dots = wide_dots(
            problem.x, work.rows, rows.first, problem.y, work.columns, columns.first,
            BLOCK, PLAN.columns, PLAN.stages, PLAN,
        )  # fmt: skip
    else:
        dots = _dots(rows.halves, columns.halves, True)
    t, slack = from_dots(dots, rows, columns, PLAN)
    if MAY_BE_DIAGONAL:  # A point is at distance 0 from itself, however its sum was rounded.
        is_self = (rows.index == columns.index) & (rows.a > 0)
        t, slack = tl.where(is_self, 0.0, t), tl.where(is_self, LEAST_T, slack)
    if PLAN.reduction.HAS_BORDERLINE:
        fast_t = tl.where(slack >= LEAST_T, t, INF)
        is_borderline = PLAN.reduction.is_borderline(problem.reduction, work, rows.index, fast_t)
        slack = tl.where(is_borderline, 0.0, slack)
    return t, slack
