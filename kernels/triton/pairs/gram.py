"""Computes t for a tile of pairs on tensor cores, and says for which pairs it is accurate.

With the points centred, t = (|p_i|² + |p_j|² - 2 p_i · p_j) a_i a_j, and the dot products are a
matrix product (a Gram matrix). The sum cancels if the two points are close, beside their norms.

Tensor cores are fastest in float16. So each point is divided by its unit, a power of two that
brings it into float16's range, and stored as the sum of two float16 halves, high and low. Three
products of halves then give 22 bits, at twice the rate of TF32.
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
    halves: Halves  # those of the first chunk
    a: Tile
    a_norm2: Tile  # It is NaN past the end of the segment.
    unit: Tile
    a_least_gap2: Tile  # It has a meaning only with `PLAN.has_least_gap`.


@triton.jit
def unit_of(largest: Tile) -> tuple[Tile, Tile]:
    """Return a power of two that brings `largest` between 2⁸ and 2⁹, and its inverse."""
    exponent = tl.maximum(largest.to(tl.int32, bitcast=True) & 0x7F800000, 9 << 23) - (8 << 23)
    inverse = (254 << 23) - exponent
    return exponent.to(tl.float32, bitcast=True), inverse.to(tl.float32, bitcast=True)


@triton.jit
def split_in_halves(values: Tile) -> Halves:
    high = values.to(tl.float16)
    return Halves(high, (values - high.to(tl.float32)).to(tl.float16))


@triton.jit
def product(left: Halves, right: Halves) -> Tile:
    """Multiply two matrices. Tensor cores truncate as they add, so the small terms come first."""
    return tl.dot(left.high, right.high, tl.dot(left.high, right.low, tl.dot(left.low, right.high)))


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
def load_panel(
    points: Points, segment: Segment, first: Tile, AXIS: tl.constexpr, PLAN: tl.constexpr
) -> Panel:
    """Load a tile's rows if AXIS is 0, or its columns if it is 1."""
    COUNT: tl.constexpr = PLAN.columns if AXIS == 1 else BLOCK
    index = first + tl.arange(0, COUNT)
    is_point = index < segment.count
    a_norm2 = tl.where(is_point, attribute(segment, index, A_NORM2, PLAN), float("nan"))
    return Panel(
        first=first,
        index=tl.expand_dims(index, 1 - AXIS),
        halves=load_halves(points, segment, first, 0, COUNT, PLAN),
        a=tl.expand_dims(attribute(segment, index, A, PLAN), 1 - AXIS),
        a_norm2=tl.expand_dims(a_norm2, 1 - AXIS),
        unit=tl.expand_dims(attribute(segment, index, UNIT, PLAN), 1 - AXIS),
        a_least_gap2=tl.expand_dims(attribute(segment, index, PLAN.attributes - 1, PLAN), 1 - AXIS),
    )


@triton.jit
def _dots(rows: Halves, columns: Halves) -> Tile:
    return product(rows, Halves(tl.trans(columns.high), tl.trans(columns.low)))


@triton.jit
def gram_tile(
    problem: structs.Problem, work: structs.Work, rows: Panel, columns: Panel,
    MAY_BE_DIAGONAL: tl.constexpr, PLAN: tl.constexpr,
) -> tuple[Tile, Tile]:  # fmt: skip
    """Return each pair's t, and its slack: by how much t exceeds the threshold for close pairs.

    The slack is at least LEAST_T for a fast pair, less for a close one, and NaN where there is no
    pair. A point that is not fast has a = 0, so all of its pairs come out close. Both passes must
    get the same slack, so every sum is an explicit `tl.fma`, which leaves the compiler no choice.
    """
    if PLAN.is_wide:
        dots = tl.full((BLOCK, PLAN.columns), 0.0, tl.float32)
        padded = padded_width(problem.x, PLAN)
        for offset in tl.range(0, padded, PLAN.chunk, num_stages=PLAN.stages):
            dots += _dots(
                load_halves(problem.x, work.rows, rows.first, offset, BLOCK, PLAN),
                load_halves(problem.y, work.columns, columns.first, offset, PLAN.columns, PLAN),
            )
    else:
        dots = _dots(rows.halves, columns.halves)
    norms = tl.fma(rows.a_norm2, columns.a, rows.a * columns.a_norm2)
    t = tl.fma(-2 * rows.a * rows.unit * (columns.a * columns.unit), dots, norms)
    slack = tl.fma(norms, -PLAN.closeness, t)
    if PLAN.has_least_gap:
        slack = tl.fma(-rows.a, columns.a_least_gap2, slack)
        slack = tl.fma(-rows.a_least_gap2, columns.a, slack)
    if MAY_BE_DIAGONAL:  # A point is at distance 0 from itself, however its sum was rounded.
        is_self = (rows.index == columns.index) & (rows.a > 0)
        t, slack = tl.where(is_self, 0.0, t), tl.where(is_self, LEAST_T, slack)
    if PLAN.reduction.HAS_BORDERLINE:
        fast_t = tl.where(slack >= LEAST_T, t, INF)
        is_borderline = PLAN.reduction.is_borderline(problem.reduction, work, rows.index, fast_t)
        slack = tl.where(is_borderline, 0.0, slack)
    return t, slack
