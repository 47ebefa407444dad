"""An array (segments, rows, columns) with a number for each pair, and the target that reads it.

The numbers may be a loss's targets, or an incoming gradient.
"""

from typing import NamedTuple

import triton
import triton.language as tl
from torch import Tensor

from hyperbolic.kernels.triton.pairs.choices import Target
from hyperbolic.kernels.triton.pairs.structs import Indices, Work
from hyperbolic.kernels.triton.scalars import decode, encode
from hyperbolic.kernels.triton.tiles import as_dtype
from hyperbolic.kernels.triton.types import Encoded, Pointer, Tile


class Matrix(NamedTuple):
    """A stride of None is 1. Triton needs to know that, to give adjacent threads adjacent data."""

    first: Pointer
    segment_stride: Encoded
    row_stride: Encoded
    column_stride: Encoded


def matrix(values: Tensor, *, transposed: bool = False) -> Matrix:
    of_segment, *others = values.stride()
    of_row, of_column = reversed(others) if transposed else others
    # With one row or column both strides may be 1, which must not ask for another binary.
    if of_row == 1 and (transposed or of_column != 1):
        return Matrix(values, encode(of_segment), None, encode(of_column))
    column_stride = None if of_column == 1 else encode(of_column)
    return Matrix(values, encode(of_segment), encode(of_row), column_stride)


@triton.jit
def element_at(of: Matrix, segment: Tile, i: Tile, j: Tile) -> Pointer:
    i, j = i.to(tl.int64), j.to(tl.int64)
    down = i if of.row_stride is None else i * decode(of.row_stride)
    across = j if of.column_stride is None else j * decode(of.column_stride)
    return of.first + segment * decode(of.segment_stride) + down + across


class Stored(Target):
    """Its argument is a `Matrix` of any dtype."""

    @staticmethod
    @triton.jit
    def read(
        target: Matrix, cursor: Tile, work: Work, at: Indices,
        DTYPE: tl.constexpr, PLAN: tl.constexpr,
    ) -> tuple[Tile, Tile]:  # fmt: skip
        stored = tl.load(element_at(target, work.rows.index, at.i, at.j), at.is_pair, 0)
        mirrored = stored
        if PLAN.is_symmetric:
            mirrored = tl.load(element_at(target, work.rows.index, at.j, at.i), at.is_pair, 0)
        return as_dtype(stored, DTYPE), as_dtype(mirrored, DTYPE)
