"""The last step of `PoincareLinear` and `PoincareConv2d` (Shimizu et al. 2021).

The layer takes the products of its input with the rows of its weight. This op turns those into the
signed distances from one hyperplane for each output, and the distances into a point of the ball.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from hyperbolic import curvature
from hyperbolic._core.bypass import register
from hyperbolic._core.op import Needs, Op
from hyperbolic._ops.arguments import for_kernel
from hyperbolic._ops.channels import flattened, restored
from hyperbolic._ops.squared_norms import squared_norms
from hyperbolic.curvature import CurvatureLike
from hyperbolic.kernels.interface import CEILINGS, Backend, Tensors, working_dtype
from hyperbolic.kernels.reference import poincare_output as reference
from hyperbolic.kernels.reference.parts import Computation

# The parameters' gradients are summed over parts of the points (split-K). The parts follow from
# the shape alone, so the number of threads changes no result.
_POINTS_PER_SPLIT, _MOST_SPLITS = 128, 512


class PoincareOutput(NamedTuple):
    """The result is like x."""

    x: Tensor  # the products, (items, outputs, positions), in float32 or float64
    zz: Tensor  # c times each input's squared norm, (items, positions), in float64
    weight_norm2: Tensor  # the squared norm of each row of the weight, (outputs,), in float64
    bias: Tensor | None  # (outputs,)
    c: Tensor  # 0-d
    tangent: bool  # whether the inputs are tangent vectors at the origin, rather than points
    ceiling: float  # No result lies farther out than this fraction of the ball's radius.


def _inputs(call: PoincareOutput) -> dict[str, Any]:
    """Return the arguments that both kernels take."""
    return {
        "x": call.x.contiguous(),
        "zz": call.zz.contiguous().view(-1),
        "weight_norm2": call.weight_norm2.contiguous(),
        "bias": None if call.bias is None else call.bias.double().contiguous(),
        "c": for_kernel(call.c),
        "tangent": call.tangent,
        "splits": min(max(-(-call.zz.numel() // _POINTS_PER_SPLIT), 1), _MOST_SPLITS),
    }


class PoincareOutputOp(Op[PoincareOutput]):
    name, call = "poincare_output", PoincareOutput
    differentiable, batched = ("x", "zz", "weight_norm2", "bias", "c"), ("x", "zz")

    def reference(self, call: PoincareOutput) -> Computation:
        return reference.poincare_output(*call)

    def allocate(self, call: PoincareOutput, needs: Needs) -> Tensors:
        return (call.x.new_empty(call.x.shape),)

    def forward(self, backend: Backend, call: PoincareOutput, needs: Needs) -> Tensors:
        (out,) = self.allocate(call, needs)
        backend.run("poincare_output", **_inputs(call), ceiling=call.ceiling, out=out)
        return (out,)

    def backward(
        self, backend: Backend, call: PoincareOutput, needs: Needs, grad: Tensor, saved: Tensors
    ) -> Tensors:
        x, zz, inputs = call.x, call.zz, _inputs(call)
        grad_x, grad_zz = x.new_empty(x.shape), zz.new_empty(zz.shape)
        sums = x.new_empty(inputs["splits"], 3, x.shape[1], dtype=torch.float64)
        backend.run(
            "poincare_output_backward", **inputs, grad=grad.to(x.dtype).contiguous(),
            grad_x=grad_x, grad_zz=grad_zz.view(-1), sums=sums, needs_c=needs[4],
        )  # fmt: skip
        # The dispatcher's results may not share their memory, so each is summed apart.
        grad_norm2 = sums[:, 0].sum(0) if needs[2] else None
        grad_bias = sums[:, 1].sum(0) if needs[3] else None
        grad_c = sums[:, 2].sum(0).sum() if needs[4] else None
        grads = grad_x if needs[0] else None, grad_zz if needs[1] else None
        return *grads, grad_norm2, grad_bias, grad_c


_poincare_output = register(PoincareOutputOp())


def poincare_output(
    product: Tensor, zz: Tensor, weight: Tensor, bias: Tensor | None, c: CurvatureLike,
    *, dim: int, tangent: bool, dtype: torch.dtype,
) -> Tensor:  # fmt: skip
    """Return the layer's points in `dtype`, with the shape and the memory format of `product`.

    The outputs lie along `dim`, where `zz` has the size 1. `weight` has a row for each output.
    """
    x = flattened(product, dim).to(working_dtype(product))
    zz, c = zz.reshape(x.shape[0], x.shape[2]), curvature.as_tensor(c, x)
    if weight.stride(1) == 1:  # A kernel in the format channels_last then flattens without a copy.
        weight = weight.movedim(1, -1)
    weight_norm2 = squared_norms(weight.flatten(1), 1.0, -1).squeeze(-1)
    out = _poincare_output(PoincareOutput(x, zz, weight_norm2, bias, c, tangent, CEILINGS[dtype]))
    return restored(out.to(dtype), product, dim)
