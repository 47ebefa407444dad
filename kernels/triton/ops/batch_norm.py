"""Batch norm, as one kernel for all its stages, whose formulas are in `batch_norm_stages.py`.

A program takes one tile of points, a few coordinates at a time. It takes their dot products in two
passes, calls the stage, and in a last pass writes or sums its combinations. Only the first pass
waits for memory, since the others find the tile in cache. The host functions then add up the tiles'
sums, in a fixed order. csrc/ops/batch_norm.h lists their arguments.
"""

from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from hyperbolic.kernels import tuning
from hyperbolic.kernels.triton import batch_norm_stages as stages
from hyperbolic.kernels.triton import launch
from hyperbolic.kernels.triton.batch_norm_stages import Batch, Dots, Vectors
from hyperbolic.kernels.triton.ops import host_function
from hyperbolic.kernels.triton.rows.clips import BallArgument, ball_argument, read_ball
from hyperbolic.kernels.triton.scalars import decode, encode
from hyperbolic.kernels.triton.tiles import _SPREADS_FIRST_AXIS, as_dtype, widen
from hyperbolic.kernels.triton.types import Encoded, Pointer, Tile


class Arrays(NamedTuple):
    """What a stage reads and writes, with None for the rest. `sums` has a row for each tile."""

    x: Pointer
    grad: Pointer = None
    mean: Pointer = None
    bias: Pointer = None
    pull: Pointer = None
    scale: Pointer = None
    grad_distance: Pointer = None
    out: Pointer = None
    sums: Pointer = None


class _Points(NamedTuple):
    is_point: Tile  # (POINTS, 1)
    offset: Tile  # of each point's first coordinate
    stride: Tile  # between a point's coordinates
    width: Tile


@triton.jit
def _shared(vector: Pointer, column: Tile, width: Tile) -> Tile:
    """Load some columns of a vector that all points share, or 0 if the stage has none."""
    if vector is None:
        values = tl.zeros(column.shape, tl.float64)
    else:
        values = tl.load(vector + column, column < width, 0.0)
    return values


@triton.jit
def _turned(tile: Tile, ARE_ROWS: tl.constexpr) -> Tile:
    """Transpose a tile on its way to or from memory, so that the threads run along that memory.

    Unless the points are rows, Triton cannot tell that neighbouring points lie side by side.
    """
    return tile if ARE_ROWS or _SPREADS_FIRST_AXIS else tl.trans(tile)


@triton.jit
def _places(points: _Points, column: Tile, ARE_ROWS: tl.constexpr) -> tuple[Tile, Tile]:
    """Return the offsets of some columns of the points, and their mask. Both are `_turned`."""
    offsets = points.offset + (column if ARE_ROWS else column * points.stride)
    return _turned(offsets, ARE_ROWS), _turned(points.is_point & (column < points.width), ARE_ROWS)


@triton.jit
def _load(array: Pointer, points: _Points, column: Tile, ARE_ROWS: tl.constexpr) -> Tile:
    offsets, mask = _places(points, column, ARE_ROWS)
    return widen(_turned(tl.load(array + offsets, mask, 0.0), ARE_ROWS))


@triton.jit
def _elements(
    arrays: Arrays, points: _Points, column: Tile, k: Tile, ARE_ROWS: tl.constexpr
) -> Vectors:
    """Load some columns of the vectors, with across = x + k mean. A k of None leaves x as it is."""
    x = _load(arrays.x, points, column, ARE_ROWS)
    grad = x if arrays.grad is None else _load(arrays.grad, points, column, ARE_ROWS)
    mean = _shared(arrays.mean, column, points.width)
    if k is not None and arrays.mean is not None:
        x += k * mean
    bias = _shared(arrays.bias, column, points.width)
    return Vectors(x, grad, mean, bias, _shared(arrays.pull, column, points.width))


@triton.jit
def _combine(arrays: Arrays, of: Vectors, at: Vectors) -> Tile:
    total = of.across * at.across
    if arrays.grad is not None:
        total += of.grad * at.grad
    if arrays.mean is not None:
        total += of.mean * at.mean
    if arrays.bias is not None:
        total += of.bias * at.bias
    if arrays.pull is not None:
        total += of.pull * at.pull
    return total


@triton.jit
def _read_batch(arrays: Arrays, given_ball: BallArgument, width: Tile) -> Batch:
    """Take the dot products among the shared vectors, and return what follows from them."""
    zeros = tl.zeros((128,), tl.float64)
    means, mean_biases, mean_pulls, biases = zeros, zeros, zeros, zeros
    for first in range(0, width, 128):
        column = first + tl.arange(0, 128)
        mean, bias = _shared(arrays.mean, column, width), _shared(arrays.bias, column, width)
        means, mean_biases = means + mean * mean, mean_biases + mean * bias
        mean_pulls += mean * _shared(arrays.pull, column, width)
        biases += bias * bias
    ball, mean_mean, bias_bias = read_ball(given_ball, 0), tl.sum(means), tl.sum(biases)
    length = tl.where(mean_mean * 2.0**900 < 1, 0.0, tl.sqrt(mean_mean))
    per_length = tl.where(length == 0, 0.0, 1 / length)
    # A stage that lacks one of the last two numbers never reads it.
    return Batch(
        ball=ball,
        length=length,
        per_length=per_length,
        height=tl.sqrt(1 + ball.c * mean_mean),
        bias_bias=bias_bias,
        bias_height=tl.sqrt(1 + ball.c * bias_bias),
        bias_along=tl.sum(mean_biases) * per_length,
        pull_along=tl.sum(mean_pulls) * per_length,
        scale=length if arrays.scale is None else tl.load(arrays.scale),
        grad_distance=length if arrays.grad_distance is None else tl.load(arrays.grad_distance),
    )


@triton.jit
def _per_point(terms: Tile) -> Tile:
    return tl.sum(terms, 1, keep_dims=True)


@triton.jit
def _take_dots(
    arrays: Arrays, batch: Batch, points: _Points,
    POINTS: tl.constexpr, CHUNK: tl.constexpr, ARE_ROWS: tl.constexpr,
) -> tuple[Dots, Tile]:  # fmt: skip
    """Return each point's dot products and its k. The compiler drops those that go unused."""
    columns, zeros = tl.arange(0, CHUNK)[None, :], tl.zeros((POINTS, CHUNK), tl.float64)
    x_x, x_mean, grad_mean, grad_bias = zeros, zeros, zeros, zeros
    for first in range(0, points.width, CHUNK):
        at = _elements(arrays, points, first + columns, None, ARE_ROWS)
        x_x, x_mean = x_x + at.across * at.across, x_mean + at.across * at.mean
        grad_mean, grad_bias = grad_mean + at.grad * at.mean, grad_bias + at.grad * at.bias
    norm2, with_mean = _per_point(x_x), _per_point(x_mean)
    of_grad = _per_point(grad_mean), _per_point(grad_bias)
    k = -(with_mean * batch.per_length) * batch.per_length

    across, grad, bias, pull = zeros, zeros, zeros, zeros
    if arrays.mean is not None:
        for first in range(0, points.width, CHUNK):
            at = _elements(arrays, points, first + columns, k, ARE_ROWS)
            across, grad = across + at.across * at.across, grad + at.across * at.grad
            bias, pull = bias + at.across * at.bias, pull + at.across * at.pull
    dots = Dots(
        norm2, with_mean, of_grad[0], of_grad[1],
        _per_point(across), _per_point(grad), _per_point(bias), _per_point(pull),
    )  # fmt: skip
    return dots, k


@triton.jit
def batch_norm_kernel(
    arrays: Arrays, count: Encoded, inner: Encoded, width: Tile, given_ball: BallArgument,
    STAGE: tl.constexpr, VECTORS: tl.constexpr, NUMBERS: tl.constexpr, IS_BALL: tl.constexpr,
    POINTS: tl.constexpr, CHUNK: tl.constexpr, ARE_ROWS: tl.constexpr,
) -> None:  # fmt: skip
    """The stage sums so many VECTORS and NUMBERS. With ARE_ROWS, `inner` is 1."""
    tile, stride = tl.program_id(0).to(tl.int64), decode(inner)
    index = tile * POINTS + tl.arange(0, POINTS)[:, None]
    offset = index * width if ARE_ROWS else index + index // stride * stride * (width - 1)
    points = _Points(index < decode(count), offset, stride, width)
    batch = _read_batch(arrays, given_ball, width)
    dots, k = _take_dots(arrays, batch, points, POINTS, CHUNK, ARE_ROWS)
    vectors, numbers = STAGE(batch, dots, IS_BALL)

    row = tile * (VECTORS * width + NUMBERS)
    for n in tl.static_range(NUMBERS):
        number = tl.sum(tl.where(points.is_point, numbers[n], 0.0))
        tl.store(arrays.sums + row + VECTORS * width + n, number)
    if arrays.out is not None or VECTORS > 0:
        for first in range(0, width, CHUNK):
            column = first + tl.arange(0, CHUNK)[None, :]
            at = _elements(arrays, points, column, k, ARE_ROWS)
            if arrays.out is not None:
                values = as_dtype(_combine(arrays, vectors[0], at), arrays.out.dtype.element_ty)
                offsets, mask = _places(points, column, ARE_ROWS)
                tl.store(arrays.out + offsets, _turned(values, ARE_ROWS), mask)
            for n in tl.static_range(VECTORS):
                terms = tl.where(points.is_point, _combine(arrays, vectors[n], at), 0.0)
                total = tl.sum(terms, 0, keep_dims=True)
                tl.store(arrays.sums + row + n * width + column, total, column < width)


class _Stages(NamedTuple):
    """Runs stages on the points of one call."""

    x: Tensor
    c: float | Tensor
    geometry: str
    ceiling: float = 1

    def run(self, stage: Any, vectors: int, numbers: int, **arrays: Tensor) -> Tensor:
        """Run a stage that sums so many vectors and numbers, and return each tile's sums."""
        x, tuned = self.x, tuning.for_device(self.x.device)
        outer, width, inner = x.shape
        programs = -(-outer * inner // tuned.norm_points)
        sums = x.new_empty(programs, vectors * width + numbers, dtype=torch.float64)
        launch.run(
            batch_norm_kernel, programs, x.device, Arrays(x, sums=sums, **arrays),
            encode(outer * inner), encode(inner), width,
            ball_argument(self.c, False, 0.0, self.ceiling), stage, vectors, numbers,
            self.geometry == "ball", tuned.norm_points, tuned.norm_chunk, inner == 1,
            warps=tuned.norm_warps,
        )  # fmt: skip
        return sums


@host_function
def batch_statistics(*, x: Tensor, c: float | Tensor, geometry: str, statistics: Tensor) -> None:
    run, mean, count = _Stages(x, c, geometry).run, statistics[:-1], x.shape[0] * x.shape[2]
    total = run(stages.direction, 1, 0).sum(0)
    torch.div(total, run(stages.light_cone, 0, 2, mean=total).sum(0).prod().sqrt(), out=mean)
    torch.div(run(stages.deviation, 0, 1, mean=mean).sum(0), count, out=statistics[-1:])


@host_function
def batch_norm(
    *, weight: Tensor, bias: Tensor, statistics: Tensor, offset: float, out: Tensor, **inputs: Any
) -> None:
    shared = {"mean": statistics[:-1], "bias": bias, "scale": weight / (statistics[-1] + offset)}
    _Stages(**inputs).run(stages.normalise, 0, 0, out=out, **shared)


@host_function
def batch_norm_backward(
    *, x: Tensor, c: float | Tensor, geometry: str, weight: Tensor, bias: Tensor,
    statistics: Tensor, offset: float, is_training: bool, grad: Tensor, grad_x: Tensor | None,
    grad_c: Tensor | None, grad_weight: Tensor | None, grad_bias: Tensor | None,
) -> None:  # fmt: skip
    run, (outer, width, inner), divisor = (
        _Stages(x, c, geometry).run,
        x.shape,
        statistics[-1] + offset,
    )
    shared = {"grad": grad, "mean": statistics[:-1], "bias": bias, "scale": weight / divisor}
    if is_training or grad_bias is not None:
        sums = run(stages.shared_gradients, 3, 2, **shared).sum(0)
        of_bias, of_mean, directions, of_scale, heights = sums.split([width] * 3 + [1, 1])
        of_weight = torch.div(of_scale, divisor, out=grad_weight)
        if grad_bias is not None:
            grad_bias.copy_(of_bias)
    if grad_x is None:
        return
    if is_training:
        of_distance = of_weight * shared["scale"] / -(outer * inner)
        # If the centred points move, their mean moves by their sum over the sum of their heights.
        pull = torch.addcmul(of_mean, of_distance, directions, value=-1) / heights
    else:  # Running statistics pass no gradient on.
        of_distance, pull = bias.new_zeros(1), bias.new_zeros(width)
    of_c = run(
        stages.point_gradients, 0, 1, pull=pull, grad_distance=of_distance, out=grad_x, **shared
    )
    torch.sum(of_c, (0, 1), out=grad_c)
