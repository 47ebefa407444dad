"""A batch (segments, size, width), of which each segment may use only its first rows.

This folder's `__init__.py` says what each function is for.
"""

from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from hyperbolic.kernels.triton.formulas import clamp
from hyperbolic.kernels.triton.pairs.structs import Segment
from hyperbolic.kernels.triton.scalars import decode
from hyperbolic.kernels.triton.types import Encoded, Pointer, Tile


class Arguments(NamedTuple):
    segments: Encoded
    size: Encoded
    lengths: Pointer  # (segments), or None if there is no padding


def count_blocks(segments: int, size: int, length: int) -> int:
    return -(-size // length) * segments


def sum_by_segment(layout: Arguments, by_block: Tensor, length: int, out: Tensor) -> None:
    torch.sum(by_block.view(len(out), len(by_block) // max(len(out), 1)), 1, out=out)


@triton.jit
def first_block(layout: Arguments, segment: Tile, LENGTH: tl.constexpr) -> Tile:
    return segment * tl.cdiv(decode(layout.size), LENGTH)


@triton.jit
def segment_of(layout: Arguments, block: Tile, LENGTH: tl.constexpr) -> Tile:
    return (block // tl.cdiv(decode(layout.size), LENGTH).to(tl.int32)).to(tl.int64)


@triton.jit
def extent(layout: Arguments, segment: Tile) -> tuple[Tile, Tile, Tile, Tile]:
    size = decode(layout.size)
    stated = size if layout.lengths is None else tl.load(layout.lengths + segment)
    count = clamp(stated, 0, size)
    return segment * size, count, size, stated == count


@triton.jit
def rows_of(layout: Arguments, segment: Segment, index: Tile) -> tuple[Tile, Tile]:
    return segment.start + index, index < 0
