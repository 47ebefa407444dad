"""Batch norm, as two ops: one measures a batch's statistics, and the other normalises the points.

csrc/ops/batch_norm.h lists their kernels' arguments, and csrc/formulas/batch_norm.h explains the
formulas. The mean and the bias are space coordinates of the hyperboloid, even for points of the
ball. The deviation is the points' mean distance from their mean.
"""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor

from hyperbolic._core.bypass import register
from hyperbolic._core.op import Needs, Op
from hyperbolic._core.settings import settings
from hyperbolic._ops.arguments import for_kernel
from hyperbolic._ops.rows import Rows, rows_op
from hyperbolic._ops.strict import after_checking
from hyperbolic.kernels.interface import CEILINGS, Backend, Geometry, Tensors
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


class StatisticsOp(Op[Statistics]):
    name, call = "batch_statistics", Statistics

    def reference(self, call: Statistics) -> Computation:
        return reference.statistics(*call)

    def allocate(self, call: Statistics, needs: Needs) -> Tensors:
        return (call.x.new_empty(call.x.shape[1] + 1, dtype=torch.float64),)

    def forward(self, backend: Backend, call: Statistics, needs: Needs) -> Tensors:
        (statistics,), x = self.allocate(call, needs), backend.points(call.x.contiguous())
        backend.run(
            "batch_statistics",
            x=x,
            c=for_kernel(call.c),
            geometry=call.geometry,
            statistics=statistics,
        )
        return (statistics,)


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
        inputs, dtype = self._inputs(backend, call), call.x.dtype
        out = inputs["x"].new_empty(call.x.shape)
        backend.run("batch_norm", ceiling=CEILINGS[dtype], out=out, **inputs)
        return (out if out.dtype == dtype else out.to(dtype),)

    def backward(
        self, backend: Backend, call: Normalise, needs: Needs, grad: Tensor, saved: Tensors
    ) -> Tensors:
        """One pass gives the parameters' gradients, and a second gives those of x and c."""
        inputs = self._inputs(backend, call)
        grad_x = grad_weight = grad_bias = grad_c = None
        if needs[0] or needs[3]:
            grad_x, grad_c = inputs["x"].new_empty(call.x.shape), inputs["bias"].new_empty(())
        if needs[1] or needs[2]:
            grad_weight, grad_bias = (inputs["bias"].new_empty(t.shape) for t in call[1:3])
        backend.run(
            "batch_norm_backward", grad=backend.points(grad.contiguous()), grad_x=grad_x,
            grad_weight=grad_weight, grad_bias=grad_bias, grad_c=grad_c,
            is_training=call.is_training, **inputs,
        )  # fmt: skip
        gradients = zip((grad_x, grad_weight, grad_bias, grad_c), needs, strict=True)
        return tuple([gradient if is_needed else None for gradient, is_needed in gradients])

    @staticmethod
    def _inputs(backend: Backend, call: Normalise) -> dict[str, Any]:
        """Return the arguments that both kernels take."""
        return {
            "x": backend.points(call.x.contiguous()),
            "weight": call.weight.double(),
            "bias": call.bias.double().contiguous(),
            "c": for_kernel(call.c),
            "statistics": call.statistics.contiguous(),
            "offset": call.eps,
            "geometry": call.geometry,
        }


statistics_op, normalise_op = register(StatisticsOp()), register(NormaliseOp())


def along_geodesic(start: Tensor, end: Tensor, fraction: float, c: Tensor) -> Tensor:
    """Return the point (D,) of the hyperboloid that lies this fraction of the way to `end`."""
    start = start[None]
    step = fraction * rows_op(Rows(start, end[None], c, None, "logmap", False, "lorentz"))
    return rows_op(Rows(start, step, c, None, "expmap", False, "lorentz"))[0]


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
    if settings.strict:
        c = after_checking(c, geometry, x=x.movedim(dim, -1))
    order = _memory_order(x)
    shape, place = [x.shape[axis] for axis in order], order.index(dim % x.ndim)
    outer, inner = math.prod(shape[:place]), math.prod(shape[place + 1 :])
    points, is_training = x.permute(order).reshape(outer, shape[place], inner), statistics is None
    if statistics is None:
        statistics = statistics_op(Statistics(points.detach(), c.detach(), geometry))
    out = normalise_op(Normalise(points, weight, bias, c, statistics, is_training, eps, geometry))
    return out.view(shape).permute([order.index(axis) for axis in range(x.ndim)]), statistics
