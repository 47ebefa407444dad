"""`mobius_matvec`: the Möbius product of a matrix with each point of the ball.

It is the ordinary product x mᵀ, followed by a row op that rescales each row. Triton has both in one
kernel, for narrow results. Otherwise the product is torch's.
"""

from collections.abc import Hashable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from hyperbolic import curvature
from hyperbolic._core import checks
from hyperbolic._core.bypass import register
from hyperbolic._core.op import Needs, Op
from hyperbolic._core.small_calls import RADIUS
from hyperbolic._ops.arguments import for_kernel
from hyperbolic._ops.rows import ROWS_OP, Rows, as_rows, clip_arguments
from hyperbolic._ops.strict import after_checking
from hyperbolic.curvature import CurvatureLike
from hyperbolic.kernels.interface import CEILINGS, Backend, Tensors, working_dtype
from hyperbolic.kernels.reference import rows as reference
from hyperbolic.kernels.reference.parts import Computation
from hyperbolic.kernels.tuning import FUSED_MATVEC_WIDTH, Tuning


class Matvec(NamedTuple):
    """The result is (R, O), in the dtype of x. The clip and `floored` are as in `Rows`."""

    m: Tensor  # (O, D)
    x: Tensor  # (R, D)
    c: Tensor  # 0-d
    changing_eps: Tensor | None
    eps: float
    tangent: bool  # whether x holds tangent vectors at the origin, rather than points
    floored: bool


def _multiply(a: Tensor, b: Tensor) -> Tensor:
    """Return a @ b in the working dtype. Giving `out` keeps autocast from lowering that."""
    dtype = working_dtype(a)
    return torch.mm(a.to(dtype), b.to(dtype), out=a.new_empty(len(a), b.shape[1], dtype=dtype))


def _rescaling(call: Matvec, x: Tensor, product: Tensor | None) -> Rows:
    """Return the call of the row op that turns the ordinary product into the result."""
    op = "tangent_matvec" if call.tangent else "point_matvec"
    return Rows(x, product, call.c, call.changing_eps, op, False, "ball", call.floored, call.eps)


class MatvecOp(Op[Matvec]):
    name, call = "mobius_matvec", Matvec
    differentiable, batched, saved = ("m", "x", "c"), ("x",), ("product",)

    def reference(self, call: Matvec) -> Computation:
        m, x, c, changing_eps, eps, tangent, floored = call
        eps = eps if changing_eps is None else changing_eps.item()
        return reference.mobius_matvec(m, x, c, eps, tangent, floored)

    def allocate(self, call: Matvec, needs: Needs) -> Tensors:
        x, shape = call.x, (call.x.shape[0], call.m.shape[0])
        product = x.new_empty(shape, dtype=working_dtype(x)) if any(needs) else None
        return x.new_empty(shape), product

    def forward(self, backend: Backend, call: Matvec, needs: Needs) -> Tensors:
        m, x, c, changing_eps, eps, _, floored = call
        fits_a_tile = x.dtype != torch.float64 and len(m) <= FUSED_MATVEC_WIDTH
        if fits_a_tile and backend.has("mobius_matvec"):
            out, product = self.allocate(call, needs)
            backend.run(
                "mobius_matvec", op=_rescaling(call, x, None).op, m=m, x=x, c=for_kernel(c),
                floored=floored, eps=eps if changing_eps is None else for_kernel(changing_eps),
                ceiling=CEILINGS[x.dtype], out=out, product=product,
            )  # fmt: skip
            return out, product
        product = _multiply(x, m.T)
        (out,) = ROWS_OP.forward(backend, _rescaling(call, x, product), needs)
        return out, product if any(needs) else None

    def backward(
        self, backend: Backend, call: Matvec, needs: Needs, grad: Tensor, saved: Tensors
    ) -> Tensors:
        (needs_m, needs_x, needs_c), (product,) = needs, saved
        x = call.x.to(working_dtype(call.x))
        grad_x, grad_product, grad_c = ROWS_OP.backward(
            backend, _rescaling(call, x, product), (needs_x, True, needs_c), grad, ()
        )
        assert grad_product is not None
        if grad_x is not None:
            grad_x.addmm_(grad_product, call.m.to(x.dtype))
        return _multiply(grad_product.T, x) if needs_m else None, grad_x, grad_c

    def prefers_triton(self, call: Matvec, tuning: Tuning) -> bool:
        """Triton's one kernel spares the product a trip through memory."""
        rows, outputs = call.x.shape[0], call.m.shape[0]
        return outputs <= FUSED_MATVEC_WIDTH and rows * outputs >= tuning.least_matvec_outputs

    def small_values(self, call: Matvec, x: Tensor, y: Tensor) -> dict[str, Any] | None:
        outputs, width = call.m.shape
        if outputs > FUSED_MATVEC_WIDTH:
            return None
        return {"x": x, "m": y[:outputs] / RADIUS * min(width / max(outputs, 1), 1) ** 0.5}

    def variant(self, call: Matvec) -> Hashable:
        return len(call.m)


_mobius_matvec = register(MatvecOp())


def multiply(
    m: Tensor, x: Tensor, c: CurvatureLike, eps: float, tangent: bool, floored: bool = False
) -> Tensor:
    """Check the arguments of `mobius_matvec`, and return its result."""
    checks.points("m", m, "(out, in)")
    checks.points("x", x, "(..., in)")
    checks.alike("m", m, x)
    checks.same_width("m", m, x)
    c = after_checking(curvature.as_tensor(c, x), "ball", x=None if tangent else x)
    out = _mobius_matvec(Matvec(m, as_rows(x), c, *clip_arguments(eps, x), bool(tangent), floored))
    return out if x.ndim == 2 else out.view(*x.shape[:-1], m.shape[0])
