"""The Möbius matrix-vector product."""

from collections.abc import Sequence

from torch import Tensor

from hyperbolic import curvature
from hyperbolic._core import checks, choice
from hyperbolic._core.clipping import register_clipping
from hyperbolic._core.library import Op
from hyperbolic._core.rows import as_rows
from hyperbolic._core.schema import Schema
from hyperbolic._core.strict import after_checking
from hyperbolic.curvature import CurvatureLike
from hyperbolic.kernels.interface import Backend, Gradients, Matvec, Space, working_dtype
from hyperbolic.kernels.reference import rows
from hyperbolic.kernels.reference.parts import Computation
from hyperbolic.kernels.tuning import Tuning


class _MobiusMatvec(Op[Matvec]):
    schema = Schema(
        "mobius_matvec",
        Matvec,
        tensors=("Tensor m", "Tensor x", "Tensor c"),
        options=("float eps", "bool tangent", "bool floored"),
        differentiable=("m", "x", "c"),
        batched=("x",),
        saved=("product",),
    )

    def prefers_triton(self, call: Matvec, tuning: Tuning) -> bool:
        return choice.triton_for_matvec(call, tuning)

    def reference(self, call: Matvec) -> Computation:
        return rows.mobius_matvec(call)

    def allocate(self, call: Matvec, needs: Sequence[bool]) -> Gradients:
        x, shape = call.x, (call.x.shape[0], call.m.shape[0])
        product = x.new_empty(shape, dtype=working_dtype(x)) if any(needs) else None
        return x.new_empty(shape), product

    def forward(self, backend: Backend, call: Matvec, needs: Sequence[bool]) -> Gradients:
        return backend.mobius_matvec(call, keep_product=any(needs))

    def backward(
        self, backend: Backend, call: Matvec, needs: Sequence[bool], grad: Tensor, saved: Gradients
    ) -> Gradients:
        (product,) = saved
        assert product is not None
        return backend.mobius_matvec_backward(call, grad, product, needs=needs)


_mobius_matvec = register_clipping(_MobiusMatvec())


def mobius_matvec(
    m: Tensor, x: Tensor, *, c: CurvatureLike = 1.0, eps: float | None = None, tangent: bool = False
) -> Tensor:
    """m ⊗ x for m (out, in) and x (..., in): (..., out).

    The result is clipped to radius (1 - eps) / sqrt(c) only if `eps` is given.

    With `tangent`, x is a tangent vector at the origin, and the result is that of
    `mobius_matvec(m, expmap0(x, eps=eps), eps=eps)` without rounding the point in between.
    """
    return multiply(m, x, c, checks.margin_if_given(eps), bool(tangent), floored=False)


def multiply(
    m: Tensor, x: Tensor, c: CurvatureLike, eps: float, tangent: bool, floored: bool
) -> Tensor:
    checks.points("m", m, "(out, in)")
    checks.points("x", x, "(..., in)")
    checks.alike("m", m, x)
    checks.same_width("m", m, x)
    c = after_checking(curvature.as_tensor(c, x), x=None if tangent else x)
    out = _mobius_matvec(
        Matvec(m, as_rows(x), Space(c, checks.clip_margin(eps, x), floored), tangent)
    )
    return out if x.ndim == 2 else out.view(*x.shape[:-1], m.shape[0])
