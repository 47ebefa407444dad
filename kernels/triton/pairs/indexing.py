"""Finds which pairs a program has, and where the arrays of `structs.py` hold each point's data.

`__init__.py` defines the terms.
"""

import triton
import triton.language as tl

from hyperbolic.kernels.triton.pairs import structs
from hyperbolic.kernels.triton.pairs.structs import BLOCK, VECTOR, Points, Segment, Work
from hyperbolic.kernels.triton.scalars import decode
from hyperbolic.kernels.triton.types import Pointer, Tile


@triton.jit
def padded_width(points: Points, PLAN: tl.constexpr) -> Tile:
    """Return the width, rounded up to whole chunks."""
    return (tl.cdiv(points.width, PLAN.chunk) if PLAN.is_wide else 1) * PLAN.chunk


@triton.jit
def segment_at(points: Points, index: Tile, PLAN: tl.constexpr) -> Segment:
    start, count, capacity, is_valid = PLAN.layout.extent(points.layout, index)
    position = PLAN.layout.first_block(points.layout, index, VECTOR) * VECTOR
    attributes = points.attributes + position * PLAN.attributes
    count, capacity = count.to(tl.int32), capacity.to(tl.int32)
    return Segment(index, start, count, capacity, position, attributes, is_valid)


@triton.jit
def locate(
    points: Points, block: Tile, LENGTH: tl.constexpr, PLAN: tl.constexpr
) -> tuple[Segment, Tile]:
    """Return the segment of this block of LENGTH points, and the block's first point in it."""
    index = PLAN.layout.segment_of(points.layout, block, LENGTH)
    before = tl.maximum(block - PLAN.layout.first_block(points.layout, index, LENGTH), 0)
    return segment_at(points, index, PLAN), before.to(tl.int32) * LENGTH


@triton.jit
def divide_tiles(
    columns: Tile, partials: structs.Partials, PLAN: tl.constexpr
) -> tuple[Tile, Tile]:
    """Return how many tiles these columns make, and how many of them each split takes."""
    tiles = tl.cdiv(columns, BLOCK) * PLAN.tiles_per_block
    splits = decode(partials.splits).to(tl.int32)
    return tiles, tl.maximum(tl.cdiv(tiles, splits), PLAN.least_tiles)


@triton.jit
def work_of(problem: structs.Problem, PLAN: tl.constexpr) -> Work:
    """Return the work of the running program. The splits of a block have adjacent programs."""
    splits = decode(problem.partials.splits).to(tl.int32)
    rows, first_row = locate(problem.x, tl.program_id(0) // splits, BLOCK, PLAN)
    columns = rows if PLAN.is_symmetric else segment_at(problem.y, rows.index, PLAN)
    count = tl.where(first_row < rows.count, columns.count, 0)
    if PLAN.is_symmetric and PLAN.reduction.ONE_TRIANGLE:
        count -= first_row  # The tiles then end before `column_at` turns back.
    tiles, per_split = divide_tiles(count, problem.partials, PLAN)
    split = tl.program_id(0) % splits
    first_tile, end_tile = split * per_split, tl.minimum((split + 1) * per_split, tiles)
    return Work(rows, columns, first_row, split, first_tile, end_tile)


@triton.jit
def column_at(work: Work, tile: Tile, PLAN: tl.constexpr) -> Tile:
    """Return the first column of a tile.

    In a symmetric problem, the blocks of columns lead away from the diagonal: from it to the end,
    and then from just before it back to the start.
    """
    step = tile // PLAN.tiles_per_block
    block = step
    if PLAN.is_symmetric:
        diagonal, blocks = work.first_row // BLOCK, tl.cdiv(work.columns.count, BLOCK)
        block = tl.where(diagonal + step < blocks, diagonal + step, blocks - 1 - step)
    return block * BLOCK + (tile - step * PLAN.tiles_per_block) * PLAN.columns


@triton.jit
def tile_bit(work: Work, tile: Tile) -> Tile:
    """Return the bit that stands for a tile in its program's 32-bit mask.

    The program's tiles fall into 31 consecutive groups. The division is in fixed point.
    """
    groups_per_tile = (31 << 26) // tl.maximum(work.end_tile - work.first_tile, 1)
    return tl.full((), 1, tl.int32) << ((tile - work.first_tile) * groups_per_tile >> 26)


@triton.jit
def point_at(points: Points, segment: Segment, index: Tile, PLAN: tl.constexpr) -> Pointer:
    """Return the address of the first coordinate of each of these points of a segment."""
    return points.rows + PLAN.layout.rows_of(points.layout, segment, index)[0] * points.width


@triton.jit
def attribute_at(segment: Segment, index: Tile, which: Tile, PLAN: tl.constexpr) -> Pointer:
    """Return the address of the attribute numbered `which`, for these points of a segment."""
    group = segment.attributes + (index // VECTOR).to(tl.int64) * (VECTOR * PLAN.attributes)
    return group + (which * VECTOR + index % VECTOR)


@triton.jit
def has_attributes(segment: Segment, index: Tile) -> Tile:
    """Return which points have attributes. The last group is filled up, for vector loads."""
    return index < tl.cdiv(segment.count, VECTOR) * VECTOR


@triton.jit
def attribute(segment: Segment, index: Tile, which: Tile, PLAN: tl.constexpr) -> Tile:
    return tl.load(attribute_at(segment, index, which, PLAN), has_attributes(segment, index), 0.0)


@triton.jit
def partial_at(partials: structs.Partials, segment: Segment, index: Tile, split: Tile) -> Tile:
    """Return where this split's sums for these points lie in the arrays of `Partials`."""
    return (segment.position + index) * decode(partials.splits) + split
