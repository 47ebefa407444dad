"""The pass over points that comes after the pairs. `__init__.py` defines the terms.

A program takes a small block of points. It lets the reduction merge its partial results, and adds
up the splits' partial gradients in a fixed order. Those are gradients of p and of log a, which the
geometry turns into the gradients of x and c, in float64.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from hyperbolic.kernels.triton.pairs import indexing
from hyperbolic.kernels.triton.pairs.structs import SMALL_BLOCK, Partials, Points
from hyperbolic.kernels.triton.scalars import SpaceArgument, decode, read_space
from hyperbolic.kernels.triton.tiles import widen
from hyperbolic.kernels.triton.types import Encoded, Pointer, Struct, Tile


class Gradient(NamedTuple):
    """The partial gradients of one side's points, and where their sums go."""

    partials: Partials
    grad_x: Pointer  # It has the shape of the points.
    # This has a float64 for each small block. Each segment has those of x, and then those of y.
    grad_c: Pointer


@triton.jit
def _add_splits(first: Pointer, stride: Tile, splits: Tile, is_point: Tile) -> Tile:
    total = tl.zeros(first.shape, first.dtype.element_ty)
    for split in range(splits):
        total += tl.load(first + split * stride, is_point, 0.0)
    return total


@triton.jit
def _write_gradients(
    x: Points, y: Points, gradient: Gradient, block: Tile, given_space: SpaceArgument,
    reduction: Struct, IS_Y: tl.constexpr, PLAN: tl.constexpr,
) -> None:  # fmt: skip
    """Write the gradients for a small block of x. With IS_Y, x and y have changed places."""
    segment, first = indexing.locate(x, block, SMALL_BLOCK, PLAN)
    space = read_space(given_space, segment.index)
    index, partials = first + tl.arange(0, SMALL_BLOCK)[:, None], gradient.partials
    is_point, partial = index < segment.count, indexing.partial_at(partials, segment, index, 0)
    columns = indexing.segment_at(y, segment.index, PLAN).count
    tiles, per_split = indexing.divide_tiles(columns, partials, PLAN)
    splits = tl.cdiv(tiles, per_split)  # Any later splits had no tile, and stored nothing.
    row = PLAN.layout.rows_of(x.layout, segment, index)[0] * x.width
    padded, lane = indexing.padded_width(x, PLAN), tl.arange(0, PLAN.chunk)[None, :]
    parts = partials.grad_p + partial * padded

    along = tl.zeros((SMALL_BLOCK, 1), tl.float64)
    for offset in range(0, padded, PLAN.chunk):  # The compiler drops this if `along` is not read.
        column = offset + lane
        grad_p = _add_splits(parts + column, padded, splits, is_point)
        point = tl.load(x.rows + row + column, is_point & (column < x.width), 0.0)
        along += tl.sum(widen(point) * widen(grad_p), 1, keep_dims=True)
    norm2 = tl.load(x.norm2 + segment.position + index, is_point, 0.0)
    grad_log_a = _add_splits(partials.grad_log_a + partial, 1, splits, is_point)
    of_p, of_x, grad_c = PLAN.geometry.point_gradients(space, norm2, along, grad_log_a)
    scale = PLAN.reduction.scale(reduction, segment)
    if gradient.grad_c is not None:
        if partials.grad_c is not None:
            at_fixed_a = _add_splits(partials.grad_c + partial, 1, splits, is_point)
            # A symmetric problem visits each pair twice, each time with the weights of both orders.
            grad_c += 0.5 * at_fixed_a if PLAN.is_symmetric else at_fixed_a
        if not PLAN.is_symmetric:  # The other side's blocks that come first are skipped.
            block += PLAN.layout.first_block(y.layout, segment.index + IS_Y, SMALL_BLOCK)
        tl.store(gradient.grad_c + block, scale * tl.sum(tl.where(is_point, grad_c, 0.0)))
    if gradient.grad_x is not None:
        for offset in range(0, padded, PLAN.chunk):
            column = offset + lane
            grad_p = _add_splits(parts + column, padded, splits, is_point)
            point = tl.load(x.rows + row + column, is_point & (of_x != 0) & (column < x.width), 0.0)
            total = (scale * of_p) * widen(grad_p) + (scale * of_x) * widen(point)
            if partials.close_grad_x is not None:
                close = partials.close_grad_x + partial * padded + column
                total += scale * widen(_add_splits(close, padded, splits, is_point))
            is_inside = (index < segment.capacity) & (column < x.width)
            tl.store(gradient.grad_x + row + column, tl.where(is_point, total, 0.0), is_inside)


@triton.jit
def finish_kernel(
    x: Points, y: Points, x_blocks: Encoded, space: SpaceArgument, reduction: Struct,
    of_x: Gradient, of_y: Gradient, PLAN: tl.constexpr,
) -> None:  # fmt: skip
    """The first `x_blocks` programs take x, and any others take y."""
    block = tl.program_id(0) - decode(x_blocks).to(tl.int32)
    if of_y.partials.grad_p is None or block < 0:
        segment, first = indexing.locate(x, tl.program_id(0), SMALL_BLOCK, PLAN)
        PLAN.reduction.merge(reduction, x.layout, segment, first, PLAN)
        if of_x.partials.grad_p is not None:
            _write_gradients(x, y, of_x, tl.program_id(0), space, reduction, 0, PLAN)
    else:
        _write_gradients(y, x, of_y, block, space, reduction, 1, PLAN)
