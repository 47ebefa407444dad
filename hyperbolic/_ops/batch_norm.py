"""Batch norm, as two ops: one measures a batch's statistics, and the other normalises the points.

Each kernel is one stage, which is one pass over the points. A stage that sums over the points
leaves a row of sums for each tile of them, and the rows are added here, so results repeat exactly.
csrc/formulas/batch_norm.h has the stages' formulas, and csrc/ops/batch_norm.h their arguments.

The mean and the bias are space coordinates of the hyperboloid, even for points of the ball. The
deviation is the points' mean distance from their mean.
"""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor

from hyperbolic._core.bypass import register
from hyperbolic._core.op import Needs, Op
from hyperbolic._ops.arguments import for_kernel
from hyperbolic._ops.strict import after_checking
from hyperbolic.kernels.interface import BATCH_NORM_TILE, CEILINGS, Backend, Geometry, Tensors
from hyperbolic.kernels.reference import batch_norm as reference
from hyperbolic.kernels.reference.parts import Computation


class Statistics(NamedTuple):
    """The result is (D + 1,) in float64: the mean, and then the deviation. It has no gradient."""

    x: Tensor  # (B, D, L), which holds B L points
    c: Tensor  # 0-d
    geometry: Geometry


class Normalise(NamedTuple):
    """The result is like x."""

    x: Tensor  # (B, D, L)
    weight: Tensor  # (1,)
    bias: Tensor  # (D,)
    c: Tensor  # 0-d
    statistics: Tensor  # (D + 1,) in float64
    # This says that the statistics are those of x, so that the gradients pass through them.
    is_training: bool
    eps: float
    geometry: Geometry


class _Stages:
    """Runs the stages on the points of one call."""

    def __init__(self, backend: Backend, call: Statistics | Normalise) -> None:
        self.backend, self.x = backend, backend.points(call.x.contiguous())
        self.count = self.x.shape[0] * self.x.shape[2]
        self.common = {"x": self.x, "c": for_kernel(call.c), "geometry": call.geometry}

    def run(self, stage: str, **arguments: Any) -> None:
        self.backend.run(f"batch_norm_{stage}", **self.common, **arguments)

    def sum(self, stage: str, size: int, **arguments: Any) -> Tensor:
        """Run a stage that sums so many numbers over the points, and return the sums."""
        sums = self.x.new_empty(-(-self.count // BATCH_NORM_TILE), size, dtype=torch.float64)
        self.run(stage, sums=sums, **arguments)
        return sums.sum(0)


class StatisticsOp(Op[Statistics]):
    name, call = "batch_statistics", Statistics

    def reference(self, call: Statistics) -> Computation:
        return reference.statistics(*call)

    def allocate(self, call: Statistics, needs: Needs) -> Tensors:
        return (call.x.new_empty(call.x.shape[1] + 1, dtype=torch.float64),)

    def forward(self, backend: Backend, call: Statistics, needs: Needs) -> Tensors:
        stages = _Stages(backend, call)
        total = stages.sum("direction", call.x.shape[1])
        mean = total / stages.sum("light_cone", 2, mean=total).prod().sqrt()
        return (torch.cat([mean, stages.sum("deviation", 1, mean=mean) / stages.count]),)


class NormaliseOp(Op[Normalise]):
    name, call = "batch_norm", Normalise
    differentiable = "x", "weight", "bias", "c"

    def reference(self, call: Normalise) -> Computation:
        x, weight, bias, c, statistics, is_training, eps, geometry = call
        given = None if is_training else (statistics[:-1], statistics[-1])
        return reference.normalise(x, weight, bias, c, given, eps, geometry)

    def allocate(self, call: Normalise, needs: Needs) -> Tensors:
        return (call.x.new_empty(call.x.shape),)

    def forward(self, backend: Backend, call: Normalise, needs: Needs) -> Tensors:
        stages = _Stages(backend, call)
        out = stages.x.new_empty(call.x.shape)
        stages.run("normalise", out=out, **self._shared_inputs(call)[0])
        return (out.to(call.x.dtype),)

    def backward(
        self, backend: Backend, call: Normalise, needs: Needs, grad: Tensor, saved: Tensors
    ) -> Tensors:
        stages, width = _Stages(backend, call), call.x.shape[1]
        inputs, divisor = self._shared_inputs(call)
        inputs["grad"] = backend.points(grad.contiguous())
        grad_x = grad_weight = grad_bias = grad_c = None
        if call.is_training or needs[1] or needs[2]:
            sums = stages.sum("shared_gradients", 3 * width + 2, **inputs)
            grad_bias, grad_mean, directions, grad_scale, heights = sums.split([width] * 3 + [1, 1])
            grad_weight = grad_scale / divisor
        if needs[0] or needs[3]:
            if call.is_training:
                grad_distance = grad_weight * inputs["scale"] / -stages.count
                # If the centred points move, their mean moves by their sum over that of heights.
                pull = torch.addcmul(grad_mean, grad_distance, directions, value=-1) / heights
            else:
                grad_distance, pull = divisor.new_zeros(1), divisor.new_zeros(width)
            grad_x = stages.x.new_empty(call.x.shape)
            grad_c = stages.sum(
                "point_gradients", 1, pull=pull, grad_distance=grad_distance, out=grad_x, **inputs
            )[0]
        gradients = grad_x, grad_weight, grad_bias, grad_c
        return tuple(
            g if is_needed else None for g, is_needed in zip(gradients, needs, strict=True)
        )

    @staticmethod
    def _shared_inputs(call: Normalise) -> tuple[dict[str, Any], Tensor]:
        """Return the kernels' arguments that all points share, and the divisor of the weight."""
        statistics = call.statistics.contiguous()
        divisor = statistics[-1:] + call.eps
        vectors = {"mean": statistics[:-1], "bias": call.bias.double().contiguous()}
        return vectors | {
            "scale": call.weight / divisor,
            "ceiling": CEILINGS[call.x.dtype],
        }, divisor


statistics_op, normalise_op = register(StatisticsOp()), register(NormaliseOp())


def _memory_order(x: Tensor) -> list[int]:
    """Return the dimensions of x from the outermost in memory to the innermost."""
    order: list[int] = []
    for dim in range(x.ndim):
        place = dim
        while place and 0 < x.stride(order[place - 1]) < x.stride(dim):
            place -= 1
        order.insert(place, dim)
    return order


def batch_norm(
    x: Tensor,
    weight: Tensor,
    bias: Tensor,
    c: Tensor,
    statistics: Tensor | None,
    eps: float,
    dim: int,
    geometry: Geometry,
) -> tuple[Tensor, Tensor]:
    """Return the normalised points in the memory format of x, and the statistics that were used.

    The caller has checked the arguments. Without `statistics`, those of x are measured.
    """
    c = after_checking(c, geometry, x=x.movedim(dim, -1))
    order = _memory_order(x)
    shape, place = [x.shape[axis] for axis in order], order.index(dim % x.ndim)
    outer, inner = math.prod(shape[:place]), math.prod(shape[place + 1 :])
    points, is_training = x.permute(order).reshape(outer, shape[place], inner), statistics is None
    if statistics is None:
        statistics = statistics_op(Statistics(points.detach(), c.detach(), geometry))
    out = normalise_op(Normalise(points, weight, bias, c, statistics, is_training, eps, geometry))
    return out.view(shape).permute([order.index(axis) for axis in range(x.ndim)]), statistics
