"""The skeleton of every row op: dot products, the op's coefficients, and linear combinations.

A row of up to CHUNK elements is read once and written once. Of a wider row, the first chunk stays
in registers and the rest is read again for each pass.
"""

from typing import NamedTuple

import triton
import triton.language as tl
from torch import Tensor

from hyperbolic.kernels.interface import Rows
from hyperbolic.kernels.triton import launch
from hyperbolic.kernels.triton.formulas import exact_fma
from hyperbolic.kernels.triton.rows.ball import SealedBall, seal_ball, unseal_ball
from hyperbolic.kernels.triton.rows.ops import ROW_OPS
from hyperbolic.kernels.triton.rows.shapes import (
    Coefficients,
    Combination,
    GradDots,
    MixDots,
    Norms,
)
from hyperbolic.kernels.triton.space import seal, unseal
from hyperbolic.kernels.triton.tiles import (
    Squares,
    add_squares,
    as_dtype,
    folded,
    length_of,
    load_folded,
    squares,
    store_folded,
    sum_folded,
    widen,
)
from hyperbolic.kernels.triton.types import Pointer, Sealed, Tile

_THREADS = 128
_MOST_CHUNK = 1024


class Inputs(NamedTuple):
    grad: Pointer
    x: Pointer
    y: Pointer
    x_width: Tile
    y_width: Tile
    result_width: Tile  # and the incoming gradient's


class Outputs(NamedTuple):
    result: Pointer = None
    grad_x: Pointer = None
    grad_y: Pointer = None
    grad_c: Pointer = None  # (rows) float64


class _Rows(NamedTuple):
    index: Tile
    is_real: Tile


class _Chunk(NamedTuple):
    """In the inputs' dtypes. x stands in for a vector that the op does not have."""

    column: Tile
    g: Tile
    x: Tile
    y: Tile


@triton.jit
def _load(values: Pointer, width: Tile, rows: _Rows, column: Tile) -> Tile:
    return load_folded(values + rows.index * width + column, rows.is_real & (column < width))


@triton.jit
def _store(to: Pointer, width: Tile, rows: _Rows, column: Tile, values: Tile) -> None:
    values = as_dtype(values, to.dtype.element_ty)
    store_folded(to + rows.index * width + column, values, rows.is_real & (column < width))


@triton.jit
def _chunk(inputs: Inputs, rows: _Rows, column: Tile, HAS_G: tl.constexpr) -> _Chunk:
    x = _load(inputs.x, inputs.x_width, rows, column)
    g = _load(inputs.grad, inputs.result_width, rows, column) if HAS_G else x
    return _Chunk(
        column, g, x, x if inputs.y is None else _load(inputs.y, inputs.y_width, rows, column)
    )


@triton.jit
def _coarse(value: Tile, size: Tile) -> Tile:
    """Rounded to a grid on which products are exact."""
    return (value + size * 2.0**28) - size * 2.0**28


@triton.jit
def _split_squares(v: Tile, length: Tile) -> tuple[Tile, Tile]:
    """As SplitNorm2 in real.h: each row's exact high part, and its low part."""
    part = _coarse(v, length)
    return sum_folded(part * part), sum_folded((v - part) * (v + part))


@triton.jit
def _split_margin(c: Tile, high: Tile, low: Tile) -> Tile:
    c_part, part = _coarse(c, c), _coarse(high, high)
    return (1 - c_part * part) - (c_part * (high - part) + (c - c_part) * high + c * low)


@triton.jit
def _dots(chunk: _Chunk, k: Tile) -> tuple[Squares, Tile, Tile, GradDots]:
    """s with itself, with x and with y, and g with each."""
    g, x, y = widen(chunk.g), widen(chunk.x), widen(chunk.y)
    s = exact_fma(k, y, x)
    with_g = GradDots(sum_folded(g * x), sum_folded(g * y), sum_folded(g * s))
    return squares(s, chunk.x.dtype == tl.float64), sum_folded(x * s), sum_folded(y * s), with_g


@triton.jit
def _combine(
    of: Combination, own: Tile, chunk: _Chunk, k: Tile, HAS_G: tl.constexpr, HAS_S: tl.constexpr
) -> Tile:
    if HAS_G or HAS_S or own.dtype == tl.float64:
        total = of.own * widen(own)
        if HAS_G:
            total += of.g * widen(chunk.g)
        if HAS_S:
            total += of.s * exact_fma(k, widen(chunk.y), widen(chunk.x))
    else:  # One term cannot cancel, so float32 serves, given a second factor for the range.
        size = tl.abs(of.own)
        rest = tl.where(size < 2.0**-100, 2.0**-64, tl.where(size > 2.0**100, 2.0**64, 1.0))
        factor = (of.own * (1 / rest)).to(tl.float32)
        # This point overflows anyway, but an infinite factor would make NaN of each 0.
        factor = tl.where(tl.abs(factor) > 2.0**127, tl.where(factor > 0, 1, -1) * 2.0**127, factor)
        total = own.to(tl.float32) * factor * rest
    return total


@triton.jit
def _write(
    outputs: Outputs, inputs: Inputs, rows: _Rows, chunk: _Chunk, k: Tile, of: Coefficients,
    GIVES: tl.constexpr, HAS_S: tl.constexpr,
) -> None:  # fmt: skip
    if outputs.result is not None and GIVES != "number":
        result = _combine(of.result, chunk.y if GIVES == "y" else chunk.x, chunk, k, False, HAS_S)
        _store(outputs.result, inputs.result_width, rows, chunk.column, result)
    if outputs.grad_x is not None:
        grad_x = _combine(of.grad_x, chunk.x, chunk, k, GIVES == "x", HAS_S)
        _store(outputs.grad_x, inputs.x_width, rows, chunk.column, grad_x)
    if outputs.grad_y is not None:
        grad_y = _combine(of.grad_y, chunk.y, chunk, k, GIVES != "number", HAS_S)
        _store(outputs.grad_y, inputs.y_width, rows, chunk.column, grad_y)


@triton.jit
def row_kernel(
    inputs: Inputs, outputs: Outputs, count: Sealed, sealed_ball: SealedBall,
    OP: tl.constexpr, GIVES: tl.constexpr, K: tl.constexpr,
    ROWS: tl.constexpr, FOLD: tl.constexpr, CHUNK: tl.constexpr, IS_WIDE: tl.constexpr,
) -> None:  # fmt: skip
    IS_DOUBLE: tl.constexpr = inputs.x.dtype.element_ty == tl.float64
    HAS_S: tl.constexpr = K is not None
    HAS_G: tl.constexpr = inputs.grad is not None and GIVES != "number"
    index = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]
    rows, ball = _Rows(index, index < unseal(count)), unseal_ball(sealed_ball)
    column, end = folded(CHUNK, FOLD), tl.maximum(inputs.x_width, inputs.y_width)
    first = _chunk(inputs, rows, column, HAS_G)

    of_x, of_y = squares(widen(first.x), IS_DOUBLE), squares(widen(first.y), IS_DOUBLE)
    xy = sum_folded(widen(first.x) * widen(first.y))
    if IS_WIDE:
        for at in range(CHUNK, end, CHUNK):
            chunk = _chunk(inputs, rows, at + column, False)
            of_x = add_squares(of_x, squares(widen(chunk.x), IS_DOUBLE))
            of_y = add_squares(of_y, squares(widen(chunk.y), IS_DOUBLE))
            xy += sum_folded(widen(chunk.x) * widen(chunk.y))
    x_length, x_margin = length_of(of_x, IS_DOUBLE), 1 - ball.c * of_x.plain
    if IS_DOUBLE and HAS_S:
        high, low = _split_squares(first.x, x_length)
        if IS_WIDE:
            for at in range(CHUNK, end, CHUNK):
                chunk = _chunk(inputs, rows, at + column, False)
                more_high, more_low = _split_squares(chunk.x, x_length)
                high, low = high + more_high, low + more_low
        x_margin = _split_margin(ball.c, high, low)
    norms = Norms(of_x.plain, x_length, of_y.plain, length_of(of_y, IS_DOUBLE), x_margin, xy)

    k = K(ball, norms) if HAS_S else tl.zeros_like(x_length)
    of_s, xs, ys, g = _dots(first, k)
    if IS_WIDE:
        for at in range(CHUNK, end, CHUNK):
            more_s, more_xs, more_ys, more = _dots(_chunk(inputs, rows, at + column, HAS_G), k)
            of_s, xs, ys = add_squares(of_s, more_s), xs + more_xs, ys + more_ys
            g = GradDots(g.x + more.x, g.y + more.y, g.s + more.s)
    if GIVES == "number" and inputs.grad is not None:
        g = GradDots(widen(tl.load(inputs.grad + index, rows.is_real, 0.0)), g.y, g.s)
    of = OP(ball, norms, MixDots(of_s.plain, xs, ys, length_of(of_s, IS_DOUBLE)), g)

    if GIVES == "number" and outputs.result is not None:
        tl.store(outputs.result + index, of.result.own, rows.is_real)
    if outputs.grad_c is not None:
        tl.store(outputs.grad_c + index, of.grad_c, rows.is_real)
    _write(outputs, inputs, rows, first, k, of, GIVES, HAS_S)
    if IS_WIDE:
        for at in range(CHUNK, end, CHUNK):
            chunk = _chunk(inputs, rows, at + column, HAS_G)
            _write(outputs, inputs, rows, chunk, k, of, GIVES, HAS_S)


def run_rows(call: Rows, grad: Tensor | None, outputs: Outputs) -> None:
    """Forward without `grad`, and backward with it. The outputs are contiguous."""
    op, x = ROW_OPS[call.kernel], call.x.contiguous()
    y = None if call.y is None else call.y.contiguous()
    (count, x_width), y_width = x.shape, (x if y is None else y).shape[1]
    grad = None if grad is None else grad.contiguous()
    inputs = Inputs(grad, x, y, x_width, y_width, y_width if op.gives == "y" else x_width)
    # A row gets as few lanes as the registers allow, since each of them repeats its scalar work.
    per_packet = 2 if x.element_size() == 8 else 4
    per_lane = per_packet * (8 if y is None and grad is None else 4)
    chunk = launch.block_size(max(x_width, y_width), per_packet, _MOST_CHUNK)
    lanes = max(chunk // per_lane, min(chunk // per_packet, 2))
    rows = _THREADS // lanes
    ball = seal_ball(call.space, (x if outputs.result is None else outputs.result).dtype)
    launch.run(
        row_kernel, -(-count // rows), x.device, inputs, outputs, seal(count), ball,
        *op, rows, lanes * per_packet, chunk, max(x_width, y_width) > chunk,
    )  # fmt: skip
