"""Which pairs a program has, and where in memory it finds what was prepared for them.

A program has BLOCK rows of a segment, and one split of their columns. It visits both triangles of a
symmetric problem. In exchange no other program writes its results, so there are no atomics and
every run gives the same bits.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from hyperbolic.kernels.triton.space import SealedSpace, unseal
from hyperbolic.kernels.triton.types import Group, Pointer, Sealed, Tile

BLOCK = tl.constexpr(64)  # rows of a program
FEW = tl.constexpr(16)  # points of a program before or after the pairs
GRAIN = tl.constexpr(4)  # A segment starts at a multiple of this, so that loads can be 16 bytes.

# A point's stats are its scale a, a |p - centre|², and the unit of its halves. The first two are 0
# if it is not fast. The target's stats follow, and last, where p is not x, a times its floor.
A, A_NORM2, UNIT, FIRST_TARGET_STAT = map(tl.constexpr, range(4))


class Points(NamedTuple):
    """One side of the pairs. What is prepared lies by position: by segment, in the pairs' order."""

    rows: Pointer  # (..., width), contiguous
    width: Tile
    layout: Group  # its Arguments
    halves: Pointer  # (positions, 2, padded width) float16; None for float64, which has no Gram
    stats: Pointer  # (positions / GRAIN, stats, GRAIN) float32
    norm2: Pointer  # (positions) float64


class Partials(NamedTuple):
    """What each split adds to the gradients of its rows."""

    splits: Sealed
    grad_p: Pointer  # (positions, splits, padded width)
    excess: Pointer  # the rounding errors of those sums, during the second pass
    grad_log_a: Pointer  # (positions, splits) float64
    grad_c: Pointer  # as those, with every a held fixed; only x has it, so a pair counts once
    exact_grad: Pointer  # as grad_p, but of x and from the second pass, where p is not x


class Problem(NamedTuple):
    """What both passes over the pairs are given."""

    x: Points  # the rows
    y: Points  # the columns
    space: SealedSpace
    target: Group
    reduction: Group
    partials: Partials


class Segment(NamedTuple):
    index: Tile
    start: Tile  # the row of its first point
    count: Tile
    room: Tile  # its rows, padding included
    position: Tile  # of its first point
    stats: Pointer  # of its first point
    is_sound: Tile  # whether its stated length was in range


class Job(NamedTuple):
    rows: Segment
    columns: Segment
    first_row: Tile
    split: Tile
    first_tile: Tile
    end_tile: Tile


class Place(NamedTuple):
    """Some pairs within one tile: all of them, or one for each row."""

    i: Tile  # (BLOCK, 1)
    j: Tile  # (1, PLAN.columns) or (BLOCK, 1)
    first_column: Tile  # of the tile
    is_pair: Tile
    MAY_BE_DIAGONAL: tl.constexpr  # whether the columns can be among the rows


class Pairs(NamedTuple):
    """What a reduction is given."""

    i: Tile
    j: Tile
    is_pair: Tile
    is_served: Tile  # whether the value is true; if not, the pair comes again in the second pass
    rank: Tile  # orders them as their distances do: t in float32, or its root in float64
    value: Tile  # the distance, or its square
    target: Tile
    mirrored_target: Tile  # that of (j, i) in a symmetric problem


@triton.jit
def padded_width(points: Points, PLAN: tl.constexpr) -> Tile:
    return (tl.cdiv(points.width, PLAN.chunk) if PLAN.is_wide else 1) * PLAN.chunk


@triton.jit
def segment_at(points: Points, index: Tile, PLAN: tl.constexpr) -> Segment:
    start, count, room, is_sound = PLAN.layout.extent(points.layout, index)
    position = PLAN.layout.first_run(points.layout, index, GRAIN) * GRAIN
    stats = points.stats + position * PLAN.stats
    return Segment(index, start, count.to(tl.int32), room.to(tl.int32), position, stats, is_sound)


@triton.jit
def locate(
    points: Points, run: Tile, LENGTH: tl.constexpr, PLAN: tl.constexpr
) -> tuple[Segment, Tile]:
    """The segment that has this run of LENGTH points, and where in it the run starts."""
    index = PLAN.layout.segment_of(points.layout, run, LENGTH)
    before = tl.maximum(run - PLAN.layout.first_run(points.layout, index, LENGTH), 0)
    return segment_at(points, index, PLAN), before.to(tl.int32) * LENGTH


@triton.jit
def share_out(columns: Tile, partials: Partials, PLAN: tl.constexpr) -> tuple[Tile, Tile]:
    """How many tiles these columns make, and how many of them each split has."""
    tiles = tl.cdiv(columns, BLOCK) * PLAN.tiles_per_block
    splits = unseal(partials.splits).to(tl.int32)
    return tiles, tl.maximum(tl.cdiv(tiles, splits), PLAN.least_tiles)


@triton.jit
def job_of(problem: Problem, PLAN: tl.constexpr) -> Job:
    splits = unseal(problem.partials.splits).to(tl.int32)
    rows, first_row = locate(problem.x, tl.program_id(0) // splits, BLOCK, PLAN)
    columns = rows if PLAN.is_symmetric else segment_at(problem.y, rows.index, PLAN)
    count = tl.where(first_row < rows.count, columns.count, 0)
    if PLAN.is_symmetric and PLAN.reduction.MIRRORS:
        count -= first_row
    tiles, share = share_out(count, problem.partials, PLAN)
    split = tl.program_id(0) % splits
    return Job(
        rows, columns, first_row, split, split * share, tl.minimum((split + 1) * share, tiles)
    )


@triton.jit
def column_at(job: Job, tile: Tile, PLAN: tl.constexpr) -> Tile:
    """A symmetric problem's blocks lead away from the diagonal: to the end, then to the start."""
    step = tile // PLAN.tiles_per_block
    block = step
    if PLAN.is_symmetric:
        own, blocks = job.first_row // BLOCK, tl.cdiv(job.columns.count, BLOCK)
        block = tl.where(own + step < blocks, own + step, blocks - 1 - step)
    return block * BLOCK + (tile - step * PLAN.tiles_per_block) * PLAN.columns


@triton.jit
def mark_of(job: Job, tile: Tile) -> Tile:
    """A job's tiles fall into 31 stretches, each with one bit."""
    stretches_per_tile = (31 << 26) // tl.maximum(job.end_tile - job.first_tile, 1)
    return tl.full((), 1, tl.int32) << ((tile - job.first_tile) * stretches_per_tile >> 26)


@triton.jit
def stat_at(segment: Segment, index: Tile, which: Tile, PLAN: tl.constexpr) -> Pointer:
    return (
        segment.stats
        + (index // GRAIN).to(tl.int64) * (GRAIN * PLAN.stats)
        + (which * GRAIN + index % GRAIN)
    )


@triton.jit
def has_stats(segment: Segment, index: Tile) -> Tile:
    """The last grain is filled up, so that one mask serves a whole load."""
    return index < tl.cdiv(segment.count, GRAIN) * GRAIN


@triton.jit
def stat(segment: Segment, index: Tile, which: Tile, PLAN: tl.constexpr) -> Tile:
    return tl.load(stat_at(segment, index, which, PLAN), has_stats(segment, index), 0.0)


@triton.jit
def partial_at(partials: Partials, segment: Segment, index: Tile, split: Tile) -> Tile:
    return (segment.position + index) * unseal(partials.splits) + split
