"""The Möbius matrix-vector product."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from hyperbolic import _checks, curvature
from hyperbolic._clipping import register_clipping
from hyperbolic._library import Op
from hyperbolic._rows import as_rows
from hyperbolic._strict import after_checking
from hyperbolic.curvature import CurvatureLike
from hyperbolic.kernels.interface import FUSED_MATVEC_WIDTH, Backend, Gradients, working_dtype
from hyperbolic.kernels.reference import rows
from hyperbolic.kernels.reference.parts import Computation


class _MobiusMatvec(Op):
    name = "mobius_matvec"
    tensors = ("Tensor m", "Tensor x", "Tensor c")
    options = ("float eps", "bool tangent", "bool floored")
    differentiable = (0, 1, 2)
    batched = (1,)
    saved = ("product",)

    def suits_tensor_cores(self, *arguments: Any) -> bool:
        return len(arguments[0]) <= FUSED_MATVEC_WIDTH

    def reference(self, *arguments: Any) -> Computation:
        return rows.mobius_matvec(*arguments)

    def allocate(self, needs: Sequence[bool], *arguments: Any) -> Gradients:
        m, x = arguments[:2]
        shape = x.shape[0], m.shape[0]
        return x.new_empty(shape), x.new_empty(shape, dtype=working_dtype(x)) if any(
            needs
        ) else None

    def forward(self, backend: Backend, needs: Sequence[bool], *arguments: Any) -> Gradients:
        return backend.mobius_matvec(*arguments, keep_product=any(needs))

    def backward(self, backend: Backend, needs: Sequence[bool], *arguments: Any) -> Gradients:
        return backend.mobius_matvec_backward(*arguments, needs=needs)


_mobius_matvec = register_clipping(_MobiusMatvec())


def mobius_matvec(
    m: Tensor, x: Tensor, *, c: CurvatureLike = 1.0, eps: float | None = None, tangent: bool = False
) -> Tensor:
    """m ⊗ x for m (out, in) and x (..., in), clipped to radius (1 - eps) / sqrt(c): (..., out).

    With `tangent`, x is a tangent vector at the origin, and the result is that of
    `mobius_matvec(m, expmap0(x, eps=eps), eps=eps)` without rounding the point in between.
    """
    return multiply(m, x, c, eps, bool(tangent), floored=False)


def multiply(
    m: Tensor, x: Tensor, c: CurvatureLike, eps: float | None, tangent: bool, floored: bool
) -> Tensor:
    _checks.points("m", m, "(out, in)")
    _checks.points("x", x, "(..., in)")
    _checks.alike("m", m, x)
    _checks.same_width("m", m, x)
    c = after_checking(curvature.as_tensor(c, x), x=None if tangent else x)
    out = _mobius_matvec(m, as_rows(x), c, _checks.clip_margin(eps, x), tangent, floored)
    return out if x.ndim == 2 else out.view(*x.shape[:-1], m.shape[0])
