"""What the finishing kernels of the ops with a softmax share. All of it computes in float64.

A pass over the pairs leaves the statistics of `logsumexp.py` in several parts: one for each split
and each of the two passes. A finishing kernel merges those, and writes each point's result, slope
and weights, which `hyperbolic/_ops/softmax.py` explains.
"""

from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from hyperbolic.kernels.triton import launch
from hyperbolic.kernels.triton.pairs.structs import Segment
from hyperbolic.kernels.triton.scalars import (
    INF,
    Scalar,
    decode,
    decode_float,
    encode,
    encode_float,
    read_scalar,
)
from hyperbolic.kernels.triton.tiles import sum_range
from hyperbolic.kernels.triton.types import Encoded, Pointer, Tile
from hyperbolic.kernels.tuning import for_device

LARGEST_DOUBLE = tl.constexpr(torch.finfo(torch.float64).max)
POINTS = 128  # A program takes this many points, unless it has to read their coordinates.


class Softmax(NamedTuple):
    """A softmax over some values. A term is exp(-excess), with (value - minimum) / temperature."""

    minimum: Tile
    total: Tile  # the sum of the terms
    mean_excess: Tile  # under the softmax's probabilities


class Results(NamedTuple):
    """Where a finishing kernel stores a loss. Either the first two are None, or the last one is."""

    losses: Pointer  # of each point
    slopes: Pointer
    of_programs: Pointer  # (3, programs): the sums of the losses and the slopes, and their count


class WeightScale(NamedTuple):
    """What the weights of a backward pass lack. Both are None unless the loss was reduced."""

    grad: Pointer
    slopes: Pointer


@triton.jit
def read_temperature(temperature: Scalar) -> Tile:
    """Return the temperature. The host cannot check one on the device, so a bad one becomes NaN."""
    value = read_scalar(temperature, 0)
    return tl.where((value > 0) & (value < INF), value, float("nan"))


@triton.jit
def weight_scale(lacking: WeightScale, segment: Segment) -> Tile:
    """Serve as the `scale` of a reduction."""
    given = tl.full((), 1, tl.float64)
    if lacking.grad is not None:
        given = tl.load(lacking.grad).to(tl.float64) * tl.load(lacking.slopes + 1)
    return given


def prepare_statistics(statistics: Tensor, x: Tensor) -> None:
    """Mark all parts as empty for float64 points, which have no fast pass to write half."""
    if x.dtype == torch.float64:
        statistics.zero_()


@triton.jit
def merge_parts(
    first: Pointer, is_point: Tile, stride: Tile, parts: Tile, temperature: Tile,
    PER_PART: tl.constexpr,
) -> Softmax:  # fmt: skip
    """Return the softmax of whole rows, given the addresses of their minima in the first part.

    A part has PER_PART statistics, which lie `stride` apart. One whose sum is 0 is empty.
    """
    minimum = tl.full(first.shape, LARGEST_DOUBLE, tl.float64)
    for part in range(parts):
        at = first + part * PER_PART * stride
        has_terms = tl.load(at + stride, is_point, 0.0) != 0
        minimum = tl.where(has_terms, tl.minimum(minimum, tl.load(at, is_point, 0.0)), minimum)
    total, moment = tl.zeros_like(minimum), tl.zeros_like(minimum)
    for part in range(parts):
        at = first + part * PER_PART * stride
        of_part = tl.load(at + stride, is_point, 0.0)
        excess = tl.where(of_part == 0, 0.0, (tl.load(at, is_point, 0.0) - minimum) / temperature)
        excess = tl.where(excess > 2048, 2048.0, excess)  # This avoids 0 times infinity.
        scale = tl.exp(-excess)
        total += scale * of_part
        moment += scale * (tl.load(at + 2 * stride, is_point, 0.0) * 0.6931471805599453)
        moment += scale * (excess * of_part)
    return Softmax(minimum, total, moment / total)


@triton.jit
def store_results(
    results: Results, at: Tile, is_point: Tile, loss: Tile, slope: Tile, count: Tile
) -> None:
    """Store the results of a program's points, or their sums. Each is 0 where there is no point."""
    if results.of_programs is None:
        tl.store(results.losses + at, loss, is_point)
        tl.store(results.slopes + at, slope, is_point)
    else:
        sums, programs = results.of_programs + tl.program_id(0), tl.num_programs(0).to(tl.int64)
        tl.store(sums, tl.sum(loss))
        tl.store(sums + programs, tl.sum(slope))
        tl.store(sums + 2 * programs, tl.sum(count.to(tl.float64)))


@triton.jit
def total_kernel(
    of_programs: Pointer, given_programs: Encoded, loss: Pointer, slopes: Pointer,
    empty_mean: Encoded, IS_MEAN: tl.constexpr,
) -> None:  # fmt: skip
    """One program adds up the sums of a finishing kernel, and stores the loss and its slopes."""
    programs = decode(given_programs)
    total, factor = sum_range(of_programs, 0, programs), tl.full((), 1, tl.float64)
    if IS_MEAN:
        count = sum_range(of_programs, 2 * programs, 3 * programs)
        factor = tl.where(count == 0, 0.0, 1 / count)
        total = tl.where(count == 0, decode_float(empty_mean), total * factor)
    tl.store(loss, total)
    tl.store(slopes, sum_range(of_programs, programs, 2 * programs) * factor)
    tl.store(slopes + 1, factor)


class Loss(NamedTuple):
    """The arguments through which an op takes a loss."""

    reduction: str
    loss: Tensor
    slopes: Tensor
    empty_mean: float  # the mean over nothing

    def finish(self, kernel: object, programs: int, *arguments: object) -> None:
        """Launch a finishing kernel, whose first argument is its `Results`, and reduce those."""
        device, warps = self.loss.device, for_device(self.loss.device).point_warps
        if self.reduction == "none":
            results = Results(self.loss, self.slopes, None)
            launch.run(kernel, programs, device, results, *arguments, warps=warps)
            return
        sums = self.slopes.new_empty(3 * programs)
        launch.run(kernel, programs, device, Results(None, None, sums), *arguments, warps=warps)
        launch.run(
            total_kernel, 1, device, sums, encode(programs), self.loss, self.slopes,
            encode_float(self.empty_mean), self.reduction == "mean", warps=warps,
        )  # fmt: skip
