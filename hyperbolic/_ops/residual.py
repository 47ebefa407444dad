"""`lorentz.residual`: the weighted midpoint of two aligned points.

It runs on the kernels of the row ops, whose `factor` is its weight. It is an op of its own because
that weight has a gradient.
"""

from typing import Any, NamedTuple

from torch import Tensor

from hyperbolic import curvature
from hyperbolic._core import checks, modes
from hyperbolic._core.bypass import register
from hyperbolic._core.op import Needs, Op
from hyperbolic._ops.arguments import c_gradient, empty_c_gradient, for_kernel
from hyperbolic._ops.rows import as_rows, checked_dim, with_dim_last
from hyperbolic.curvature import CurvatureLike
from hyperbolic.kernels.interface import Backend, Tensors
from hyperbolic.kernels.reference import rows as reference
from hyperbolic.kernels.reference.parts import Computation


class Residual(NamedTuple):
    """The result is like x."""

    x: Tensor  # (R, D)
    y: Tensor  # (R, D)
    weight: Tensor  # 0-d or (R,), in float64
    c: Tensor  # 0-d or (R,)


class ResidualOp(Op[Residual]):
    name, call = "residual", Residual
    differentiable = batched = "x", "y", "weight", "c"

    def reference(self, call: Residual) -> Computation:
        return reference.residual(*call)

    def allocate(self, call: Residual, needs: Needs) -> Tensors:
        return (call.x.new_empty(call.x.shape),)

    def check_values(self, call: Residual) -> None:
        weight = call.weight
        if weight.is_cpu and weight.numel():
            for extreme in weight.aminmax() if weight.ndim else [weight]:
                checks.non_negative("weight", extreme.item())

    def forward(self, backend: Backend, call: Residual, needs: Needs) -> Tensors:
        inputs = self._inputs(backend, call)
        out = inputs["x"].new_empty(call.x.shape)
        backend.run("rows", ceiling=1.0, out=out, **inputs)
        return (out.to(call.x.dtype),)

    def backward(
        self, backend: Backend, call: Residual, needs: Needs, grad: Tensor, saved: Tensors
    ) -> Tensors:
        inputs, shape = self._inputs(backend, call), call.x.shape
        grad_x = inputs["x"].new_empty(shape) if needs[0] else None
        grad_y = inputs["y"].new_empty(shape) if needs[1] else None
        grad_weight, grad_c = (empty_c_gradient(call.x, shape[0], need) for need in needs[2:])
        backend.run(
            "rows_backward", grad=backend.points(grad), grad_x=grad_x, grad_y=grad_y,
            grad_factor=grad_weight, grad_c=grad_c, **inputs,
        )  # fmt: skip
        return grad_x, grad_y, c_gradient(grad_weight, call.weight), c_gradient(grad_c, call.c)

    @staticmethod
    def _inputs(backend: Backend, call: Residual) -> dict[str, Any]:
        """Return the arguments that both kernels take."""
        return {
            "op": "residual", "geometry": "lorentz", "floored": False, "eps": 0.0,
            "min_radius": 0.0, "x": backend.points(call.x), "y": backend.points(call.y),
            "factor": for_kernel(call.weight), "c": for_kernel(call.c),
        }  # fmt: skip


residual_op = register(ResidualOp())


def _as_tensor(weight: float | Tensor, x: Tensor, dim: int) -> Tensor:
    """Return the weight in float64, as one number or with one for each row of x (..., D)."""
    if not isinstance(weight, Tensor):
        if not checks.is_number(weight):
            raise TypeError(f"weight must be a number or a tensor, got {type(weight).__name__}")
        checks.non_negative("weight", weight)
        return modes.number_as_tensor(weight, "cpu" if modes.may_bypass() else x.device)
    if weight.numel() == 1:
        return checks.one_number("weight", weight, x)
    if weight.ndim == x.ndim:
        weight = weight.squeeze(dim)
    return checks.number_per_item("weight", weight, x, x.shape[:-1]).flatten()


def weighted_sum(
    x: Tensor, y: Tensor, weight: float | Tensor, c: CurvatureLike, dim: int
) -> Tensor:
    """Check the arguments of `residual`, and return its result."""
    rank, dim = checked_dim({"x": x, "y": y}, dim)
    if dim != -1:
        x, y = with_dim_last({"x": x, "y": y}, rank, dim).values()
    checks.alike("y", y, x)
    checks.same_width("y", y, x)
    if y.shape != x.shape:
        shape = checks.broadcast("y", y.shape, x.shape)
        x, y = x.expand(shape), y.expand(shape)
    call = Residual(as_rows(x), as_rows(y), _as_tensor(weight, x, dim), curvature.as_tensor(c, x))
    out = residual_op(call).view(x.shape)
    return out if dim == -1 else out.movedim(-1, dim)
