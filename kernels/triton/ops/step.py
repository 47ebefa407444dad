"""A step of Adam or SGD, taken in place. `kernels/steps.py` describes its arguments.

One launch steps all the tensors, and each program finds its own in `rows/step_table.py`'s table.

Every vector of a point's step is a combination of the point x, the gradient g and the momentum m.
Far out on the hyperboloid, g and m lie almost along x, and their dot products would lose the rest.
So the kernel takes three passes over a row, of which the later ones find it in the cache:

- The first finds the multiples of x in g and m.
- The second takes the dot products of what is left of them, which is their parts across x.
- The third writes the new point y and the new momentum, as `rows/moves.py` combines them.
"""

from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from hyperbolic.kernels import tuning
from hyperbolic.kernels.steps import StepRule, TensorList
from hyperbolic.kernels.triton import launch, tiles
from hyperbolic.kernels.triton.formulas import clamp, margin_of
from hyperbolic.kernels.triton.ops import host_function
from hyperbolic.kernels.triton.rows import moves, step_table
from hyperbolic.kernels.triton.rows.clips import BallArgument, ball_argument, read_ball
from hyperbolic.kernels.triton.rows.moves import Frame, InFrame, norm2, plus, plus_x, times
from hyperbolic.kernels.triton.rows.step_rule import Rule, read_rule, rule_argument
from hyperbolic.kernels.triton.rows.step_table import my_entry, pointer_to
from hyperbolic.kernels.triton.rows.structs import Ball
from hyperbolic.kernels.triton.scalars import decode, encode
from hyperbolic.kernels.triton.tiles import folded, folded_shape, sum_folded, widen
from hyperbolic.kernels.triton.types import Encoded, Pointer, Tile

_ELEMENTS_PER_THREAD = 8  # in Euclidean space


class _Matrix(NamedTuple):
    first: Pointer
    stride: Tile
    width: Tile


class _Vectors(NamedTuple):
    """The space coordinates of one tensor's points, gradients and momenta."""

    x: _Matrix
    grad: _Matrix
    momentum: _Matrix


class _Rows(NamedTuple):
    index: Tile  # the row in the gradient
    point: Tile  # the row in the other arrays
    is_row: Tile
    x_in_gradient: Tile  # the multiple of x in the gradient
    x_in_momentum: Tile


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
    """Return the first column of these rows."""
    return widen(tl.load(matrix.first + row * matrix.stride, is_row, 0.0))


@triton.jit
def _store_number(matrix: _Matrix, rows: _Rows, number: Tile) -> None:
    """Write the first column of these rows."""
    at = matrix.first + rows.point * matrix.stride
    tl.store(at, number.to(at.dtype.element_ty), rows.is_row)


@triton.jit
def _time_of(matrix: _Matrix) -> _Matrix:
    """Return the column before a matrix of space coordinates."""
    return _Matrix(matrix.first - 1, matrix.stride, matrix.width)


@triton.jit
def _split(arrays: _Vectors, rows: _Rows, column: Tile, HAS_MOMENTUM: tl.constexpr) -> InFrame:
    """Return some coordinates of x, and of g and m less their multiples of x."""
    x = _load(arrays.x, rows.point, rows.is_row, column)
    g = _load(arrays.grad, rows.index, rows.is_row, column) - rows.x_in_gradient * x
    m = tl.zeros_like(x)
    if HAS_MOMENTUM:
        m = _load(arrays.momentum, rows.point, rows.is_row, column) - rows.x_in_momentum * x
    return InFrame(x, g, m)


@triton.jit
def _combined(of: InFrame, at: InFrame) -> Tile:
    """Return the coordinates of the vector that has the coefficients `of`."""
    return of.x * at.x + of.g * at.g + of.m * at.m


@triton.jit
def _advance(
    rule: Rule, gradient: InFrame, momentum: InFrame, variance: Tile, gradient_norm2: Tile,
    IS_ADAM: tl.constexpr,
) -> tuple[InFrame, InFrame, Tile]:  # fmt: skip
    """Return the tangent vector u to move by, the new momentum, and the new variance."""
    momentum = times(momentum, rule.momentum_decay)
    momentum = plus(momentum, times(gradient, rule.gradient_weight))
    u = times(gradient, -rule.gradient_rate)
    u = plus(u, times(momentum, -rule.momentum_rate))
    if IS_ADAM:
        keep, scale = rule.variance_decay, rule.variance_scale
        variance = keep * variance + (1 - keep) * gradient_norm2
        u = times(u, 1 / (tl.sqrt(scale * variance) + rule.variance_eps))
    return u, momentum, variance


@triton.jit
def _multiple_of_point(
    ball: Ball, frame: Frame, momentum: InFrame, of_time: Tile, DTYPE: tl.constexpr
) -> Tile:
    """Return the multiple of the point in a momentum that is not tangent to the hyperboloid.

    geoopt starts SGD's momentum like that. A multiple that may be mere rounding counts as 0.
    `of_time` is the product of the time coordinates of the point and of the momentum.
    """
    excess = of_time - momentum.x * frame.xx
    terms2 = of_time * of_time + frame.xx * norm2(frame, momentum, 1)
    is_significant = excess * excess > terms2 * (2.0**-96 if tl.float64 == DTYPE else 2.0**-38)
    return tl.where(is_significant, ball.c * excess, 0.0)


@triton.jit
def step_kernel(
    table: Pointer, entries: Encoded, given_rule: StepRule, lr: Pointer,
    sparse_rows: Pointer, points: Encoded, given_ball: BallArgument,
    DTYPE: tl.constexpr, HAS_MOMENTUM: tl.constexpr, IS_ADAM: tl.constexpr,
    COUNT_IN_MEMORY: tl.constexpr, ON_BALL: tl.constexpr, FOLLOWS_GEODESIC: tl.constexpr,
    HAS_TIME: tl.constexpr, HAS_MOMENTUM_TIME: tl.constexpr, WIDE_VARIANCE: tl.constexpr,
    ALIGNED: tl.constexpr, ROWS: tl.constexpr, FOLD: tl.constexpr, CHUNK: tl.constexpr,
) -> None:  # fmt: skip
    """Step some rows of one tensor's gradient. `sparse_rows` says which of the `points` they move.

    `ALIGNED` says that every row of coordinates starts at a multiple of 16 bytes.
    """
    entry = my_entry(table, entries)
    TIME: tl.constexpr = 1 if HAS_TIME else 0
    stride = entry.width
    if ALIGNED:
        PER_LOAD: tl.constexpr = 2 if tl.float64 == DTYPE else 4
        stride = stride // PER_LOAD * PER_LOAD  # This changes only what the compiler knows.
    width = stride - TIME
    arrays = _Vectors(
        _Matrix(pointer_to(entry.x, DTYPE, ALIGNED) + TIME, stride, width),
        _Matrix(pointer_to(entry.grad, DTYPE, ALIGNED) + TIME, stride, width),
        _Matrix(pointer_to(entry.momentum, DTYPE, ALIGNED) + TIME, stride, width),
    )
    if WIDE_VARIANCE:
        numbers = _Matrix(pointer_to(entry.numbers, DTYPE, ALIGNED), stride, stride)
    else:
        one = tl.full((), 1, tl.int64)
        numbers = _Matrix(pointer_to(entry.numbers, DTYPE), one, one)
    momentum_times = numbers
    if HAS_TIME:
        momentum_times = _time_of(arrays.momentum)

    index = (tl.program_id(0) - entry.first_program) * ROWS + tl.arange(0, ROWS)[:, None]
    is_row, point, column = index < entry.rows, index, folded(CHUNK, FOLD)
    if sparse_rows is not None:
        point = clamp(tl.load(sparse_rows + index, is_row, 0), 0, decode(points) - 1)
    ball, zeros = read_ball(given_ball, 0), tl.zeros((ROWS, 1), tl.float64)

    rows, xx, xg, xm = _Rows(index, point, is_row, zeros, zeros), zeros, zeros, zeros
    for at in range(0, width, CHUNK):
        v = _split(arrays, rows, at + column, HAS_MOMENTUM)
        xx += sum_folded(v.x * v.x)
        xg += sum_folded(v.x * v.g)
        xm += sum_folded(v.x * v.m)
    per_xx = tl.where(xx * 2.0**600 > 1, 1 / xx, 0.0)
    rows, gg, gm, mm = _Rows(index, point, is_row, xg * per_xx, xm * per_xx), zeros, zeros, zeros
    for at in range(0, width, CHUNK):
        v = _split(arrays, rows, at + column, HAS_MOMENTUM)
        gg += sum_folded(v.g * v.g)
        gm += sum_folded(v.g * v.m)
        mm += sum_folded(v.m * v.m)

    frame, m = Frame(xx, gg, gm, mm), InFrame(rows.x_in_momentum, zeros, zeros + 1)
    rule = read_rule(given_rule, lr, entry.counter, IS_ADAM, COUNT_IN_MEMORY)
    variance, y_time, m_time = zeros, zeros, zeros
    if IS_ADAM:
        variance = _number(numbers, point, is_row)
    # `gradient` is the Riemannian gradient with weight decay, and `size2` is its squared length.
    if ON_BALL:
        half = 0.5 * margin_of(ball, xx).value
        along = rows.x_in_gradient + rule.weight_decay
        gradient = times(InFrame(along, zeros + 1, zeros), half * half)
        size2 = norm2(frame, gradient, 1) / (half * half)
        u, m, variance = _advance(rule, gradient, m, variance, size2, IS_ADAM)
        u = moves.geodesic_gap(ball, frame, u) if FOLLOWS_GEODESIC else u
        y, m = moves.move_on_ball(ball, frame, u, m)
    else:
        height2, time = 1 + ball.c * xx, tl.sqrt(1 / ball.c + xx)
        along, normal = rows.x_in_gradient + 2 * rule.weight_decay, zeros
        if HAS_TIME:
            along += _number(_time_of(arrays.grad), index, is_row) / time
        if HAS_MOMENTUM_TIME:
            of_time = _number(momentum_times, point, is_row) * time
            normal = _multiple_of_point(ball, frame, m, of_time, DTYPE)
        gradient = InFrame(along * height2, zeros + 1, zeros)
        size2 = norm2(frame, gradient, 1 / height2)
        u, m, variance = _advance(rule, gradient, plus_x(m, -normal), variance, size2, IS_ADAM)
        y, m = moves.move_on_hyperboloid(ball, frame, u, m)
        y_time = tl.sqrt(1 / ball.c + norm2(frame, y, 1))
        normal *= rule.momentum_decay
        m_time, m = moves.inner(frame, y, m, 1) / y_time + normal * time, plus_x(m, normal)

    tl.debug_barrier()  # No thread may overwrite a row before the others have read it.
    for at in range(0, width, CHUNK):
        v = _split(arrays, rows, at + column, HAS_MOMENTUM)
        _store(arrays.x, rows, at + column, _combined(y, v))
        if HAS_MOMENTUM:
            _store(arrays.momentum, rows, at + column, _combined(m, v))
    if WIDE_VARIANCE:
        for at in range(0, stride, CHUNK):
            _store(numbers, rows, at + column, tl.broadcast(variance, column)[0])
    elif IS_ADAM:
        _store_number(numbers, rows, variance)
    if HAS_TIME:
        _store_number(_time_of(arrays.x), rows, y_time)
    if HAS_MOMENTUM_TIME:
        _store_number(momentum_times, rows, m_time)


@triton.jit
def euclidean_step_kernel(
    table: Pointer, entries: Encoded, given_rule: StepRule, lr: Pointer,
    DTYPE: tl.constexpr, HAS_MOMENTUM: tl.constexpr, IS_ADAM: tl.constexpr,
    COUNT_IN_MEMORY: tl.constexpr, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    """Step some elements of one tensor. Nothing cancels, so this computes in their dtype."""
    entry = my_entry(table, entries)
    rule = read_rule(given_rule, lr, entry.counter, IS_ADAM, COUNT_IN_MEMORY)
    start, at = (tl.program_id(0) - entry.first_program) * BLOCK, tl.arange(0, BLOCK)
    is_element = at < tl.minimum(entry.rows - start, BLOCK).to(tl.int32)
    xs = pointer_to(entry.x, DTYPE) + start + at
    momenta = pointer_to(entry.momentum, DTYPE) + start + at
    variances = pointer_to(entry.numbers, DTYPE) + start + at
    x = tl.load(xs, is_element, 0.0)
    g = tl.load(pointer_to(entry.grad, DTYPE) + start + at, is_element, 0.0)
    # Without a weight decay, an infinite x must stay so.
    g = tl.where(rule.weight_decay != 0, g + rule.weight_decay.to(DTYPE) * x, g)
    m = rule.gradient_weight.to(DTYPE) * g
    if HAS_MOMENTUM:
        m += rule.momentum_decay.to(DTYPE) * tl.load(momenta, is_element, 0.0)
    move = rule.gradient_rate.to(DTYPE) * g + rule.momentum_rate.to(DTYPE) * m
    if IS_ADAM:
        variance = rule.variance_decay.to(DTYPE) * tl.load(variances, is_element, 0.0)
        variance += (1 - rule.variance_decay).to(DTYPE) * g * g
        size = tl.sqrt(rule.variance_scale).to(DTYPE) * tl.sqrt(variance)
        move /= size + rule.variance_eps.to(DTYPE)
        tl.store(variances, variance, is_element)
    if HAS_MOMENTUM:
        tl.store(momenta, m, is_element)
    tl.store(xs, x - move, is_element)


def _table(
    arrays: list[list[int]], counts: list[Any], shapes: list[tuple[int, int]],
    rows_per_program: int, device: torch.device,
) -> tuple[Tensor, int]:  # fmt: skip
    """Return the table of tensors that have these addresses, and their number of programs."""
    entries, programs = [], 0
    for addresses, count, shape in zip(zip(*arrays, strict=True), counts, shapes, strict=True):
        counter = count.data_ptr() if isinstance(count, Tensor) else count
        entries.append((*addresses, counter, *shape, programs))
        programs += -(-shape[0] // rows_per_program)
    return step_table.write(entries, device), programs


def _typical_width(shapes: list[tuple[int, int]], most: int) -> int:
    """Return the width that the tiles should suit: the mean over all elements, up to `most`."""
    elements = sum(rows * width for rows, width in shapes)
    return -(-sum(rows * width * min(width, most) for rows, width in shapes) // elements)


@host_function
def step(
    *, x: TensorList, grad: list[Tensor], momentum: list[Tensor] | None,
    variance: list[Tensor] | None, momentum_time: list[Tensor] | None, counts: list[Any],
    is_count_in_memory: bool, rows: Tensor | None, geometry: str, c: float | Tensor, eps: float,
    follows_geodesic: bool, has_time: bool, lr: Tensor | None, **rule: float,
) -> None:  # fmt: skip
    """`rule` has the numbers of `StepRule`."""
    device, tuned, per_load = x.device, tuning.for_device(x.device), 16 // x[0].element_size()
    lists = x, grad, momentum, variance or momentum_time
    arrays = [[t.data_ptr() for t in tensors] if tensors else [0] * len(x) for tensors in lists]
    shared = encode(len(x)), rule_argument(StepRule(**rule)), lr
    dtype = tl.float64 if x[0].dtype == torch.float64 else tl.float32
    method, warps = (dtype, bool(momentum), bool(variance), is_count_in_memory), tuned.step_warps
    if geometry == "euclidean":
        block = _ELEMENTS_PER_THREAD * 32 * warps
        table, programs = _table(arrays, counts, [(t.numel(), 1) for t in x], block, device)
        launch.run(
            euclidean_step_kernel, programs, device, table, *shared, *method, block, warps=warps
        )
        return

    shapes = [(t.numel() // t.shape[-1], t.shape[-1]) for t in grad]
    width = _typical_width(shapes, tuned.step_chunk + has_time) - has_time
    tile = folded_shape(width, per_load, tuned.step_loads, tuned.step_chunk, warps)
    is_wide = variance is not None and variance[0].shape[-1] != 1
    is_aligned = not (
        has_time
        or any(width % per_load for _, width in shapes)
        or any(address % 16 for addresses in arrays[: 4 if is_wide else 3] for address in addresses)
    )
    table, programs = _table(arrays, counts, shapes, tile[0], device)
    launch.run(
        step_kernel, programs, device,
        table, *shared, rows, encode(len(x[0])), ball_argument(c, True, eps),
        *method, geometry == "ball", follows_geodesic,
        has_time, bool(momentum if has_time else momentum_time), is_wide, is_aligned, *tile,
        warps=warps,
    )  # fmt: skip
