"""1 for a pair that counts, and 0 for one that is left out."""

from typing import NamedTuple

import triton
import triton.language as tl

from hyperbolic.kernels.triton.pairs.places import Job, Place, Segment
from hyperbolic.kernels.triton.targets import no_target
from hyperbolic.kernels.triton.tiles import any_of
from hyperbolic.kernels.triton.types import Pointer, Tile

STATS = 0
prepare, start, advance = no_target.prepare, no_target.start, no_target.advance


class Arguments(NamedTuple):
    """All are int64."""

    of_rows: Pointer  # (segments, rows): for each, a column to leave out
    of_columns: Pointer  # (segments, columns): for each, a row
    starts: Pointer  # (rows + 1): where each one's run of `others` begins
    others: Pointer  # more columns to leave out, alike in every segment, and rising within a run


@triton.jit
def _skipped(of_points: Pointer, segment: Segment, index: Tile) -> Tile:
    return tl.load(of_points + segment.start + index, index < segment.count, -1).to(tl.int32)


@triton.jit
def _excluded(target: Arguments, job: Job, place: Place, PLAN: tl.constexpr) -> Tile:
    """For each row, a bit for each column of the tile. All rows search their runs at once."""
    is_row = place.i < job.rows.count
    low = tl.load(target.starts + place.i, is_row, 0)
    end = tl.load(target.starts + place.i + 1, is_row, 0)
    high, bits = end, tl.zeros(end.shape, tl.int64 if PLAN.columns > 32 else tl.int32)
    if any_of(low < end):  # A bare `while` would stop Triton pipelining the tiles' loop.
        while any_of(low < high):
            middle, is_open = (low + high) >> 1, low < high
            is_before = is_open & (tl.load(target.others + middle, is_open, 0) < place.first_column)
            low, high = tl.where(is_before, middle + 1, low), tl.where(is_before, high, middle)
        while any_of(low < end):
            column = tl.load(target.others + low, low < end, 0) - place.first_column
            is_here = (low < end) & (column < PLAN.columns)
            bits |= tl.where(is_here, 1 << (column % PLAN.columns).to(bits.dtype), 0)
            low = tl.where(is_here, low + 1, end)
    return bits


@triton.jit
def read(
    target: Arguments, cursor: Tile, job: Job, place: Place, DTYPE: tl.constexpr, PLAN: tl.constexpr
) -> tuple[Tile, Tile]:
    is_kept = place.is_pair
    if target.of_rows is not None:
        is_kept &= _skipped(target.of_rows, job.rows, place.i) != place.j
    if target.of_columns is not None:
        is_kept &= _skipped(target.of_columns, job.columns, place.j) != place.i
    if target.starts is not None:
        is_kept &= _excluded(target, job, place, PLAN) >> (place.j - place.first_column) & 1 == 0
    return is_kept.to(DTYPE), tl.zeros((), DTYPE)
