"""The pass over points that comes before the pairs. `__init__.py` defines the terms.

A program takes a small block of points, and does all the float64 work that a fast pair needs: each
point's squared norm and its scale a. It then subtracts a centre from p. That leaves the gaps as
they are, and keeps the pairs of a tight cluster from counting as close. What is left is stored as
float16 halves (`gram.py`), beside the point's attributes (`structs.py`).
"""

from typing import NamedTuple

import triton
import triton.language as tl

from hyperbolic.kernels.triton.formulas import add_compensated
from hyperbolic.kernels.triton.pairs import gram, indexing
from hyperbolic.kernels.triton.pairs.indexing import attribute_at, padded_width
from hyperbolic.kernels.triton.pairs.structs import (
    A_LOW,
    A_NORM2,
    SMALL_BLOCK,
    UNIT,
    A,
    Points,
    Segment,
)
from hyperbolic.kernels.triton.scalars import Space, SpaceArgument, decode, read_space
from hyperbolic.kernels.triton.tiles import widen
from hyperbolic.kernels.triton.types import Encoded, Pointer, Struct, Tile


class _Rows(NamedTuple):
    """A small block of points, with what their geometry makes of them."""

    starts: Pointer  # the address of each point
    width: Tile
    norm2: Tile
    scales: Struct  # the geometry's
    is_fast: Tile


@triton.jit
def _chunk(starts: Pointer, width: Tile, mask: Tile, offset: Tile, PLAN: tl.constexpr) -> Tile:
    column = offset + tl.arange(0, PLAN.chunk)[None, :]
    values = tl.load(starts + column, mask & (column < width), 0.0)
    return values if values.dtype == tl.float64 else values.to(tl.float32)


@triton.jit
def _measure(
    points: Points, segment: Segment, index: Tile, space: Space, PLAN: tl.constexpr
) -> _Rows:
    """Return these points of a segment. One whose index is out of range gets a NaN norm."""
    row, is_out_of_range = PLAN.layout.rows_of(points.layout, segment, index)
    starts, is_point = points.rows + row * points.width, index < segment.count
    norm2, error = tl.zeros((SMALL_BLOCK, 1), tl.float64), tl.zeros((SMALL_BLOCK, 1), tl.float64)
    for offset in range(0, padded_width(points, PLAN), PLAN.chunk):
        x = widen(_chunk(starts, points.width, is_point, offset, PLAN))
        # The margin 1 - c|x|² cancels, so the error of |x|² must not grow with the width.
        norm2, error = add_compensated(norm2, error, tl.sum(x * x, 1, keep_dims=True))
    norm2 = tl.where(is_out_of_range, float("nan"), norm2)
    scales = PLAN.geometry.scales_of(space, norm2)
    return _Rows(starts, tl.cast(points.width, tl.int32), norm2, scales, is_point & scales.is_fast)


@triton.jit
def _centred(rows: _Rows, sample: _Rows, offset: Tile, PLAN: tl.constexpr) -> Tile:
    """Return a chunk of p less the sample's mean.

    A point that is not fast gets 0, since its weights of 0 must not be multiplied by a NaN.
    """
    x = _chunk(rows.starts, rows.width, rows.is_fast, offset, PLAN)
    p = PLAN.geometry.point(x, rows.scales)
    others = _chunk(sample.starts, sample.width, sample.is_fast, offset, PLAN)
    others = tl.where(sample.is_fast, PLAN.geometry.point(others, sample.scales), 0.0)
    per_count = 1 / tl.maximum(tl.sum(sample.is_fast.to(tl.float32)), 1.0)
    # All programs must find the same centre. In float64 the order of the sum does not show.
    centre = (tl.sum(widen(others), 0, keep_dims=True) * per_count).to(tl.float32)
    return tl.where(rows.is_fast, p - centre, 0.0).to(tl.float32)


@triton.jit
def _unit(rows: _Rows, sample: _Rows, padded: Tile, PLAN: tl.constexpr) -> tuple[Tile, Tile]:
    """Return the unit of each point's halves, and its inverse. `gram.py` explains the two kinds."""
    if PLAN.is_wide:
        size = tl.zeros((SMALL_BLOCK, 1), tl.float32)
        for offset in range(0, padded, PLAN.chunk):
            coordinates = tl.abs(_centred(rows, sample, offset, PLAN))
            size = tl.maximum(size, tl.max(coordinates, 1, keep_dims=True))
    else:
        p = _centred(rows, sample, 0, PLAN)
        # A square may underflow, but the point's norm is then too small to matter to a fast pair.
        size = tl.maximum(tl.sqrt(tl.sum(p * p, 1, keep_dims=True)), 2.0**-58)
    return gram.unit_of(size, 9 if PLAN.is_wide else 12)


@triton.jit
def _store_least_gaps(rows: _Rows, segment: Segment, index: Tile, PLAN: tl.constexpr) -> None:
    a, mask = rows.scales.a, indexing.has_attributes(segment, index)
    values = a - a.to(tl.float32), a * rows.scales.least_gap2, a * rows.scales.least_gap2_for_c
    for n in tl.static_range(3):
        to = attribute_at(segment, index, PLAN.attributes + A_LOW + n, PLAN)
        tl.store(to, tl.where(rows.is_fast, values[n], 0.0), mask)


@triton.jit
def _prepare(
    points: Points, block: Tile, x: Points, given_space: SpaceArgument, target_source: Struct,
    PLAN: tl.constexpr,
) -> None:  # fmt: skip
    segment, first = indexing.locate(points, block, SMALL_BLOCK, PLAN)
    index = first + tl.arange(0, SMALL_BLOCK)[:, None]
    space = read_space(given_space, segment.index)
    position, is_point = segment.position + index, index < segment.count
    rows = _measure(points, segment, index, space, PLAN)
    tl.store(points.norm2 + position, rows.norm2, is_point)
    PLAN.target.prepare(target_source, segment, first, PLAN)
    if points.halves is not None:
        # Both sides take the mean of a sample of x for the centre. A tree's neighbours lie close
        # together, so the sample is spread over the segment.
        x_segment = indexing.segment_at(x, segment.index, PLAN)
        spread = tl.arange(0, SMALL_BLOCK)[:, None] * tl.maximum(x_segment.count // SMALL_BLOCK, 1)
        sample, padded = _measure(x, x_segment, spread, space, PLAN), padded_width(points, PLAN)
        unit, per_unit = _unit(rows, sample, padded, PLAN)
        centred_norm2 = tl.zeros((SMALL_BLOCK, 1), tl.float64)
        for offset in range(0, padded, PLAN.chunk):
            scaled = _centred(rows, sample, offset, PLAN) * per_unit
            halves = gram.split_in_halves(scaled, not PLAN.is_wide)
            to = points.halves + position * (2 * padded) + offset
            to += tl.arange(0, PLAN.chunk)[None, :]
            tl.store(to, halves.high, is_point)
            tl.store(to + padded, halves.low, is_point)
            stored = widen(halves.high.to(tl.float32) + halves.low.to(tl.float32))
            centred_norm2 += tl.sum(stored * stored, 1, keep_dims=True)
        # The three terms of t cancel, so all of them must have the same rounding of a.
        a = tl.where(rows.is_fast, rows.scales.a, 0.0).to(tl.float32)
        mask = indexing.has_attributes(segment, index)
        tl.store(attribute_at(segment, index, A, PLAN), a, mask)
        tl.store(attribute_at(segment, index, A_NORM2, PLAN), centred_norm2 * unit * unit * a, mask)
        tl.store(attribute_at(segment, index, UNIT, PLAN), unit, mask)
        if PLAN.has_least_gap:
            _store_least_gaps(rows, segment, index, PLAN)


@triton.jit
def prepare_kernel(
    x: Points, y: Points, x_blocks: Encoded, space: SpaceArgument, target_source: Struct,
    PLAN: tl.constexpr,
) -> None:  # fmt: skip
    """The first `x_blocks` programs take x, and any others take y."""
    block = tl.program_id(0) - decode(x_blocks).to(tl.int32)
    if PLAN.is_symmetric or block < 0:
        _prepare(x, tl.program_id(0), x, space, target_source, PLAN)
    else:
        _prepare(y, block, x, space, target_source, PLAN)
