"""An array (segments, rows, columns) of the caller's, with any strides."""

from typing import NamedTuple

import triton
import triton.language as tl
from torch import Tensor

from hyperbolic.kernels.triton.space import seal, unseal
from hyperbolic.kernels.triton.types import Pointer, Sealed, Tile


class Matrix(NamedTuple):
    """A stride of None is 1. Triton needs to know that, to put neighbouring lanes along it."""

    first: Pointer
    segment_stride: Sealed
    row_stride: Sealed
    column_stride: Sealed


def matrix(values: Tensor, *, transposed: bool = False) -> Matrix:
    of_segment, *others = values.stride()
    of_row, of_column = reversed(others) if transposed else others
    # With one row or column both strides may be 1, which must not ask for another binary.
    if of_row == 1 and (transposed or of_column != 1):
        return Matrix(values, seal(of_segment), None, seal(of_column))
    return Matrix(
        values, seal(of_segment), seal(of_row), None if of_column == 1 else seal(of_column)
    )


@triton.jit
def element_at(of: Matrix, segment: Tile, i: Tile, j: Tile) -> Pointer:
    i, j = i.to(tl.int64), j.to(tl.int64)
    down = i if of.row_stride is None else i * unseal(of.row_stride)
    across = j if of.column_stride is None else j * unseal(of.column_stride)
    return of.first + segment * unseal(of.segment_stride) + down + across
