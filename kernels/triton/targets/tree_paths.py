"""Path lengths in a tree whose points are in preorder, from their depths alone.

For i < j the path is depth[i] + depth[j] + 2 - 2 min(depth[i+1 .. j]). We call 2 - 2 depth a word's
height, so that the last two terms are the greatest height on the way. That is the greater of one
number of i's and one of j's: cut the way where the roundest index lies (21 .. 37 is 21 .. 31 and
32 .. 37), and each point can keep the greatest height up to each such cut.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from hyperbolic.kernels.triton.formulas import clamp
from hyperbolic.kernels.triton.pairs.places import (
    BLOCK,
    FEW,
    FIRST_TARGET_STAT,
    Job,
    Place,
    Segment,
    has_stats,
    stat,
    stat_at,
)
from hyperbolic.kernels.triton.space import INF
from hyperbolic.kernels.triton.types import Pointer, Tile

# A point's depth; the greatest heights in its block, up to it and after it; and for each lower bit
# of its index, the greatest height between it and the cut at which that bit turns from 0 to 1.
DEPTH, UP_TO, AFTER, TO_CUT = (tl.constexpr(FIRST_TARGET_STAT.value + at) for at in range(4))
LEVELS = tl.constexpr(BLOCK.value.bit_length() - 1)
STATS, LEAVES_OUT = 3 + LEVELS.value, False


class Cursor(NamedTuple):
    depth: Tile  # these three are the rows'
    up_to: Tile
    after: Tile
    between: Tile  # the greatest height in the blocks between the rows and the columns


@triton.jit
def _highest(heights: Tile, is_on_the_way: Tile) -> Tile:
    return tl.max(tl.where(is_on_the_way, heights, -INF), 1, keep_dims=True)


@triton.jit
def prepare(depths: Pointer, segment: Segment, first: Tile, PLAN: tl.constexpr) -> None:
    i, k = first + tl.arange(0, FEW)[:, None], first // BLOCK * BLOCK + tl.arange(0, BLOCK)[None, :]
    heights = 2 - 2 * tl.load(depths + segment.start + k, k < segment.count, 0).to(tl.float32)
    mask = has_stats(segment, i)
    depth = tl.load(depths + segment.start + i, i < segment.count, 0).to(tl.float32)
    tl.store(stat_at(segment, i, DEPTH, PLAN), depth, mask)
    tl.store(stat_at(segment, i, UP_TO, PLAN), _highest(heights, k <= i), mask)
    tl.store(stat_at(segment, i, AFTER, PLAN), _highest(heights, k > i), mask)
    for level in range(LEVELS):
        is_towards = (k <= i) == (i >> level & 1 == 1)
        height = _highest(heights, is_towards & (k >> level == i >> level))
        tl.store(stat_at(segment, i, TO_CUT + level, PLAN), height, mask)


@triton.jit
def start(job: Job, first_column: Tile, PLAN: tl.constexpr) -> Cursor:
    between = tl.full((), -INF, tl.float32)
    block = clamp(first_column, 0, job.rows.count) // BLOCK * BLOCK
    end = tl.minimum(tl.maximum(job.first_row, block), job.rows.count)
    for at in range(tl.minimum(job.first_row, block) + BLOCK, end, BLOCK * BLOCK):
        last = at + tl.arange(0, BLOCK) * BLOCK + (BLOCK - 1)  # of each block
        heights = tl.load(stat_at(job.rows, last, UP_TO, PLAN), last < end, -INF)
        between = tl.maximum(between, tl.max(heights))
    i = job.first_row + tl.arange(0, BLOCK)[:, None]
    return Cursor(
        depth=stat(job.rows, i, DEPTH, PLAN),
        up_to=stat(job.rows, i, UP_TO, PLAN),
        after=stat(job.rows, i, AFTER, PLAN),
        between=between,
    )


@triton.jit
def read(
    target: None, cursor: Cursor, job: Job, place: Place, DTYPE: tl.constexpr, PLAN: tl.constexpr
) -> tuple[Tile, Tile]:
    is_after = place.first_column > job.first_row
    of_row = tl.maximum(tl.where(is_after, cursor.after, cursor.up_to), cursor.between)
    of_column = stat(job.rows, place.j, tl.where(is_after, UP_TO, AFTER), PLAN)
    height = tl.maximum(of_row, of_column)
    if place.MAY_BE_DIAGONAL and place.first_column // BLOCK == job.first_row // BLOCK:
        height = tl.broadcast_to(-2 * cursor.depth, height.shape)
        for level in range(LEVELS):  # The highest bit in which i and j differ decides.
            of_i = stat(job.rows, place.i, TO_CUT + level, PLAN)
            of_j = stat(job.rows, place.j, TO_CUT + level, PLAN)
            height = tl.where(place.i >> level != place.j >> level, tl.maximum(of_i, of_j), height)
    path = (cursor.depth + stat(job.rows, place.j, DEPTH, PLAN) + height).to(DTYPE)
    return path, path


@triton.jit
def advance(cursor: Cursor, job: Job, first_column: Tile, PLAN: tl.constexpr) -> Cursor:
    """`between` changes with the last tile of a block."""
    end = first_column + PLAN.columns
    between = tl.maximum(cursor.between, stat(job.rows, end - 1, UP_TO, PLAN))
    turns = (end == job.first_row + BLOCK) | (end >= job.rows.count)
    between = tl.where(end % BLOCK != 0, cursor.between, tl.where(turns, -INF, between))
    return Cursor(cursor.depth, cursor.up_to, cursor.after, between)
