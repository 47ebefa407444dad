"""The exact path: pairs that a Gram tile cannot serve, from differences in float64.

Every row takes its next flagged column at once, so the cost follows the row with the most flags.
"""

import triton
import triton.language as tl

from hyperbolic.kernels.triton.formulas import (
    add_squares,
    distance,
    distance_slope_in_c,
    length_of,
    margin_of,
    squares,
)
from hyperbolic.kernels.triton.rows import widen
from hyperbolic.kernels.triton.segments import rows_at
from hyperbolic.kernels.triton.tasks import visit

_CHUNK = tl.constexpr(16)


@triton.jit
def _load(rows_ptr, at, width, mask):
    column = at + tl.arange(0, _CHUNK)[None, :]
    return widen(tl.load(rows_ptr[:, None] + column, mask[:, None] & (column < width), 0.0))


@triton.jit
def _exact_pairs(x_rows, y_rows, xx, yy, width, mask, c):
    """As ExactPair in csrc/formulas/pairs.h: the distance, and what its gradient needs."""
    IS_DOUBLE: tl.constexpr = x_rows.dtype.element_ty == tl.float64
    sums = tl.zeros_like(xx), tl.zeros_like(xx), tl.zeros_like(xx)
    for at in range(0, width, _CHUNK):
        difference = _load(x_rows, at, width, mask) - _load(y_rows, at, width, mask)
        sums = add_squares(sums, squares(difference, IS_DOUBLE))
    gap, a_x, a_y = length_of(sums, IS_DOUBLE), 1 / margin_of(c, xx), 1 / margin_of(c, yy)
    stretch = tl.sqrt(a_x * a_y)
    r = gap * stretch
    one, scaled_c = tl.full(r.shape, 1, tl.float64), c * r * r
    d, slope = distance(one, scaled_c, tl.sqrt(scaled_c), 1 / tl.sqrt(scaled_c))
    of_c = r * r * r * distance_slope_in_c(one, d, slope, scaled_c) + slope * r * (
        a_x * xx + a_y * yy
    )
    # The derivatives of r d: along (x - y) / gap, along x, and in c.
    return r * d, gap, 2 * slope * stretch, 2 * slope * r * c * a_x, of_c


@triton.jit
def add_to_rows(rows_ptr, mask, at, width, values):
    column = at + tl.arange(0, values.shape[1])[None, :]
    inside = mask[:, None] & (column < width)
    tl.debug_barrier()  # Another thread may have written these elements last.
    tl.store(
        rows_ptr[:, None] + column,
        tl.load(rows_ptr[:, None] + column, inside, 0.0) + values,
        inside,
    )


@triton.jit
def _add_gradient(grad_rows, x_rows, y_rows, width, mask, gap, along, radial):
    scale = tl.where(gap * 2.0**500 < 1, tl.full(gap.shape, 2.0**500, tl.float64), 1.0)
    along = tl.where(gap == 0, 0.0, along / (scale * gap))  # The inverse of a tiny gap overflows.
    for at in range(0, width, _CHUNK):
        x, y = _load(x_rows, at, width, mask), _load(y_rows, at, width, mask)
        add_to_rows(
            grad_rows,
            mask,
            at,
            width,
            (scale[:, None] * (x - y)) * along[:, None] + radial[:, None] * x,
        )


@triton.jit
def repair_tile(
    is_slow,
    paths,
    own,
    other,
    grad_rows,
    order_ptr,
    width,
    matrix,
    c,
    scale,
    TASK,
    SYMMETRIC,
    SQUARED,
    L2,
):
    """Visits a tile's slow pairs. Returns each row's loss and gradient of c."""
    x_rows, xx_ptr, i = own
    y_ptr, yy_ptr, y_start, columns, first_column = other
    lane = tl.arange(0, is_slow.shape[1])
    flags = tl.sum(is_slow.to(tl.int32) << lane[None, :], 1)
    loss, grad_c = tl.zeros(i.shape, tl.float64), tl.zeros(i.shape, tl.float64)
    while tl.max((flags != 0).to(tl.int32), 0) > 0:
        is_left, bit = flags != 0, flags & -flags
        flags ^= bit
        # The exponent of the lowest set bit, as a float, is its place.
        place = tl.where(
            is_left, (bit.to(tl.float32).to(tl.int32, bitcast=True) >> 23 & 255) - 127, 0
        )
        j = first_column + place
        y_rows = y_ptr + rows_at(order_ptr, y_start, columns, j) * width
        xx, yy = tl.load(xx_ptr, is_left, 0.0), tl.load(yy_ptr + y_start + j, is_left, 0.0)
        d, gap, along, radial, of_c = _exact_pairs(x_rows, y_rows, xx, yy, width, is_left, c)
        path = tl.sum(tl.where(lane[None, :] == place[:, None], paths, 0.0), 1)
        term, weight = visit(
            d * d if SQUARED else d, path, matrix, i, j, is_left, TASK, SYMMETRIC, L2
        )
        if TASK != "gradient":
            is_left &= weight != 0
        grad_d = 2 * d * weight if SQUARED else weight
        loss, grad_c = loss + term, grad_c + tl.where(is_left, grad_d * of_c, 0.0)
        if grad_rows is not None:
            _add_gradient(
                grad_rows,
                x_rows,
                y_rows,
                width,
                is_left,
                gap,
                scale * grad_d * along,
                scale * grad_d * radial,
            )
    return loss, grad_c
