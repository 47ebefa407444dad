"""The target that is 1 for a pair that counts, and 0 for one that the op leaves out."""

from typing import NamedTuple

import triton
import triton.language as tl

from hyperbolic.kernels.triton.pairs.choices import Target
from hyperbolic.kernels.triton.pairs.structs import Indices, Segment, Work
from hyperbolic.kernels.triton.tiles import any_of
from hyperbolic.kernels.triton.types import Pointer, Tile


class Exclusions(NamedTuple):
    """The pairs to leave out. Each array is in int64, or None."""

    starts: Pointer  # (rows + 1): where each row's run of `excluded` begins
    excluded: Pointer  # These columns are left out in every segment. They rise within a run.
    skipped_by_row: Pointer = None  # (segments, rows): one more column for each row
    skipped_by_column: Pointer = None  # (segments, columns): one more row for each column


@triton.jit
def _skipped(skipped: Pointer, segment: Segment, index: Tile) -> Tile:
    return tl.load(skipped + segment.start + index, index < segment.count, -1).to(tl.int32)


@triton.jit
def _excluded(target: Exclusions, work: Work, at: Indices, PLAN: tl.constexpr) -> Tile:
    """Return for each row a bit mask of the tile's columns that it leaves out.

    All rows at once find the tile's first column in their runs by binary search, and read on from
    there.
    """
    is_row = at.i < work.rows.count
    low = tl.load(target.starts + at.i, is_row, 0)
    end = tl.load(target.starts + at.i + 1, is_row, 0)
    high, bits = end, tl.zeros(end.shape, tl.int64 if PLAN.columns > 32 else tl.int32)
    if any_of(low < end):  # A bare `while` would keep Triton from pipelining the loop over tiles.
        while any_of(low < high):
            middle, is_open = (low + high) >> 1, low < high
            is_before = is_open & (tl.load(target.excluded + middle, is_open, 0) < at.first_column)
            low, high = tl.where(is_before, middle + 1, low), tl.where(is_before, high, middle)
        while any_of(low < end):
            column = tl.load(target.excluded + low, low < end, 0) - at.first_column
            is_here = (low < end) & (column < PLAN.columns)
            bits |= tl.where(is_here, 1 << (column % PLAN.columns).to(bits.dtype), 0)
            low = tl.where(is_here, low + 1, end)
    return bits


class Included(Target):
    """Its argument is an `Exclusions`."""

    @staticmethod
    @triton.jit
    def read(
        target: Exclusions, cursor: Tile, work: Work, at: Indices,
        DTYPE: tl.constexpr, PLAN: tl.constexpr,
    ) -> tuple[Tile, Tile]:  # fmt: skip
        is_included = at.is_pair
        if target.skipped_by_row is not None:
            is_included &= _skipped(target.skipped_by_row, work.rows, at.i) != at.j
        if target.skipped_by_column is not None:
            is_included &= _skipped(target.skipped_by_column, work.columns, at.j) != at.i
        if target.starts is not None:
            is_included &= _excluded(target, work, at, PLAN) >> (at.j - at.first_column) & 1 == 0
        return is_included.to(DTYPE), tl.zeros((), DTYPE)
