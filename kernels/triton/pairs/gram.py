"""A tile's t from tensor cores, and which of them are accurate.

A float32 is the sum of two float16 halves, in a unit of its row's own. Three products of halves
then give 22 bits at twice the rate of TF32, and the same columns serve the gradient, transposed.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from hyperbolic.kernels.triton.formulas import LEAST_T
from hyperbolic.kernels.triton.pairs.places import (
    A_NORM2,
    BLOCK,
    UNIT,
    A,
    Job,
    Points,
    Problem,
    Segment,
    padded_width,
    stat,
)
from hyperbolic.kernels.triton.space import INF
from hyperbolic.kernels.triton.types import Tile


class Halves(NamedTuple):
    high: Tile
    low: Tile


class Panel(NamedTuple):
    """The rows or the columns of a tile."""

    first: Tile
    index: Tile
    halves: Halves  # of the first chunk
    a: Tile
    a_norm2: Tile  # NaN past the end of the segment
    unit: Tile
    a_floor: Tile  # read only where p is not x


@triton.jit
def unit_of(largest: Tile) -> tuple[Tile, Tile]:
    """A power of two that brings `largest` between 2⁸ and 2⁹, and its inverse."""
    exponent = tl.maximum(largest.to(tl.int32, bitcast=True) & 0x7F800000, 9 << 23) - (8 << 23)
    inverse = (254 << 23) - exponent
    return exponent.to(tl.float32, bitcast=True), inverse.to(tl.float32, bitcast=True)


@triton.jit
def split_in_halves(values: Tile) -> Halves:
    high = values.to(tl.float16)
    return Halves(high, (values - high.to(tl.float32)).to(tl.float16))


@triton.jit
def product(left: Halves, right: Halves) -> Tile:
    """Tensor cores truncate as they add, so the small terms come first and each sum is short."""
    return tl.dot(left.high, right.high, tl.dot(left.high, right.low, tl.dot(left.low, right.high)))


@triton.jit
def load_halves(
    points: Points, segment: Segment, first: Tile, at: Tile, COUNT: tl.constexpr, PLAN: tl.constexpr
) -> Halves:
    padded, lane = padded_width(points, PLAN), tl.arange(0, COUNT)[:, None]
    corner = points.halves + (segment.position + first) * (2 * padded) + at
    high = corner + (lane * (2 * padded) + tl.arange(0, PLAN.chunk)[None, :])
    is_point = lane < segment.count - first
    return Halves(tl.load(high, is_point, 0.0), tl.load(high + padded, is_point, 0.0))


@triton.jit
def load_panel(
    points: Points, segment: Segment, first: Tile, AXIS: tl.constexpr, PLAN: tl.constexpr
) -> Panel:
    COUNT: tl.constexpr = PLAN.columns if AXIS == 1 else BLOCK
    index = first + tl.arange(0, COUNT)
    a_norm2 = tl.where(index < segment.count, stat(segment, index, A_NORM2, PLAN), float("nan"))
    return Panel(
        first=first,
        index=tl.expand_dims(index, 1 - AXIS),
        halves=load_halves(points, segment, first, 0, COUNT, PLAN),
        a=tl.expand_dims(stat(segment, index, A, PLAN), 1 - AXIS),
        a_norm2=tl.expand_dims(a_norm2, 1 - AXIS),
        unit=tl.expand_dims(stat(segment, index, UNIT, PLAN), 1 - AXIS),
        a_floor=tl.expand_dims(stat(segment, index, PLAN.stats - 1, PLAN), 1 - AXIS),
    )


@triton.jit
def _dots(rows: Halves, columns: Halves) -> Tile:
    return product(rows, Halves(tl.trans(columns.high), tl.trans(columns.low)))


@triton.jit
def gram_tile(
    problem: Problem,
    job: Job,
    rows: Panel,
    columns: Panel,
    MAY_BE_DIAGONAL: tl.constexpr,
    PLAN: tl.constexpr,
) -> tuple[Tile, Tile]:
    """t, and a slack that is at least LEAST_T for a fast pair, less for a close one, else NaN.

    Two kernels must agree on every slack, so no sum is left for a compiler to fuse.
    """
    if PLAN.is_wide:
        dots = tl.full((BLOCK, PLAN.columns), 0.0, tl.float32)
        for at in tl.range(0, padded_width(problem.x, PLAN), PLAN.chunk, num_stages=3):
            dots += _dots(
                load_halves(problem.x, job.rows, rows.first, at, BLOCK, PLAN),
                load_halves(problem.y, job.columns, columns.first, at, PLAN.columns, PLAN),
            )
    else:
        dots = _dots(rows.halves, columns.halves)
    norms = tl.fma(rows.a_norm2, columns.a, rows.a * columns.a_norm2)
    t = tl.fma(-2 * rows.a * rows.unit * (columns.a * columns.unit), dots, norms)
    slack = tl.fma(norms, -PLAN.closeness, t)
    if PLAN.geometry.STRETCHES:
        slack = tl.fma(-rows.a_floor, columns.a, tl.fma(-rows.a, columns.a_floor, slack))
    if MAY_BE_DIAGONAL:  # A point is at 0 from itself, however its sum was rounded.
        is_self = (rows.index == columns.index) & (rows.a > 0)
        t, slack = tl.where(is_self, 0.0, t), tl.where(is_self, LEAST_T, slack)
    if PLAN.has_doubts:
        fast_t = tl.where(slack >= LEAST_T, t, INF)
        slack = tl.where(
            PLAN.reduction.doubts(problem.reduction, job, rows.index, fast_t), 0.0, slack
        )
    return t, slack
