"""The pass over points that comes after the pairs. `__init__.py` defines the terms.

A program takes a small block of points. It lets the reduction merge its partial results, and adds
up the splits' partial gradients in a fixed order. Those are gradients of p and of log a, which the
geometry turns into the gradients of x and c, in float64.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from hyperbolic.kernels.triton.pairs import indexing
from hyperbolic.kernels.triton.pairs.structs import SMALL_BLOCK, Partials, Points, Segment
from hyperbolic.kernels.triton.scalars import SpaceArgument, decode, read_space
from hyperbolic.kernels.triton.tiles import widen
from hyperbolic.kernels.triton.types import Encoded, Pointer, Struct, Tile


class Gradient(NamedTuple):
    """The partial gradients of one side's points, and where their sums go."""

    fast: Partials
    close: Partials
    grad_x: Pointer  # It has the shape of the points.
    # This has a float64 for each small block. Each segment has those of x, and then those of y.
    grad_c: Pointer


class _Splits(NamedTuple):
    """Where one pass has left the partial gradients of a small block of points."""

    first: Tile  # each point's index for its first split, in the arrays of `Partials`
    count: Tile
    is_point: Tile


@triton.jit
def _splits(
    partials: Partials, segment: Segment, index: Tile, columns: Tile, PLAN: tl.constexpr
) -> _Splits:
    if PLAN.has_windows:
        count = decode(partials.splits).to(tl.int32)
    else:  # Any later splits had no tile, and stored nothing.
        tiles, per_split = indexing.divide_tiles(columns, partials, PLAN)
        count = tl.cdiv(tiles, per_split)
    return _Splits(indexing.partial_at(partials, segment, index, 0), count, index < segment.count)


@triton.jit
def _add_splits(
    values: Pointer, is_written: Pointer, splits: _Splits, width: Tile, column: Tile
) -> Tile:
    """Return some columns of the sum of an array (positions, splits, width), in float64.

    An array that is None adds up to 0.
    """
    at = splits.first * width + column
    if values is None:
        total = tl.zeros(at.shape, tl.float64)
    else:
        total = tl.zeros(at.shape, values.dtype.element_ty)
        for split in range(splits.count):
            mask = splits.is_point
            if is_written is not None:
                mask = tl.load(is_written + splits.first + split, mask, 0) != 0
            total += tl.load(values + at + split * width, mask, 0.0)
    return widen(total)


@triton.jit
def _write_gradients(
    x: Points, y: Points, gradient: Gradient, block: Tile, given_space: SpaceArgument,
    reduction: Struct, IS_Y: tl.constexpr, PLAN: tl.constexpr,
) -> None:  # fmt: skip
    """Write the gradients for a small block of x. With IS_Y, x and y have changed places."""
    segment, first = indexing.locate(x, block, SMALL_BLOCK, PLAN)
    space = read_space(given_space, segment.index)
    index = first + tl.arange(0, SMALL_BLOCK)[:, None]
    is_point, columns = index < segment.count, indexing.segment_at(y, segment.index, PLAN).count
    fast = _splits(gradient.fast, segment, index, columns, PLAN)
    close = _splits(gradient.close, segment, index, columns, PLAN)
    is_written = gradient.close.is_written
    row, is_out_of_range = PLAN.layout.rows_of(x.layout, segment, index)
    row *= x.width
    padded, lane = indexing.padded_width(x, PLAN), tl.arange(0, PLAN.chunk)[None, :]

    along = tl.zeros((SMALL_BLOCK, 1), tl.float64)
    for offset in range(0, padded, PLAN.chunk):  # The compiler drops this if `along` is not read.
        column = offset + lane
        grad_p = _add_splits(gradient.fast.grad, None, fast, padded, column)
        point = tl.load(x.rows + row + column, is_point & (column < x.width), 0.0)
        along += tl.sum(widen(point) * grad_p, 1, keep_dims=True)
    norm2 = tl.load(x.norm2 + segment.position + index, is_point, 0.0)
    grad_log_a = _add_splits(gradient.fast.grad_log_a, None, fast, 1, 0)
    grad_log_a += _add_splits(gradient.close.grad_log_a, is_written, close, 1, 0)
    of_p, of_x, grad_c = PLAN.geometry.point_gradients(space, norm2, along, grad_log_a)
    scale = PLAN.reduction.scale(reduction, segment)
    if gradient.grad_c is not None:
        at_fixed_a = _add_splits(gradient.fast.grad_c, None, fast, 1, 0)
        at_fixed_a += _add_splits(gradient.close.grad_c, is_written, close, 1, 0)
        # A symmetric problem visits each pair twice, each time with the weights of both orders.
        grad_c += 0.5 * at_fixed_a if PLAN.is_symmetric else at_fixed_a
        if not PLAN.is_symmetric:  # The other side's blocks that come first are skipped.
            block += PLAN.layout.first_block(y.layout, segment.index + IS_Y, SMALL_BLOCK)
        tl.store(gradient.grad_c + block, scale * tl.sum(tl.where(is_point, grad_c, 0.0)))
    if gradient.grad_x is not None:
        # A word whose index is out of range has no row, and must not write to another word's.
        has_row = (index < segment.capacity) & ~is_out_of_range
        for offset in range(0, padded, PLAN.chunk):
            column = offset + lane
            grad_p = _add_splits(gradient.fast.grad, None, fast, padded, column)
            point = tl.load(x.rows + row + column, is_point & (of_x != 0) & (column < x.width), 0.0)
            total = (scale * of_p) * grad_p + (scale * of_x) * widen(point)
            total += scale * _add_splits(gradient.close.grad, is_written, close, padded, column)
            is_inside = has_row & (column < x.width)
            tl.store(gradient.grad_x + row + column, tl.where(is_point, total, 0.0), is_inside)


@triton.jit
def finish_kernel(
    x: Points, y: Points, x_blocks: Encoded, space: SpaceArgument, reduction: Struct,
    of_x: Gradient, of_y: Gradient, PLAN: tl.constexpr,
) -> None:  # fmt: skip
    """The first `x_blocks` programs take x, and any others take y."""
    block = tl.program_id(0) - decode(x_blocks).to(tl.int32)
    if of_y.close.grad is None or block < 0:
        segment, first = indexing.locate(x, tl.program_id(0), SMALL_BLOCK, PLAN)
        PLAN.reduction.merge(reduction, x.layout, segment, first, PLAN)
        if of_x.close.grad is not None:
            _write_gradients(x, y, of_x, tl.program_id(0), space, reduction, 0, PLAN)
    else:
        _write_gradients(y, x, of_y, block, space, reduction, 1, PLAN)
