"""A step of Riemannian Adam or SGD, taken in place. `kernels/steps.py` describes its arguments.

Every vector of a step is a combination of the point x, the gradient g and the momentum m. Far out
on the hyperboloid, g and m lie almost along x, and their dot products would lose the rest. So the
kernel takes three passes over a row, of which the later ones find it in the cache:

- The first finds the multiples of x in g and m.
- The second takes the dot products of what is left of them, which is their parts across x.
- The third writes the new point y and the new momentum, as `rows/moves.py` combines them.
"""

from typing import Any, NamedTuple

import triton
import triton.language as tl
from torch import Tensor

from hyperbolic.kernels import tuning
from hyperbolic.kernels.steps import StepRule
from hyperbolic.kernels.triton import launch, tiles
from hyperbolic.kernels.triton.formulas import clamp, margin_of
from hyperbolic.kernels.triton.ops import host_function
from hyperbolic.kernels.triton.rows import moves
from hyperbolic.kernels.triton.rows.clips import BallArgument, ball_argument, read_ball
from hyperbolic.kernels.triton.rows.moves import Frame, InFrame, norm2, plus, plus_x, times
from hyperbolic.kernels.triton.rows.structs import Ball
from hyperbolic.kernels.triton.scalars import decode, decode_float, encode, encode_float
from hyperbolic.kernels.triton.tiles import folded, folded_shape, sum_folded, widen
from hyperbolic.kernels.triton.types import Encoded, Pointer, Struct, Tile


class _Matrix(NamedTuple):
    first: Pointer
    stride: Tile
    width: Tile


class _Arrays(NamedTuple):
    """The arrays of `Step`. An absent one has None for its pointer."""

    x: _Matrix
    grad: _Matrix
    momentum: _Matrix
    variance: _Matrix
    x_time: _Matrix
    grad_time: _Matrix
    momentum_time: _Matrix


class _Signed(NamedTuple):
    """A number as the difference of two, since an encoded float has no sign."""

    positive: Encoded
    negative: Encoded


class _Rows(NamedTuple):
    index: Tile  # the row in the gradient
    point: Tile  # the row in the other arrays
    is_row: Tile
    x_in_gradient: Tile  # the multiple of x in the gradient
    x_in_momentum: Tile


@triton.jit
def _value(number: Struct) -> Tile:
    """Return a number of the rule, each of which reaches the kernel as a `_Signed`."""
    return decode_float(number.positive) - decode_float(number.negative)


@triton.jit
def _load(matrix: _Matrix, row: Tile, is_row: Tile, column: Tile) -> Tile:
    at = matrix.first + row * matrix.stride + column
    return widen(tiles.load_folded(at, is_row & (column < matrix.width)))


@triton.jit
def _store(matrix: _Matrix, rows: _Rows, column: Tile, values: Tile) -> None:
    at = matrix.first + rows.point * matrix.stride + column
    tiles.store_folded(at, values.to(at.dtype.element_ty), rows.is_row & (column < matrix.width))


@triton.jit
def _number(matrix: _Matrix, row: Tile, is_row: Tile) -> Tile:
    """Return the first column of these rows, or 0 if the array is absent."""
    number = tl.zeros(row.shape, tl.float64)
    if matrix.first is not None:
        number = widen(tl.load(matrix.first + row * matrix.stride, is_row, 0.0))
    return number


@triton.jit
def _fill(matrix: _Matrix, rows: _Rows, column: Tile, number: Tile, CHUNK: tl.constexpr) -> None:
    """Write each row's number into all of its columns, if the array is present."""
    if matrix.first is not None:
        for at in range(0, matrix.width, CHUNK):
            _store(matrix, rows, at + column, tl.broadcast(number, column)[0])


@triton.jit
def _split(arrays: _Arrays, rows: _Rows, column: Tile) -> InFrame:
    """Return some coordinates of x, and of g and m less their multiples of x."""
    x = _load(arrays.x, rows.point, rows.is_row, column)
    g = _load(arrays.grad, rows.index, rows.is_row, column) - rows.x_in_gradient * x
    m = tl.zeros_like(x)
    if arrays.momentum.first is not None:
        m = _load(arrays.momentum, rows.point, rows.is_row, column) - rows.x_in_momentum * x
    return InFrame(x, g, m)


@triton.jit
def _combined(of: InFrame, at: InFrame) -> Tile:
    """Return the coordinates of the vector that has the coefficients `of`."""
    return of.x * at.x + of.g * at.g + of.m * at.m


@triton.jit
def _advance(
    rule: StepRule, gradient: InFrame, momentum: InFrame, variance: Tile, gradient_norm2: Tile,
    IS_ADAM: tl.constexpr,
) -> tuple[InFrame, InFrame, Tile]:  # fmt: skip
    """Return the tangent vector u to move by, the new momentum, and the new variance."""
    momentum = times(momentum, _value(rule.momentum_decay))
    momentum = plus(momentum, times(gradient, _value(rule.gradient_weight)))
    u = times(gradient, -_value(rule.gradient_rate))
    u = plus(u, times(momentum, -_value(rule.momentum_rate)))
    if IS_ADAM:
        keep, scale = _value(rule.variance_decay), _value(rule.variance_scale)
        variance = keep * variance + (1 - keep) * gradient_norm2
        u = times(u, 1 / (tl.sqrt(scale * variance) + _value(rule.variance_eps)))
    return u, momentum, variance


@triton.jit
def _multiple_of_point(
    arrays: _Arrays, rows: _Rows, ball: Ball, frame: Frame, momentum: InFrame, time: Tile
) -> Tile:
    """Return the multiple of the point in a momentum that is not tangent to the hyperboloid.

    geoopt starts SGD's momentum like that. A multiple that may be mere rounding counts as 0.
    """
    normal = tl.zeros_like(time)
    if arrays.momentum_time.first is not None:
        of_time = _number(arrays.momentum_time, rows.point, rows.is_row) * time
        excess = of_time - momentum.x * frame.xx
        terms2 = of_time * of_time + frame.xx * norm2(frame, momentum, 1)
        IS_DOUBLE: tl.constexpr = arrays.x.first.dtype.element_ty == tl.float64
        is_significant = excess * excess > terms2 * (2.0**-96 if IS_DOUBLE else 2.0**-38)
        normal = tl.where(is_significant, ball.c * excess, 0.0)
    return normal


@triton.jit
def step_kernel(
    arrays: _Arrays, sparse_rows: Pointer, count: Encoded, points: Encoded,
    given_ball: BallArgument, rule: StepRule,
    ON_BALL: tl.constexpr, FOLLOWS_GEODESIC: tl.constexpr,
    ROWS: tl.constexpr, FOLD: tl.constexpr, CHUNK: tl.constexpr,
) -> None:  # fmt: skip
    """Step the `count` rows of the gradient. `sparse_rows` says which of the `points` they move."""
    IS_ADAM: tl.constexpr = arrays.variance.first is not None
    index = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]
    is_row, point, column = index < decode(count), index, folded(CHUNK, FOLD)
    if sparse_rows is not None:
        point = clamp(tl.load(sparse_rows + index, is_row, 0), 0, decode(points) - 1)
    ball, zeros = read_ball(given_ball, 0), tl.zeros((ROWS, 1), tl.float64)

    rows, xx, xg, xm = _Rows(index, point, is_row, zeros, zeros), zeros, zeros, zeros
    for at in range(0, arrays.x.width, CHUNK):
        v = _split(arrays, rows, at + column)
        xx += sum_folded(v.x * v.x)
        xg += sum_folded(v.x * v.g)
        xm += sum_folded(v.x * v.m)
    per_xx = tl.where(xx * 2.0**600 > 1, 1 / xx, 0.0)
    rows, gg, gm, mm = _Rows(index, point, is_row, xg * per_xx, xm * per_xx), zeros, zeros, zeros
    for at in range(0, arrays.x.width, CHUNK):
        v = _split(arrays, rows, at + column)
        gg += sum_folded(v.g * v.g)
        gm += sum_folded(v.g * v.m)
        mm += sum_folded(v.m * v.m)

    frame, m = Frame(xx, gg, gm, mm), InFrame(rows.x_in_momentum, zeros, zeros + 1)
    variance, decay = _number(arrays.variance, point, is_row), _value(rule.weight_decay)
    y_time, m_time = zeros, zeros
    # `gradient` is the Riemannian gradient with weight decay, and `size2` is its squared length.
    if ON_BALL:
        half = 0.5 * margin_of(ball, xx).value
        gradient = times(InFrame(rows.x_in_gradient + decay, zeros + 1, zeros), half * half)
        size2 = norm2(frame, gradient, 1) / (half * half)
        u, m, variance = _advance(rule, gradient, m, variance, size2, IS_ADAM)
        u = moves.geodesic_gap(ball, frame, u) if FOLLOWS_GEODESIC else u
        y, m = moves.move_on_ball(ball, frame, u, m)
    else:
        height2, time = 1 + ball.c * xx, tl.sqrt(1 / ball.c + xx)
        along = rows.x_in_gradient + _number(arrays.grad_time, index, is_row) / time + 2 * decay
        gradient = InFrame(along * height2, zeros + 1, zeros)
        normal = _multiple_of_point(arrays, rows, ball, frame, m, time)
        size2 = norm2(frame, gradient, 1 / height2)
        u, m, variance = _advance(rule, gradient, plus_x(m, -normal), variance, size2, IS_ADAM)
        y, m = moves.move_on_hyperboloid(ball, frame, u, m)
        y_time = tl.sqrt(1 / ball.c + norm2(frame, y, 1))
        normal *= _value(rule.momentum_decay)
        m_time, m = moves.inner(frame, y, m, 1) / y_time + normal * time, plus_x(m, normal)

    tl.debug_barrier()  # No thread may overwrite a row before the others have read it.
    for at in range(0, arrays.x.width, CHUNK):
        v = _split(arrays, rows, at + column)
        _store(arrays.x, rows, at + column, _combined(y, v))
        if arrays.momentum.first is not None:
            _store(arrays.momentum, rows, at + column, _combined(m, v))
    _fill(arrays.variance, rows, column, variance, CHUNK)
    _fill(arrays.x_time, rows, column, y_time, CHUNK)
    _fill(arrays.momentum_time, rows, column, m_time, CHUNK)


def _matrix(array: Tensor | None) -> _Matrix:
    return _Matrix(None, 0, 0) if array is None else _Matrix(array, array.stride(0), array.shape[1])


def _signed(number: float) -> _Signed:
    return _Signed(encode_float(max(number, 0)), encode_float(max(-number, 0)))


@host_function
def step(
    *, rows: Tensor | None, c: float | Tensor, geometry: str, eps: float, follows_geodesic: bool,
    **fields: Any,
) -> None:  # fmt: skip
    """`fields` has the arrays of `_Arrays` and the numbers of `StepRule`."""
    x, (count, width) = fields["x"], fields["grad"].shape
    arrays = _Arrays._make([_matrix(fields[name]) for name in _Arrays._fields])
    rule = StepRule._make([_signed(fields[name]) for name in StepRule._fields])
    tuned, per_load = tuning.for_device(x.device), 16 // x.element_size()
    shape = folded_shape(width, per_load, tuned.step_loads, tuned.step_chunk, tuned.step_warps)
    launch.run(
        step_kernel, -(-count // shape[0]), x.device,
        arrays, rows, encode(count), encode(len(x)), ball_argument(c, True, eps), rule,
        geometry == "ball", follows_geodesic, *shape, warps=tuned.step_warps,
    )  # fmt: skip
