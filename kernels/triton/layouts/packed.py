"""Segments end to end in a matrix (size, width), each with its points in an order of its own.

A segment's first run depends only on its own offset, so a grid needs no sum over the segments. The
price is at most one idle run each.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from hyperbolic.kernels.triton.formulas import clamp
from hyperbolic.kernels.triton.pairs.places import Segment
from hyperbolic.kernels.triton.space import unseal
from hyperbolic.kernels.triton.types import Pointer, Sealed, Tile


class Arguments(NamedTuple):
    segments: Sealed
    size: Sealed
    offsets: Pointer  # (segments + 1)
    order: Pointer  # (size): the row of each point


def runs(segments: int, size: int, length: int) -> int:
    return size // length + segments


@triton.jit
def first_run(layout: Arguments, segment: Tile, LENGTH: tl.constexpr) -> Tile:
    return clamp(tl.load(layout.offsets + segment), 0, unseal(layout.size)) // LENGTH + segment


@triton.jit
def segment_of(layout: Arguments, run: Tile, LENGTH: tl.constexpr) -> Tile:
    segment, last = tl.zeros((), tl.int64), unseal(layout.segments) - 1
    while segment < last:
        middle = (segment + last + 1) // 2
        is_behind = first_run(layout, middle, LENGTH) <= run
        segment, last = tl.where(is_behind, middle, segment), tl.where(is_behind, last, middle - 1)
    return segment


@triton.jit
def extent(layout: Arguments, segment: Tile) -> tuple[Tile, Tile, Tile, Tile]:
    offset, size = tl.load(layout.offsets + segment), unseal(layout.size)
    start, stated = clamp(offset, 0, size), tl.load(layout.offsets + segment + 1) - offset
    count = clamp(stated, 0, size - start)
    return start, count, count, stated == count


@triton.jit
def rows_of(layout: Arguments, segment: Segment, index: Tile) -> tuple[Tile, Tile]:
    stated = tl.load(layout.order + segment.start + index, index < segment.count, 0)
    row = clamp(stated, segment.start, segment.start + segment.count - 1)
    return row, row != stated
