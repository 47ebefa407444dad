"""The pass over points that comes before the pairs. It does all float64 work of a fast pair.

It subtracts a centre, which leaves gaps as they are and keeps a cluster on the tensor cores, and
splits what is left into float16 halves.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from hyperbolic.kernels.triton.formulas import add_compensated
from hyperbolic.kernels.triton.pairs.gram import split_in_halves, unit_of
from hyperbolic.kernels.triton.pairs.places import (
    A_NORM2,
    FEW,
    UNIT,
    A,
    Points,
    Segment,
    has_stats,
    locate,
    padded_width,
    segment_at,
    stat_at,
)
from hyperbolic.kernels.triton.space import SealedSpace, Space, unseal, unseal_space
from hyperbolic.kernels.triton.tiles import widen
from hyperbolic.kernels.triton.types import Group, Pointer, Sealed, Tile


class _Rows(NamedTuple):
    """FEW points, with what their geometry makes of them."""

    starts: Pointer
    width: Tile
    norm2: Tile
    scales: Group
    is_fast: Tile


@triton.jit
def _chunk(starts: Pointer, width: Tile, mask: Tile, at: Tile, PLAN: tl.constexpr) -> Tile:
    column = at + tl.arange(0, PLAN.chunk)[None, :]
    values = tl.load(starts + column, mask & (column < width), 0.0)
    return values if values.dtype == tl.float64 else values.to(tl.float32)


@triton.jit
def _measure(
    points: Points, segment: Segment, index: Tile, space: Space, PLAN: tl.constexpr
) -> _Rows:
    row, is_stray = PLAN.layout.rows_of(points.layout, segment, index)
    starts, is_point = points.rows + row * points.width, index < segment.count
    norm2, excess = tl.zeros((FEW, 1), tl.float64), tl.zeros((FEW, 1), tl.float64)
    for at in range(0, padded_width(points, PLAN), PLAN.chunk):
        x = widen(_chunk(starts, points.width, is_point, at, PLAN))
        # The margin is what the norm leaves of 1, so its error must not grow with the width.
        norm2, excess = add_compensated(norm2, excess, tl.sum(x * x, 1, keep_dims=True))
    norm2 = tl.where(is_stray, float("nan"), norm2)
    scales = PLAN.geometry.before(space, norm2)
    return _Rows(starts, tl.cast(points.width, tl.int32), norm2, scales, is_point & scales.is_fast)


@triton.jit
def _centred(own: _Rows, sample: _Rows, at: Tile, PLAN: tl.constexpr) -> Tile:
    """0 for a point that is not fast, whose weights of 0 must not meet a NaN."""
    p = PLAN.geometry.point(_chunk(own.starts, own.width, own.is_fast, at, PLAN), own.scales)
    others = _chunk(sample.starts, sample.width, sample.is_fast, at, PLAN)
    others = tl.where(sample.is_fast, PLAN.geometry.point(others, sample.scales), 0.0)
    share = 1 / tl.maximum(tl.sum(sample.is_fast.to(tl.float32)), 1.0)
    # All programs must find the same centre. In float64 the order of the sum does not show.
    centre = (tl.sum(widen(others), 0, keep_dims=True) * share).to(tl.float32)
    return tl.where(own.is_fast, p - centre, 0.0).to(tl.float32)


@triton.jit
def _prepare(
    points: Points, run: Tile, x: Points, space: Space, target: Group, PLAN: tl.constexpr
) -> None:
    segment, first = locate(points, run, FEW, PLAN)
    index = first + tl.arange(0, FEW)[:, None]
    position, is_point = segment.position + index, index < segment.count
    own = _measure(points, segment, index, space, PLAN)
    tl.store(points.norm2 + position, own.norm2, is_point)
    PLAN.target.prepare(target, segment, first, PLAN)
    if points.halves is not None:
        # Both sides share the centre of a sample of x. Neighbours in a tree's order lie close
        # together, so the sample is spread over the segment.
        anchor = segment_at(x, segment.index, PLAN)
        spread = tl.arange(0, FEW)[:, None] * tl.maximum(anchor.count // FEW, 1)
        sample, padded = _measure(x, anchor, spread, space, PLAN), padded_width(points, PLAN)
        largest = tl.zeros((FEW, 1), tl.float32)
        for at in range(0, padded, PLAN.chunk):
            size = tl.abs(_centred(own, sample, at, PLAN))
            largest = tl.maximum(largest, tl.max(size, 1, keep_dims=True))
        unit, per_unit = unit_of(largest)
        centred_norm2 = tl.zeros((FEW, 1), tl.float64)
        for at in range(0, padded, PLAN.chunk):
            halves = split_in_halves(_centred(own, sample, at, PLAN) * per_unit)
            to = points.halves + position * (2 * padded) + at + tl.arange(0, PLAN.chunk)[None, :]
            tl.store(to, halves.high, is_point)
            tl.store(to + padded, halves.low, is_point)
            kept = widen(halves.high.to(tl.float32) + halves.low.to(tl.float32))
            centred_norm2 += tl.sum(kept * kept, 1, keep_dims=True)
        # The three terms of t cancel, so all of them must have the same rounding of a.
        a = tl.where(own.is_fast, own.scales.a, 0.0).to(tl.float32)
        mask = has_stats(segment, index)
        tl.store(stat_at(segment, index, A, PLAN), a, mask)
        tl.store(stat_at(segment, index, A_NORM2, PLAN), centred_norm2 * unit * unit * a, mask)
        tl.store(stat_at(segment, index, UNIT, PLAN), unit, mask)
        if PLAN.geometry.STRETCHES:
            a_floor = tl.where(own.is_fast, own.scales.a * own.scales.floor, 0.0)
            tl.store(stat_at(segment, index, PLAN.stats - 1, PLAN), a_floor, mask)


@triton.jit
def prepare_kernel(
    x: Points, y: Points, x_runs: Sealed, space: SealedSpace, target: Group, PLAN: tl.constexpr
) -> None:
    run = tl.program_id(0) - unseal(x_runs).to(tl.int32)
    if PLAN.is_symmetric or run < 0:
        _prepare(x, tl.program_id(0), x, unseal_space(space), target, PLAN)
    else:
        _prepare(y, run, x, unseal_space(space), target, PLAN)
