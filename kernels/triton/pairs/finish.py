"""The pass over points that comes after the pairs. It merges the splits, in their order."""

from typing import NamedTuple

import triton
import triton.language as tl

from hyperbolic.kernels.triton.pairs.places import (
    FEW,
    Partials,
    Points,
    locate,
    padded_width,
    partial_at,
    segment_at,
    share_out,
)
from hyperbolic.kernels.triton.space import SealedSpace, Space, seal, unseal, unseal_space
from hyperbolic.kernels.triton.tiles import sum_range, widen
from hyperbolic.kernels.triton.types import Group, Pointer, Sealed, Tile


class Gradient(NamedTuple):
    """One side's."""

    partials: Partials
    grad_x: Pointer  # as the points
    grad_c: Pointer  # (runs of FEW points) float64


NO_GRADIENT = Gradient(Partials(seal(1), None, None, None, None, None), None, None)


@triton.jit
def _add_splits(first: Pointer, stride: Tile, splits: Tile, is_point: Tile) -> Tile:
    total = tl.zeros(first.shape, first.dtype.element_ty)
    for split in range(splits):
        total += tl.load(first + split * stride, is_point, 0.0)
    return total


@triton.jit
def _join(
    x: Points, y: Points, gradient: Gradient, run: Tile, space: Space, reduction: Group,
    PLAN: tl.constexpr,
) -> None:  # fmt: skip
    """The gradients of x and c, from those of p and log a."""
    segment, first = locate(x, run, FEW, PLAN)
    index, partials = first + tl.arange(0, FEW)[:, None], gradient.partials
    is_point, partial = index < segment.count, partial_at(partials, segment, index, 0)
    tiles, share = share_out(segment_at(y, segment.index, PLAN).count, partials, PLAN)
    splits = tl.cdiv(tiles, share)  # The others stored nothing.
    row = PLAN.layout.rows_of(x.layout, segment, index)[0] * x.width
    padded, lane = padded_width(x, PLAN), tl.arange(0, PLAN.chunk)[None, :]
    parts = partials.grad_p + partial * padded

    along = tl.zeros((FEW, 1), tl.float64)
    for at in range(0, padded, PLAN.chunk):  # The compiler drops this if the geometry does not ask.
        column = at + lane
        grad_p = _add_splits(parts + column, padded, splits, is_point)
        point = tl.load(x.rows + row + column, is_point & (column < x.width), 0.0)
        along += tl.sum(widen(point) * widen(grad_p), 1, keep_dims=True)
    norm2 = tl.load(x.norm2 + segment.position + index, is_point, 0.0)
    grad_log_a = _add_splits(partials.grad_log_a + partial, 1, splits, is_point)
    of_p, of_x, grad_c = PLAN.geometry.after(space, norm2, along, grad_log_a)
    scale = PLAN.reduction.scale(reduction, segment)
    if gradient.grad_c is not None:
        if partials.grad_c is not None:
            at_fixed_a = _add_splits(partials.grad_c + partial, 1, splits, is_point)
            # A symmetric problem visits each pair twice, each time with the weights of both orders.
            grad_c += 0.5 * at_fixed_a if PLAN.is_symmetric else at_fixed_a
        tl.store(gradient.grad_c + run, scale * tl.sum(tl.where(is_point, grad_c, 0.0)))
    if gradient.grad_x is not None:
        for at in range(0, padded, PLAN.chunk):
            column = at + lane
            grad_p = _add_splits(parts + column, padded, splits, is_point)
            point = tl.load(x.rows + row + column, is_point & (of_x != 0) & (column < x.width), 0.0)
            total = (scale * of_p) * widen(grad_p) + (scale * of_x) * widen(point)
            if PLAN.geometry.STRETCHES:
                exact = partials.exact_grad + partial * padded + column
                total += scale * widen(_add_splits(exact, padded, splits, is_point))
            has_room = (index < segment.room) & (column < x.width)
            tl.store(gradient.grad_x + row + column, tl.where(is_point, total, 0.0), has_room)


@triton.jit
def finish_kernel(
    x: Points, y: Points, x_runs: Sealed, space: SealedSpace, reduction: Group,
    of_x: Gradient, of_y: Gradient, PLAN: tl.constexpr,
) -> None:  # fmt: skip
    run = tl.program_id(0) - unseal(x_runs).to(tl.int32)
    if of_y.partials.grad_p is None or run < 0:
        segment, first = locate(x, tl.program_id(0), FEW, PLAN)
        PLAN.reduction.merge(reduction, x.layout, segment, first, PLAN)
        if of_x.partials.grad_p is not None:
            _join(x, y, of_x, tl.program_id(0), unseal_space(space), reduction, PLAN)
    else:
        _join(y, x, of_y, run, unseal_space(space), reduction, PLAN)


@triton.jit
def segment_sums_kernel(by_run: Pointer, sums: Pointer, layout: Group, PLAN: tl.constexpr) -> None:
    segment = tl.program_id(0).to(tl.int64)
    begin = PLAN.layout.first_run(layout, segment, FEW)
    end = PLAN.layout.first_run(layout, segment + 1, FEW)
    tl.store(sums + segment, sum_range(by_run, begin, end))
