"""The three passes of a step: the products with x, those across it, and the new rows.

The later passes find the rows in cache.
"""

from typing import NamedTuple

import triton
import triton.language as tl
from torch import Tensor

from hyperbolic.kernels.interface import Step
from hyperbolic.kernels.triton import launch
from hyperbolic.kernels.triton.formulas import clamp, margin_of
from hyperbolic.kernels.triton.rows.ball import SealedBall, seal_ball, unseal_ball
from hyperbolic.kernels.triton.rows.shapes import Ball
from hyperbolic.kernels.triton.space import seal, seal_float, unseal, unseal_float
from hyperbolic.kernels.triton.steps.moves import (
    Frame,
    InFrame,
    geodesic_gap,
    inner,
    move_on_ball,
    move_on_hyperboloid,
    norm2,
    plus,
    plus_x,
    times,
)
from hyperbolic.kernels.triton.tiles import folded, load_folded, store_folded, sum_folded, widen
from hyperbolic.kernels.triton.types import Pointer, Sealed, Tile

_THREADS, _MOST_CHUNK = 128, 64


class _Matrix(NamedTuple):
    first: Pointer
    stride: Tile
    width: Tile


class _Arrays(NamedTuple):
    """As in `Step`."""

    x: _Matrix
    grad: _Matrix
    momentum: _Matrix
    variance: _Matrix
    x_time: _Matrix
    grad_time: _Matrix
    momentum_time: _Matrix


class _Signed(NamedTuple):
    """A sealed number has no sign, so this one is a difference."""

    above: Sealed
    below: Sealed


class _Rule(NamedTuple):
    """As `StepRule`."""

    weight_decay: _Signed
    keep: _Signed
    admit: _Signed
    gradient_rate: _Signed
    momentum_rate: _Signed
    variance_keep: _Signed
    variance_scale: _Signed
    eps: _Signed


class _Rows(NamedTuple):
    index: Tile  # in the gradient
    point: Tile  # in the other arrays
    is_real: Tile
    x_in_gradient: Tile
    x_in_momentum: Tile


@triton.jit
def _value(number: _Signed) -> Tile:
    return unseal_float(number.above) - unseal_float(number.below)


@triton.jit
def _load(matrix: _Matrix, row: Tile, is_real: Tile, column: Tile) -> Tile:
    at = matrix.first + row * matrix.stride + column
    return widen(load_folded(at, is_real & (column < matrix.width)))


@triton.jit
def _store(matrix: _Matrix, rows: _Rows, column: Tile, values: Tile) -> None:
    at = matrix.first + rows.point * matrix.stride + column
    store_folded(at, values.to(at.dtype.element_ty), rows.is_real & (column < matrix.width))


@triton.jit
def _number(matrix: _Matrix, row: Tile, is_real: Tile) -> Tile:
    number = tl.zeros(row.shape, tl.float64)
    if matrix.first is not None:
        number = widen(tl.load(matrix.first + row * matrix.stride, is_real, 0.0))
    return number


@triton.jit
def _fill(matrix: _Matrix, rows: _Rows, column: Tile, number: Tile, CHUNK: tl.constexpr) -> None:
    if matrix.first is not None:
        for at in range(0, matrix.width, CHUNK):
            _store(matrix, rows, at + column, tl.broadcast(number, column)[0])


@triton.jit
def _split(arrays: _Arrays, rows: _Rows, column: Tile) -> InFrame:
    """Coordinates of x, and of the other two less the rows' multiples of it."""
    x = _load(arrays.x, rows.point, rows.is_real, column)
    g = _load(arrays.grad, rows.index, rows.is_real, column) - rows.x_in_gradient * x
    m = tl.zeros_like(x)
    if arrays.momentum.first is not None:
        m = _load(arrays.momentum, rows.point, rows.is_real, column) - rows.x_in_momentum * x
    return InFrame(x, g, m)


@triton.jit
def _combined(of: InFrame, at: InFrame) -> Tile:
    return of.x * at.x + of.g * at.g + of.m * at.m


@triton.jit
def _advance(
    rule: _Rule, gradient: InFrame, momentum: InFrame, variance: Tile, gradient_norm2: Tile,
    IS_ADAM: tl.constexpr,
) -> tuple[InFrame, InFrame, Tile]:  # fmt: skip
    """The step, and the new momentum and variance."""
    momentum = plus(times(momentum, _value(rule.keep)), times(gradient, _value(rule.admit)))
    u = times(gradient, -_value(rule.gradient_rate))
    u = plus(u, times(momentum, -_value(rule.momentum_rate)))
    if IS_ADAM:
        keep, scale = _value(rule.variance_keep), _value(rule.variance_scale)
        variance = keep * variance + (1 - keep) * gradient_norm2
        u = times(u, 1 / (tl.sqrt(scale * variance) + _value(rule.eps)))
    return u, momentum, variance


@triton.jit
def _multiple_of_point(
    arrays: _Arrays, rows: _Rows, ball: Ball, frame: Frame, momentum: InFrame, time: Tile
) -> Tile:
    """How much of a momentum is not tangent, beyond its rounding."""
    normal = tl.zeros_like(time)
    if arrays.momentum_time.first is not None:
        of_time = _number(arrays.momentum_time, rows.point, rows.is_real) * time
        excess = of_time - momentum.x * frame.xx
        terms2 = of_time * of_time + frame.xx * norm2(frame, momentum, 1)
        IS_DOUBLE: tl.constexpr = arrays.x.first.dtype.element_ty == tl.float64
        is_real = excess * excess > terms2 * (2.0**-96 if IS_DOUBLE else 2.0**-38)
        normal = tl.where(is_real, ball.c * excess, 0.0)
    return normal


@triton.jit
def step_kernel(
    arrays: _Arrays, sparse_rows: Pointer, count: Sealed, points: Sealed,
    sealed_ball: SealedBall, rule: _Rule,
    ON_BALL: tl.constexpr, FOLLOWS_GEODESIC: tl.constexpr,
    ROWS: tl.constexpr, FOLD: tl.constexpr, CHUNK: tl.constexpr,
) -> None:  # fmt: skip
    IS_ADAM: tl.constexpr = arrays.variance.first is not None
    index = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]
    is_real, point, column = index < unseal(count), index, folded(CHUNK, FOLD)
    if sparse_rows is not None:
        point = clamp(tl.load(sparse_rows + index, is_real, 0), 0, unseal(points) - 1)
    ball, zeros = unseal_ball(sealed_ball), tl.zeros((ROWS, 1), tl.float64)

    rows, xx, xg, xm = _Rows(index, point, is_real, zeros, zeros), zeros, zeros, zeros
    for at in range(0, arrays.x.width, CHUNK):
        v = _split(arrays, rows, at + column)
        xx, xg, xm = (
            xx + sum_folded(v.x * v.x),
            xg + sum_folded(v.x * v.g),
            xm + sum_folded(v.x * v.m),
        )
    per_xx = tl.where(xx * 2.0**600 > 1, 1 / xx, 0.0)
    rows, gg, gm, mm = _Rows(index, point, is_real, xg * per_xx, xm * per_xx), zeros, zeros, zeros
    for at in range(0, arrays.x.width, CHUNK):
        v = _split(arrays, rows, at + column)
        gg, gm, mm = (
            gg + sum_folded(v.g * v.g),
            gm + sum_folded(v.g * v.m),
            mm + sum_folded(v.m * v.m),
        )

    frame, m = Frame(xx, gg, gm, mm), InFrame(rows.x_in_momentum, zeros, zeros + 1)
    variance, decay = _number(arrays.variance, point, is_real), _value(rule.weight_decay)
    y_time, m_time = zeros, zeros
    if ON_BALL:
        half = 0.5 * margin_of(ball, xx).value
        gradient = times(InFrame(rows.x_in_gradient + decay, zeros + 1, zeros), half * half)
        size2 = norm2(frame, gradient, 1) / (half * half)
        u, m, variance = _advance(rule, gradient, m, variance, size2, IS_ADAM)
        y, m = move_on_ball(ball, frame, geodesic_gap(ball, frame, u) if FOLLOWS_GEODESIC else u, m)
    else:
        height2, time = 1 + ball.c * xx, tl.sqrt(1 / ball.c + xx)
        along = rows.x_in_gradient + _number(arrays.grad_time, index, is_real) / time + 2 * decay
        gradient = InFrame(along * height2, zeros + 1, zeros)
        normal = _multiple_of_point(arrays, rows, ball, frame, m, time)
        size2 = norm2(frame, gradient, 1 / height2)
        u, m, variance = _advance(rule, gradient, plus_x(m, -normal), variance, size2, IS_ADAM)
        y, m = move_on_hyperboloid(ball, frame, u, m)
        y_time, normal = tl.sqrt(1 / ball.c + norm2(frame, y, 1)), normal * _value(rule.keep)
        m_time, m = inner(frame, y, m, 1) / y_time + normal * time, plus_x(m, normal)

    tl.debug_barrier()  # Every thread has read what another may now overwrite.
    for at in range(0, arrays.x.width, CHUNK):
        v = _split(arrays, rows, at + column)
        _store(arrays.x, rows, at + column, _combined(y, v))
        if arrays.momentum.first is not None:
            _store(arrays.momentum, rows, at + column, _combined(m, v))
    _fill(arrays.variance, rows, column, variance, CHUNK)
    _fill(arrays.x_time, rows, column, y_time, CHUNK)
    _fill(arrays.momentum_time, rows, column, m_time, CHUNK)


def _matrix(values: Tensor | None) -> _Matrix:
    return (
        _Matrix(None, 0, 0)
        if values is None
        else _Matrix(values, values.stride(0), values.shape[1])
    )


def run_step(call: Step) -> None:
    x, (count, width) = call.x, call.grad.shape
    of_time = call.x_time, call.grad_time, call.momentum_time
    arrays = _Arrays._make(map(_matrix, (x, call.grad, call.momentum, call.variance, *of_time)))
    rule = _Rule._make(_Signed(seal_float(max(n, 0)), seal_float(max(-n, 0))) for n in call.rule)
    per_packet = 16 // x.element_size()
    chunk = launch.block_size(width, per_packet, _MOST_CHUNK)
    lanes = max(chunk // (2 * per_packet), min(chunk // per_packet, 2))
    rows = _THREADS // lanes
    launch.run(
        step_kernel, -(-count // rows), x.device,
        arrays, call.rows, seal(count), seal(len(x)), seal_ball(call.space, x.dtype), rule,
        call.space.geometry == "ball", call.follows_geodesic, rows, lanes * per_packet, chunk,
    )  # fmt: skip
