"""Segments that lie end to end in a matrix (size, width), with a permutation of each one's rows.

A segment's first block depends only on its offset, so a launch needs no prefix sum over the
segments. The price is at most one idle block for each. This folder's `__init__.py` says what each
function is for.
"""

from typing import NamedTuple

import triton
import triton.language as tl
from torch import Tensor

from hyperbolic.kernels import tuning
from hyperbolic.kernels.triton import launch
from hyperbolic.kernels.triton.formulas import clamp
from hyperbolic.kernels.triton.pairs.structs import Segment
from hyperbolic.kernels.triton.scalars import decode
from hyperbolic.kernels.triton.tiles import sum_range
from hyperbolic.kernels.triton.types import Encoded, Pointer, Tile


class Arguments(NamedTuple):
    segments: Encoded
    size: Encoded
    offsets: Pointer  # (segments + 1): where each segment starts
    order: Pointer  # (size): the row of each point, in the order in which the pairs are visited


def count_blocks(segments: int, size: int, length: int) -> int:
    return size // length + segments


@triton.jit
def first_block(layout: Arguments, segment: Tile, LENGTH: tl.constexpr) -> Tile:
    return clamp(tl.load(layout.offsets + segment), 0, decode(layout.size)) // LENGTH + segment


@triton.jit
def segment_sums_kernel(
    by_block: Pointer, out: Pointer, layout: Arguments, LENGTH: tl.constexpr
) -> None:
    segment = tl.program_id(0).to(tl.int64)
    begin, end = first_block(layout, segment, LENGTH), first_block(layout, segment + 1, LENGTH)
    tl.store(out + segment, sum_range(by_block, begin, end))


def sum_by_segment(layout: Arguments, by_block: Tensor, length: int, out: Tensor) -> None:
    arguments, warps = (by_block, out, layout, length), tuning.for_device(out.device).point_warps
    launch.run(segment_sums_kernel, len(out), out.device, *arguments, warps=warps)


@triton.jit
def segment_of(layout: Arguments, block: Tile, LENGTH: tl.constexpr) -> Tile:
    """Find the last segment that starts at or before this block, by binary search."""
    segment, last = tl.zeros((), tl.int64), decode(layout.segments) - 1
    while segment < last:
        middle = (segment + last + 1) // 2
        is_behind = first_block(layout, middle, LENGTH) <= block
        segment, last = tl.where(is_behind, middle, segment), tl.where(is_behind, last, middle - 1)
    return segment


@triton.jit
def extent(layout: Arguments, segment: Tile) -> tuple[Tile, Tile, Tile, Tile]:
    offset, size = tl.load(layout.offsets + segment), decode(layout.size)
    start, stated = clamp(offset, 0, size), tl.load(layout.offsets + segment + 1) - offset
    count = clamp(stated, 0, size - start)
    return start, count, count, stated == count


@triton.jit
def rows_of(layout: Arguments, segment: Segment, index: Tile) -> tuple[Tile, Tile]:
    stated = tl.load(layout.order + segment.start + index, index < segment.count, 0)
    row = clamp(stated, segment.start, segment.start + segment.count - 1)
    return row, row != stated
