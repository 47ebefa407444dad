"""`indexed_dist` and its backward pass. `geometries/__init__.py` defines the vector s.

A program takes a block of pairs, reads their points where they lie, and sums over the coordinates
in float64. The forward pass writes the distances. The backward pass stores the coefficients of each
pair's term in the gradient of its x, and another kernel then adds each point's terms in order.

One point may have most of the pairs. So the pairs, which are sorted by row, are cut into runs. Each
run that belongs to a single point is summed beforehand, side by side with the others.
"""

from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from hyperbolic.kernels.triton import launch, tiles
from hyperbolic.kernels.triton.formulas import add_compensated, clamp, exact_fma
from hyperbolic.kernels.triton.geometries import ball, hyperboloid
from hyperbolic.kernels.triton.ops import host_function
from hyperbolic.kernels.triton.scalars import (
    SpaceArgument,
    decode,
    encode,
    read_space,
    space_argument,
)
from hyperbolic.kernels.triton.tiles import folded, load_folded, sum_folded, widen
from hyperbolic.kernels.triton.types import Encoded, Pointer, Tile

_WARPS = 4
_PAIRS, _CHUNK = tl.constexpr(64), tl.constexpr(16)  # A program measures tiles of this shape.
_SUMS, _SUMMED_CHUNK = tl.constexpr(16), tl.constexpr(32)  # And it sums tiles of this one.
_RUN = tl.constexpr(64)  # the number of pairs in a run
# A pair's term is of_s lift (x + k y + shift y) + of_x x. These number its coefficients.
_K, _SHIFT, _LIFT, _OF_S, _OF_X, _COEFFICIENTS = map(tl.constexpr, range(6))


class _Indices(NamedTuple):
    first: Pointer  # (items, count) int64
    item_stride: Encoded  # This is 0 if the items share them.


class _Pairs(NamedTuple):
    x: Pointer  # (items, x_size, width), contiguous
    y: Pointer  # (items, y_size, width), contiguous
    rows: _Indices  # Without them, each row has the same number of consecutive pairs.
    columns: _Indices
    items: Encoded
    x_size: Encoded
    y_size: Encoded
    count: Encoded  # the number of each item's pairs


class _Backward(NamedTuple):
    grad: Pointer  # (items, count): the gradient of each distance
    grad_c: Pointer  # It has the same shape, in float64.
    terms: Pointer  # (items, count, _COEFFICIENTS) float64


@triton.jit
def _read(indices: _Indices, item: Tile, at: Tile, mask: Tile) -> Tile:
    return tl.load(indices.first + item * decode(indices.item_stride) + at, mask, 0)


@triton.jit
def _point(points: Pointer, size: Encoded, item: Tile, index: Tile, width: Tile) -> Pointer:
    """Return the address of a point. An index out of range gives that of another point."""
    return points + (item * decode(size) + clamp(index, 0, decode(size) - 1)) * width


@triton.jit
def _chunk(rows: Pointer, mask: Tile, offset: Tile, width: Tile) -> Tile:
    column = offset + folded(_CHUNK)
    return widen(load_folded(rows + column, mask & (column < width)))


@triton.jit
def _norm2(rows: Pointer, mask: Tile, width: Tile) -> Tile:
    norm2, error = tl.zeros((_PAIRS, 1), tl.float64), tl.zeros((_PAIRS, 1), tl.float64)
    for offset in range(0, width, _CHUNK):
        v = _chunk(rows, mask, offset, width)
        norm2, error = add_compensated(norm2, error, sum_folded(v * v))
    return norm2


@triton.jit
def listed_pair_kernel(
    pairs: _Pairs, width: Tile, given_space: SpaceArgument, out: Pointer, backward: _Backward,
    IS_BALL: tl.constexpr,
) -> None:  # fmt: skip
    """Write the distances into `out`, or without it the terms of a backward pass."""
    IS_DOUBLE: tl.constexpr = pairs.x.dtype.element_ty == tl.float64
    count, x_size = decode(pairs.count), decode(pairs.x_size)
    at = tl.program_id(0).to(tl.int64) * _PAIRS + tl.arange(0, _PAIRS)[:, None]
    is_pair = at < decode(pairs.items) * count
    item = tl.where(is_pair, at // count, 0)
    pair, space = at - item * count, read_space(given_space, item)
    if pairs.rows.first is None:
        i = pair // (count // x_size)
    else:
        i = _read(pairs.rows, item, pair, is_pair)
    j = _read(pairs.columns, item, pair, is_pair)
    is_valid = is_pair & (i >= 0) & (i < x_size) & (j >= 0) & (j < decode(pairs.y_size))
    x_rows = _point(pairs.x, pairs.x_size, item, i, width)
    y_rows = _point(pairs.y, pairs.y_size, item, j, width)

    xx, yy = _norm2(x_rows, is_valid, width), _norm2(y_rows, is_valid, width)
    of = ball.pair(space, xx, yy) if IS_BALL else hyperboloid.pair(space, xx, yy)
    ys = tl.zeros((_PAIRS, 1), tl.float64)  # The compiler drops y · s if nothing reads it.
    sums = tiles.Squares(ys, ys, ys)
    for offset in range(0, width, _CHUNK):
        x, y = _chunk(x_rows, is_valid, offset, width), _chunk(y_rows, is_valid, offset, width)
        s = ball.difference(of, x, y) if IS_BALL else hyperboloid.difference(of, x, y)
        sums = tiles.add_squares(sums, tiles.squares(s, IS_DOUBLE))
        ys += sum_folded(y * s)
    length = tl.where(is_valid, tiles.length_of(sums, IS_DOUBLE), float("nan"))
    if IS_BALL:
        found, of = ball.exact(space, of, length, ys)
    else:
        found, of = hyperboloid.exact(space, of, length, ys)

    if out is not None:
        tl.store(out + at, found.d, is_pair)
    else:
        weight = widen(tl.load(backward.grad + at, is_pair, 0.0))
        grad_c, zeros = weight * found.slope_in_c, tl.zeros_like(xx)
        if IS_BALL:
            grad_log_a = weight * found.slope_in_log_a
            _, of_x, through_x = ball.point_gradients(space, xx, zeros, grad_log_a)
            grad_c += through_x + ball.point_gradients(space, yy, zeros, grad_log_a)[2]
            k, shift = zeros - 1, zeros
        else:
            k, shift, of_x = of.k, of.shift, zeros
        terms = backward.terms + at * _COEFFICIENTS
        tl.store(terms + _K, k, is_pair)
        tl.store(terms + _SHIFT, shift, is_pair)
        tl.store(terms + _LIFT, found.prescale, is_pair)
        tl.store(terms + _OF_S, weight * found.per_gap, is_pair)
        tl.store(terms + _OF_X, of_x, is_pair)
        if backward.grad_c is not None:
            tl.store(backward.grad_c + at, grad_c, is_pair)


@triton.jit
def _sum_terms(
    pairs: _Pairs, width: Tile, terms: Pointer, item: Tile, i: Tile, column: Tile,
    begin: Tile, end: Tile,
) -> Tile:  # fmt: skip
    """Return some coordinates of the sums of row i's terms from `begin` to before `end`."""
    x_rows = _point(pairs.x, pairs.x_size, item, i, width)
    x = widen(tl.load(x_rows + column, (begin < end) & (column < width), 0.0))
    total = tl.zeros((_SUMS, _SUMMED_CHUNK), tl.float64)
    for step in range(tl.max(end - begin)):
        pair = begin + step
        is_pair, of = pair < end, terms + (item * decode(pairs.count) + pair) * _COEFFICIENTS
        j = _read(pairs.columns, item, pair, is_pair)
        y_rows = _point(pairs.y, pairs.y_size, item, j, width)
        y = widen(tl.load(y_rows + column, is_pair & (column < width), 0.0))
        s = exact_fma(tl.load(of + _K, is_pair, 0.0), y, x) + tl.load(of + _SHIFT, is_pair, 0.0) * y
        term = tl.load(of + _OF_S, is_pair, 0.0) * (tl.load(of + _LIFT, is_pair, 0.0) * s)
        total += tl.where(is_pair, term + tl.load(of + _OF_X, is_pair, 0.0) * x, 0.0)
    return total


@triton.jit
def listed_sums_kernel(
    pairs: _Pairs, width: Tile, terms: Pointer, starts: _Indices, run_sums: Pointer,
    grad_x: Pointer, OF_RUNS: tl.constexpr,
) -> None:  # fmt: skip
    """Write `run_sums` (items, runs, width) if OF_RUNS is set, and otherwise `grad_x`."""
    runs, chunks = decode(pairs.count) // _RUN, tl.cdiv(width, _SUMMED_CHUNK)
    per_item = runs if OF_RUNS else decode(pairs.x_size)
    at = (tl.program_id(0) // chunks).to(tl.int64) * _SUMS + tl.arange(0, _SUMS)[:, None]
    column = tl.program_id(0) % chunks * _SUMMED_CHUNK + tl.arange(0, _SUMMED_CHUNK)[None, :]
    item, exists = at // per_item, at < decode(pairs.items) * per_item
    if OF_RUNS:
        begin = (at - item * per_item) * _RUN
        i = _read(pairs.rows, item, begin, exists)
        exists &= i == _read(pairs.rows, item, begin + (_RUN - 1), exists)
        end = tl.where(exists, begin + _RUN, begin)
        total = _sum_terms(pairs, width, terms, item, i, column, begin, end)
        tl.store(run_sums + at * width + column, total, exists & (column < width))
    else:  # A point's pairs are a head, some whole runs, and a tail.
        i = at - item * per_item
        begin, end = _read(starts, item, i, exists), _read(starts, item, i + 1, exists)
        first_run, end_run = (begin + (_RUN - 1)) // _RUN, end // _RUN
        head_end = tl.minimum(first_run * _RUN, end)
        total = _sum_terms(pairs, width, terms, item, i, column, begin, head_end)
        for step in range(tl.max(end_run - first_run)):
            sums = run_sums + (item * runs + first_run + step) * width + column
            total += tl.load(sums, (first_run + step < end_run) & (column < width), 0.0)
        tail = tl.maximum(end_run * _RUN, head_end)
        total += _sum_terms(pairs, width, terms, item, i, column, tail, end)
        tl.store(grad_x + at * width + column, total, exists & (column < width))


def _indices(indices: Tensor | None) -> _Indices:
    return _Indices(indices, encode(0 if indices is None else indices.stride(0)))


def _measure(
    out: Tensor | None, backward: _Backward | None, *,
    x: Tensor, y: Tensor, c: float | Tensor, geometry: str, rows: Tensor | None, columns: Tensor,
) -> _Pairs:  # fmt: skip
    """Launch the kernel over the pairs, and return them as the kernels take them."""
    sizes = map(encode, (len(x), x.shape[1], y.shape[1], columns.shape[1]))
    pairs = _Pairs(x.contiguous(), y.contiguous(), _indices(rows), _indices(columns), *sizes)
    launch.run(
        listed_pair_kernel, -(-columns.numel() // _PAIRS.value), x.device, pairs, x.shape[2],
        space_argument(c, False), out, backward, geometry == "ball", warps=_WARPS,
    )  # fmt: skip
    return pairs


@host_function
def indexed_dist(*, out: Tensor, **listed: Any) -> None:
    """Write the distances into `out` (B, K)."""
    _measure(out, None, **listed)


@host_function
def indexed_dist_backward(
    *, starts: Tensor, grad: Tensor, grad_x: Tensor, grad_c: Tensor | None, **listed: Any
) -> None:
    """Write the gradient of x, and each pair's in c. `starts` says where each row's pairs begin."""
    (items, size, width), runs = grad_x.shape, grad.shape[1] // _RUN.value
    terms = grad.new_empty(grad.numel() * _COEFFICIENTS.value, dtype=torch.float64)
    run_sums = terms.new_empty(items * runs * width)
    pairs = _measure(None, _Backward(grad, grad_c, terms), **listed)
    for of_runs, sums in (True, items * runs), (False, items * size):
        programs = -(-sums // _SUMS.value) * -(-width // _SUMMED_CHUNK.value)
        launch.run(
            listed_sums_kernel, programs, grad.device, pairs, width, terms, _indices(starts),
            run_sums, grad_x, of_runs, warps=_WARPS,
        )  # fmt: skip
