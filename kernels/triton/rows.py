"""The skeleton of every row op, and the fused Möbius matvec.

A row of up to BLOCK_D elements is read once and written once. Of a WIDE row, the first chunk stays
in registers and the rest is read again for each pass.
"""

import triton
import triton.language as tl

from hyperbolic.kernels.triton.formulas import (
    add_squares,
    curvature_of,
    from_bits,
    length_of,
    split_margin,
    split_squares,
    squares,
)
from hyperbolic.kernels.triton.types import Group, Pointer, Tile

_SCALARS = ["rows", "c_bits", "floor_bits", "clip_bits", "tangent_clip_bits", "ceiling_bits"]


@triton.jit
def _ball(c_ptr: Pointer, c: Tile, floor: Tile, clip: Tile, tangent: Tile, ceiling: Tile) -> Group:
    c = curvature_of(c_ptr, c)
    return c, from_bits(clip), from_bits(tangent), from_bits(ceiling), from_bits(floor)


@triton.jit
def _load(pointer: Pointer, width: Tile, at: Group, start: Tile, BLOCK_D: tl.constexpr) -> Tile:
    """A chunk of contiguous rows, in their own dtype. `at` is (row indices, which are real)."""
    columns = start + tl.arange(0, BLOCK_D)[None, :]
    return tl.load(
        pointer + at[0][:, None] * width + columns, at[1][:, None] & (columns < width), 0.0
    )


@triton.jit
def _store(pointer: Pointer, width: Tile, at: Group, start: Tile, values: Tile) -> None:
    columns = start + tl.arange(0, values.shape[1])[None, :]
    if pointer.dtype.element_ty != tl.float64:
        values = values.to(tl.float32)
    tl.store(pointer + at[0][:, None] * width + columns, values, at[1][:, None] & (columns < width))


@triton.jit
def widen(values: Tile) -> Tile:
    return values if values.dtype == tl.float64 else values.to(tl.float32).to(tl.float64)


@triton.jit
def _chunk(
    pointers: Group, widths: Group, at: Group, start: Tile, BLOCK_D: tl.constexpr, G: tl.constexpr
) -> Group:
    """(g, x, y); x stands in for a vector that the op does not have."""
    x = _load(pointers[1], widths[1], at, start, BLOCK_D)
    g = _load(pointers[0], widths[0], at, start, BLOCK_D) if G else x
    return g, x, x if pointers[2] is None else _load(pointers[2], widths[2], at, start, BLOCK_D)


@triton.jit
def _dots(chunk: Group, k: Tile) -> Group:
    g, x, y = widen(chunk[0]), widen(chunk[1]), widen(chunk[2])
    s = tl.fma(k[:, None], y, x)
    of_s = squares(s, chunk[1].dtype == tl.float64)
    return (
        of_s,
        (tl.sum(x * s, 1), tl.sum(y * s, 1)),
        (tl.sum(g * x, 1), tl.sum(g * y, 1), tl.sum(g * s, 1)),
    )


@triton.jit
def _combine(
    of: Group, chunk: Group, k: Tile, G: tl.constexpr, OWN: tl.constexpr, S: tl.constexpr
) -> Tile:
    """A multiple of x (OWN = 1) or of y (2), and perhaps of g and of s."""
    total = of[OWN][:, None] * widen(chunk[OWN])
    if G:
        total += of[0][:, None] * widen(chunk[0])
    if S:
        total += of[3][:, None] * tl.fma(k[:, None], widen(chunk[2]), widen(chunk[1]))
    return total


@triton.jit
def _write(
    outputs: Group, widths: Group, at: Group, start: Tile, chunk: Group, k: Tile, of: Group,
    GIVES: tl.constexpr, S: tl.constexpr,
) -> None:  # fmt: skip
    if outputs[0] is not None and GIVES != "number":
        result = _combine(of[0], chunk, k, False, 2 if GIVES == "y" else 1, S)
        _store(outputs[0], widths[0], at, start, result)
    if outputs[1] is not None:
        _store(outputs[1], widths[1], at, start, _combine(of[1], chunk, k, GIVES == "x", 1, S))
    if outputs[2] is not None:
        _store(outputs[2], widths[2], at, start, _combine(of[2], chunk, k, GIVES != "number", 2, S))


@triton.jit(do_not_specialize=_SCALARS)
def row_kernel(
    grad_ptr: Pointer, x_ptr: Pointer, y_ptr: Pointer, out_ptr: Pointer, grad_x_ptr: Pointer,
    grad_y_ptr: Pointer, grad_c_ptr: Pointer,
    rows: tl.int64, x_width: Tile, y_width: Tile,
    c_ptr: Pointer, c_bits: tl.int64, floor_bits: tl.int64,
    clip_bits: tl.int64, tangent_clip_bits: tl.int64, ceiling_bits: tl.int64,
    OP: tl.constexpr, GIVES: tl.constexpr, K: tl.constexpr,
    BLOCK_ROWS: tl.constexpr, BLOCK_D: tl.constexpr, WIDE: tl.constexpr,
) -> None:  # fmt: skip
    """Forward if `out_ptr` is given, else backward."""
    row = tl.program_id(0).to(tl.int64) * BLOCK_ROWS + tl.arange(0, BLOCK_ROWS)
    at = row, row < rows
    ball = _ball(c_ptr, c_bits, floor_bits, clip_bits, tangent_clip_bits, ceiling_bits)
    widths = y_width if GIVES == "y" else x_width, x_width, y_width
    end = tl.maximum(x_width, y_width)
    IS_DOUBLE: tl.constexpr = x_ptr.dtype.element_ty == tl.float64
    HAS_S: tl.constexpr = K is not None
    HAS_G: tl.constexpr = grad_ptr is not None and GIVES != "number"
    first = _chunk((grad_ptr, x_ptr, y_ptr), widths, at, 0, BLOCK_D, HAS_G)

    of_x, of_y = squares(widen(first[1]), IS_DOUBLE), squares(widen(first[2]), IS_DOUBLE)
    if WIDE:
        for start in range(BLOCK_D, end, BLOCK_D):
            chunk = _chunk((grad_ptr, x_ptr, y_ptr), widths, at, start, BLOCK_D, False)
            of_x = add_squares(of_x, squares(widen(chunk[1]), IS_DOUBLE))
            of_y = add_squares(of_y, squares(widen(chunk[2]), IS_DOUBLE))
    x_length, x_margin = length_of(of_x, IS_DOUBLE), 1 - ball[0] * of_x[0]
    if IS_DOUBLE and HAS_S:
        high, low = split_squares(first[1], x_length)
        if WIDE:
            for start in range(BLOCK_D, end, BLOCK_D):
                rest = split_squares(_load(x_ptr, x_width, at, start, BLOCK_D), x_length)
                high, low = high + rest[0], low + rest[1]
        x_margin = split_margin(ball[0], high, low)
    norms = of_x[0], x_length, of_y[0], length_of(of_y, IS_DOUBLE), x_margin

    k = tl.zeros_like(norms[0]) if K is None else K(ball, norms)
    of_s, with_s, g = _dots(first, k)
    if WIDE:
        for start in range(BLOCK_D, end, BLOCK_D):
            chunk = _chunk((grad_ptr, x_ptr, y_ptr), widths, at, start, BLOCK_D, HAS_G)
            more = _dots(chunk, k)
            of_s, g = add_squares(of_s, more[0]), add_squares(g, more[2])
            with_s = with_s[0] + more[1][0], with_s[1] + more[1][1]
    if GIVES == "number" and grad_ptr is not None:
        g = widen(tl.load(grad_ptr + row, at[1], 0.0)), g[1], g[2]
    of = OP(ball, norms, (of_s[0], with_s[0], with_s[1], length_of(of_s, IS_DOUBLE)), g)

    if GIVES == "number" and out_ptr is not None:
        tl.store(out_ptr + row, of[0][1], at[1])
    if grad_c_ptr is not None:
        tl.store(grad_c_ptr + row, of[3], at[1])
    _write((out_ptr, grad_x_ptr, grad_y_ptr), widths, at, 0, first, k, of, GIVES, HAS_S)
    if WIDE:
        for start in range(BLOCK_D, end, BLOCK_D):
            chunk = _chunk((grad_ptr, x_ptr, y_ptr), widths, at, start, BLOCK_D, HAS_G)
            _write((out_ptr, grad_x_ptr, grad_y_ptr), widths, at, start, chunk, k, of, GIVES, HAS_S)


@triton.jit(do_not_specialize=_SCALARS)
def matvec_kernel(
    m_ptr: Pointer, x_ptr: Pointer, out_ptr: Pointer, product_ptr: Pointer,
    rows: tl.int64, in_width: Tile, out_width: Tile,
    c_ptr: Pointer, c_bits: tl.int64, floor_bits: tl.int64,
    clip_bits: tl.int64, tangent_clip_bits: tl.int64, ceiling_bits: tl.int64,
    OP: tl.constexpr, BLOCK_ROWS: tl.constexpr, BLOCK_IN: tl.constexpr, BLOCK_OUT: tl.constexpr,
) -> None:  # fmt: skip
    """The product, both norms, the scale and the clip, for an output row that fits a tile."""
    row = tl.program_id(0).to(tl.int64) * BLOCK_ROWS + tl.arange(0, BLOCK_ROWS)
    at, m_row = (row, row < rows), tl.arange(0, BLOCK_OUT).to(tl.int64)
    product = tl.zeros((BLOCK_ROWS, BLOCK_OUT), tl.float32)
    xx = tl.zeros((BLOCK_ROWS,), tl.float64)
    for start in range(0, in_width, BLOCK_IN):
        x = _load(x_ptr, in_width, at, start, BLOCK_IN).to(tl.float32)
        m = _load(m_ptr, in_width, (m_row, m_row < out_width), start, BLOCK_IN).to(tl.float32)
        product += tl.dot(x, tl.trans(m), input_precision="tf32x3")
        xx += tl.sum(widen(x) * widen(x), 1)
    yy = tl.sum(widen(product) * widen(product), 1)

    ball = _ball(c_ptr, c_bits, floor_bits, clip_bits, tangent_clip_bits, ceiling_bits)
    of = OP(ball, (xx, tl.sqrt(xx), yy, tl.sqrt(yy)), (xx, xx, xx, xx), (xx, xx, xx))
    _store(out_ptr, out_width, at, 0, of[0][2][:, None] * widen(product))
    if product_ptr is not None:
        _store(product_ptr, out_width, at, 0, product)
