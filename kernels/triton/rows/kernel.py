"""The kernel of every row op. It takes dot products, calls a formula, and writes combinations.

`structs.py` names the vectors g, x, y and s. A program has ROWS rows, as folded tiles (`tiles.py`).
A row of up to CHUNK coordinates is read once and written once. Of a wider row, the first chunk
stays in registers, and the rest is read again for each pass.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from hyperbolic.kernels.triton import tiles
from hyperbolic.kernels.triton.formulas import exact_fma
from hyperbolic.kernels.triton.rows.clips import BallArgument, read_ball
from hyperbolic.kernels.triton.rows.structs import Coefficients, GDots, Norms, SDots, Vector
from hyperbolic.kernels.triton.scalars import decode
from hyperbolic.kernels.triton.tiles import add_squares, length_of, squares, sum_folded, widen
from hyperbolic.kernels.triton.types import Encoded, Pointer, Tile


class Inputs(NamedTuple):
    """Contiguous matrices. `grad` is None in a forward pass, and y if the op has one input."""

    grad: Pointer
    x: Pointer
    y: Pointer
    x_width: Tile
    y_width: Tile
    result_width: Tile  # The incoming gradient has this width too.


class Outputs(NamedTuple):
    result: Pointer = None
    grad_x: Pointer = None
    grad_y: Pointer = None
    grad_c: Pointer = None  # (rows) float64
    grad_factor: Pointer = None  # the same


class _Rows(NamedTuple):
    index: Tile
    is_row: Tile


class _Chunk(NamedTuple):
    """Some columns of the inputs, in their dtypes. x stands in for a vector that the op lacks."""

    column: Tile
    g: Tile
    x: Tile
    y: Tile


@triton.jit
def _load(values: Pointer, width: Tile, rows: _Rows, column: Tile) -> Tile:
    return tiles.load_folded(values + rows.index * width + column, rows.is_row & (column < width))


@triton.jit
def _store(to: Pointer, width: Tile, rows: _Rows, column: Tile, values: Tile) -> None:
    values = tiles.as_dtype(values, to.dtype.element_ty)
    tiles.store_folded(to + rows.index * width + column, values, rows.is_row & (column < width))


@triton.jit
def _chunk(inputs: Inputs, rows: _Rows, column: Tile, HAS_G: tl.constexpr) -> _Chunk:
    x = _load(inputs.x, inputs.x_width, rows, column)
    g = _load(inputs.grad, inputs.result_width, rows, column) if HAS_G else x
    y = x if inputs.y is None else _load(inputs.y, inputs.y_width, rows, column)
    return _Chunk(column, g, x, y)


@triton.jit
def _coarse(value: Tile, size: Tile) -> Tile:
    """Round a value to about 2⁻²⁴ of `size`, so that products of such values are exact."""
    return (value + size * 2.0**28) - size * 2.0**28


@triton.jit
def _split_squares(v: Tile, length: Tile) -> tuple[Tile, Tile]:
    """Return each row's squared norm as an exact high part and a small low part."""
    part = _coarse(v, length)
    return sum_folded(part * part), sum_folded((v - part) * (v + part))


@triton.jit
def _split_margin(c: Tile, high: Tile, low: Tile) -> Tile:
    """Return 1 - c (high + low), with no rounding in the large terms that cancel."""
    c_part, part = _coarse(c, c), _coarse(high, high)
    return (1 - c_part * part) - (c_part * (high - part) + (c - c_part) * high + c * low)


@triton.jit
def _dots(chunk: _Chunk, k: Tile) -> tuple[tiles.Squares, Tile, Tile, GDots]:
    """Return the dot products of s with itself, with x and with y, and those of g."""
    g, x, y = widen(chunk.g), widen(chunk.x), widen(chunk.y)
    s = exact_fma(k, y, x)
    with_g = GDots(sum_folded(g * x), sum_folded(g * y), sum_folded(g * s))
    return squares(s, chunk.x.dtype == tl.float64), sum_folded(x * s), sum_folded(y * s), with_g


@triton.jit
def _combine(
    of: Vector, base: Tile, chunk: _Chunk, k: Tile, HAS_G: tl.constexpr, HAS_S: tl.constexpr
) -> Tile:
    """Return a chunk of a linear combination."""
    if HAS_G or HAS_S or base.dtype == tl.float64:
        total = of.base * widen(base)
        if HAS_G:
            total += of.g * widen(chunk.g)
        if HAS_S:
            total += of.s * exact_fma(k, widen(chunk.y), widen(chunk.x))
    else:  # One term cannot cancel, so float32 will do. `rest` keeps its factor in range.
        size = tl.abs(of.base)
        rest = tl.where(size < 2.0**-100, 2.0**-64, tl.where(size > 2.0**100, 2.0**64, 1.0))
        factor = (of.base * (1 / rest)).to(tl.float32)
        # This point overflows anyway, but an infinite factor would make NaN of each 0.
        factor = tl.where(tl.abs(factor) > 2.0**127, tl.where(factor > 0, 1, -1) * 2.0**127, factor)
        total = base.to(tl.float32) * factor * rest
    return total


@triton.jit
def _write(
    outputs: Outputs, inputs: Inputs, rows: _Rows, chunk: _Chunk, k: Tile, of: Coefficients,
    GIVES: tl.constexpr, HAS_S: tl.constexpr,
) -> None:  # fmt: skip
    """Store a chunk of each output that is wanted and is a vector."""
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
    inputs: Inputs, outputs: Outputs, count: Encoded, given_ball: BallArgument,
    OP: tl.constexpr, GIVES: tl.constexpr, K: tl.constexpr,
    ROWS: tl.constexpr, FOLD: tl.constexpr, CHUNK: tl.constexpr, IS_WIDE: tl.constexpr,
) -> None:  # fmt: skip
    """OP, GIVES and K are the fields of a `RowOp`. IS_WIDE says if a row exceeds CHUNK."""
    IS_DOUBLE: tl.constexpr = inputs.x.dtype.element_ty == tl.float64
    HAS_S: tl.constexpr = K is not None
    HAS_G: tl.constexpr = inputs.grad is not None and GIVES != "number"
    index = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]
    rows = _Rows(index, index < decode(count))
    ball = read_ball(given_ball, tl.where(rows.is_row, index, 0))
    column, end = tiles.folded(CHUNK, FOLD), tl.maximum(inputs.x_width, inputs.y_width)
    first = _chunk(inputs, rows, column, HAS_G)

    # The first pass takes the dot products of x and y.
    of_x, of_y = squares(widen(first.x), IS_DOUBLE), squares(widen(first.y), IS_DOUBLE)
    xy = sum_folded(widen(first.x) * widen(first.y))
    if IS_WIDE:
        for at in range(CHUNK, end, CHUNK):
            chunk = _chunk(inputs, rows, at + column, False)
            of_x = add_squares(of_x, squares(widen(chunk.x), IS_DOUBLE))
            of_y = add_squares(of_y, squares(widen(chunk.y), IS_DOUBLE))
            xy += sum_folded(widen(chunk.x) * widen(chunk.y))
    x_length, x_margin = length_of(of_x, IS_DOUBLE), 1 - ball.c * of_x.plain
    if IS_DOUBLE and HAS_S:  # The squares of float64 are rounded, which a margin cannot afford.
        high, low = _split_squares(first.x, x_length)
        if IS_WIDE:
            for at in range(CHUNK, end, CHUNK):
                chunk = _chunk(inputs, rows, at + column, False)
                more_high, more_low = _split_squares(chunk.x, x_length)
                high, low = high + more_high, low + more_low
        x_margin = _split_margin(ball.c, high, low)
    norms = Norms(of_x.plain, x_length, of_y.plain, length_of(of_y, IS_DOUBLE), x_margin, xy)

    # The second pass takes the dot products with s and g.
    k = K(ball, norms) if HAS_S else tl.zeros_like(x_length)
    of_s, xs, ys, g = _dots(first, k)
    if IS_WIDE:
        for at in range(CHUNK, end, CHUNK):
            more_s, more_xs, more_ys, more = _dots(_chunk(inputs, rows, at + column, HAS_G), k)
            of_s, xs, ys = add_squares(of_s, more_s), xs + more_xs, ys + more_ys
            g = GDots(g.x + more.x, g.y + more.y, g.s + more.s)
    if GIVES == "number" and inputs.grad is not None:
        g = GDots(widen(tl.load(inputs.grad + index, rows.is_row, 0.0)), g.y, g.s)
    of = OP(ball, norms, SDots(of_s.plain, xs, ys, length_of(of_s, IS_DOUBLE)), g)

    # The last pass writes the combinations.
    if GIVES == "number" and outputs.result is not None:
        tl.store(outputs.result + index, of.result.base, rows.is_row)
    if outputs.grad_c is not None:
        tl.store(outputs.grad_c + index, of.grad_c, rows.is_row)
    if outputs.grad_factor is not None:
        tl.store(outputs.grad_factor + index, of.grad_factor, rows.is_row)
    _write(outputs, inputs, rows, first, k, of, GIVES, HAS_S)
    if IS_WIDE:
        for at in range(CHUNK, end, CHUNK):
            chunk = _chunk(inputs, rows, at + column, HAS_G)
            _write(outputs, inputs, rows, chunk, k, of, GIVES, HAS_S)
