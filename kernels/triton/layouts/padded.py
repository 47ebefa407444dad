"""A batch (segments, size, width), of which each segment may use only its first rows."""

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
    lengths: Pointer  # (segments), or None for full rows


def runs(segments: int, size: int, length: int) -> int:
    return -(-size // length) * segments


@triton.jit
def first_run(layout: Arguments, segment: Tile, LENGTH: tl.constexpr) -> Tile:
    return segment * tl.cdiv(unseal(layout.size), LENGTH)


@triton.jit
def segment_of(layout: Arguments, run: Tile, LENGTH: tl.constexpr) -> Tile:
    return (run // tl.cdiv(unseal(layout.size), LENGTH).to(tl.int32)).to(tl.int64)


@triton.jit
def extent(layout: Arguments, segment: Tile) -> tuple[Tile, Tile, Tile, Tile]:
    size = unseal(layout.size)
    stated = size if layout.lengths is None else tl.load(layout.lengths + segment)
    count = clamp(stated, 0, size)
    return segment * size, count, size, stated == count


@triton.jit
def rows_of(layout: Arguments, segment: Segment, index: Tile) -> tuple[Tile, Tile]:
    return segment.start + index, index < 0
