"""The exact path: pairs that a Gram tile cannot serve, from differences in float64.

Every row takes its next flagged column at once, so the cost follows the row with the most flags.
"""

import triton
import triton.language as tl

from hyperbolic.kernels.triton.formulas import add_squares, exact_pair, length_of, squares
from hyperbolic.kernels.triton.rows import widen
from hyperbolic.kernels.triton.segments import rows_at
from hyperbolic.kernels.triton.tasks import visit
from hyperbolic.kernels.triton.types import Group, Pointer, Tile

_CHUNK = tl.constexpr(16)


@triton.jit
def _load(rows_ptr: Pointer, at: Tile, width: Tile, mask: Tile) -> Tile:
    column = at + tl.arange(0, _CHUNK)[None, :]
    return widen(tl.load(rows_ptr[:, None] + column, mask[:, None] & (column < width), 0.0))


@triton.jit
def _gaps(x_rows: Pointer, y_rows: Pointer, width: Tile, mask: Tile) -> Tile:
    IS_DOUBLE: tl.constexpr = x_rows.dtype.element_ty == tl.float64
    zeros = tl.zeros(mask.shape, tl.float64)
    sums = zeros, zeros, zeros
    for at in range(0, width, _CHUNK):
        difference = _load(x_rows, at, width, mask) - _load(y_rows, at, width, mask)
        sums = add_squares(sums, squares(difference, IS_DOUBLE))
    return length_of(sums, IS_DOUBLE)


@triton.jit
def add_to_rows(rows_ptr: Pointer, mask: Tile, at: Tile, width: Tile, values: Tile) -> None:
    column = at + tl.arange(0, values.shape[1])[None, :]
    inside = mask[:, None] & (column < width)
    tl.debug_barrier()  # Another thread may have written these elements last.
    tl.store(
        rows_ptr[:, None] + column,
        tl.load(rows_ptr[:, None] + column, inside, 0.0) + values,
        inside,
    )


@triton.jit
def _add_gradient(
    grad_rows: Pointer, x_rows: Pointer, y_rows: Pointer, width: Tile, mask: Tile, gap: Tile,
    along: Tile, radial: Tile,
) -> None:  # fmt: skip
    # The inverse of a tiny gap overflows.
    scale = tl.where(gap * 2.0**500 < 1, tl.full(gap.shape, 2.0**500, tl.float64), 1.0)
    along = tl.where(gap == 0, 0.0, along / (scale * gap))
    for at in range(0, width, _CHUNK):
        x, y = _load(x_rows, at, width, mask), _load(y_rows, at, width, mask)
        gradient = (scale[:, None] * (x - y)) * along[:, None] + radial[:, None] * x
        add_to_rows(grad_rows, mask, at, width, gradient)


@triton.jit
def repair_tile(
    is_slow: Tile, paths: Tile, own: Group, other: Group, grad_rows: Pointer, order_ptr: Pointer,
    matrix: Group,
    TASK: tl.constexpr, SYMMETRIC: tl.constexpr, SQUARED: tl.constexpr, L2: tl.constexpr,
) -> Group:  # fmt: skip
    """Visits a tile's slow pairs. Returns each row's loss and gradient of c."""
    x_rows, xx_ptr, i, width, c, floor, scale = own
    y_ptr, yy_ptr, y_start, columns, first_column = other
    lane = tl.arange(0, is_slow.shape[1])
    flags = tl.sum(is_slow.to(tl.int32) << lane[None, :], 1)
    loss, grad_c = tl.zeros(i.shape, tl.float64), tl.zeros(i.shape, tl.float64)
    while tl.max((flags != 0).to(tl.int32), 0) > 0:
        is_left, bit = flags != 0, flags & -flags
        flags ^= bit
        # The exponent of the lowest set bit, as a float, is its place.
        exponent = bit.to(tl.float32).to(tl.int32, bitcast=True) >> 23 & 255
        place = tl.where(is_left, exponent - 127, 0)
        j = first_column + place
        y_rows = y_ptr + rows_at(order_ptr, y_start, columns, j) * width
        xx, yy = tl.load(xx_ptr, is_left, 0.0), tl.load(yy_ptr + y_start + j, is_left, 0.0)
        gap = _gaps(x_rows, y_rows, width, is_left)
        d, along, radial, _, of_c = exact_pair(gap, xx, yy, c, floor)
        path = tl.sum(tl.where(lane[None, :] == place[:, None], paths, 0.0), 1)
        value = d * d if SQUARED else d
        term, weight = visit(value, path, matrix, i, j, is_left, TASK, SYMMETRIC, L2)
        if TASK != "gradient":
            is_left &= weight != 0
        grad_d = 2 * d * weight if SQUARED else weight
        loss, grad_c = loss + term, grad_c + tl.where(is_left, grad_d * of_c, 0.0)
        if grad_rows is not None:
            along, radial = scale * grad_d * along, scale * grad_d * radial
            _add_gradient(grad_rows, x_rows, y_rows, width, is_left, gap, along, radial)
    return loss, grad_c
