"""The op with which the layers measure their points: c|x|² in float64, with no float64 copy."""

from typing import NamedTuple

import torch
from torch import Tensor

from hyperbolic import curvature
from hyperbolic._core.bypass import register
from hyperbolic._core.op import Needs, Op
from hyperbolic._ops.arguments import for_kernel
from hyperbolic._ops.channels import flattened
from hyperbolic.curvature import CurvatureLike
from hyperbolic.kernels.interface import Backend, Tensors, working_dtype
from hyperbolic.kernels.reference import poincare_output as reference
from hyperbolic.kernels.reference.parts import Computation


class SquaredNorms(NamedTuple):
    """The result is (items, positions), in float64."""

    x: Tensor  # (items, width, positions)
    c: Tensor  # 0-d


class SquaredNormsOp(Op[SquaredNorms]):
    name, call = "squared_norms", SquaredNorms
    differentiable, batched = ("x", "c"), ("x",)

    def reference(self, call: SquaredNorms) -> Computation:
        return reference.squared_norms(*call)

    def allocate(self, call: SquaredNorms, needs: Needs) -> tuple[Tensor]:
        return (call.x.new_empty(call.x.shape[0], call.x.shape[2], dtype=torch.float64),)

    def _measure(self, backend: Backend, call: SquaredNorms, c: Tensor | float) -> Tensor:
        (out,) = self.allocate(call, ())
        backend.run("squared_norms", x=backend.points(call.x).contiguous(), c=c, out=out.view(-1))
        return out

    def forward(self, backend: Backend, call: SquaredNorms, needs: Needs) -> Tensors:
        return (self._measure(backend, call, for_kernel(call.c)),)

    def backward(
        self, backend: Backend, call: SquaredNorms, needs: Needs, grad: Tensor, saved: Tensors
    ) -> Tensors:
        (x, c), grad_x = call, None
        if needs[0]:
            factor = (grad * (2 * for_kernel(c))).to(working_dtype(x))
            grad_x = torch.mul(x, factor[:, None], out=factor.new_empty(x.shape))
        return grad_x, (grad * self._measure(backend, call, 1.0)).sum() if needs[1] else None


_squared_norms = register(SquaredNormsOp())


def squared_norms(x: Tensor, c: CurvatureLike, dim: int) -> Tensor:
    """Return c|x|² along `dim`, which is kept with the size 1, in float64."""
    shape = list(x.shape)
    shape[dim] = 1
    return _squared_norms(SquaredNorms(flattened(x, dim), curvature.as_tensor(c, x))).view(shape)
