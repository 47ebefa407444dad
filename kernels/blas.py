"""Möbius matvec as a BLAS product and a row op, for back ends that have the row op."""

from abc import abstractmethod
from collections.abc import Sequence

import torch
from torch import Tensor

from hyperbolic.kernels.interface import Backend, Gradients, empty_row_result, working_dtype


def matvec_op(tangent: bool) -> str:
    return "tangent_matvec" if tangent else "point_matvec"


def multiply(a: Tensor, b: Tensor) -> Tensor:
    """a @ b in the working dtype; `out=` keeps autocast from lowering it."""
    dtype = working_dtype(a)
    return torch.mm(a.to(dtype), b.to(dtype), out=a.new_empty(len(a), b.shape[1], dtype=dtype))


class BlasMatvec(Backend):
    @abstractmethod
    def rows_into(
        self,
        out: Tensor,
        x: Tensor,
        y: Tensor | None,
        c: Tensor,
        op: str,
        eps: float,
        floored: bool,
    ) -> Tensor:
        """Run a row op and return `out`, which is contiguous."""

    def rows(
        self, x: Tensor, y: Tensor | None, c: Tensor, op: str, eps: float, floored: bool
    ) -> Tensor:
        return self.rows_into(empty_row_result(op, x), x, y, c, op, eps, floored)

    def mobius_matvec(
        self,
        m: Tensor,
        x: Tensor,
        c: Tensor,
        eps: float,
        tangent: bool,
        floored: bool,
        *,
        keep_product: bool,
    ) -> tuple[Tensor, Tensor | None]:
        product = multiply(x, m.T)
        out = self.rows_into(
            x.new_empty(product.shape), x, product, c, matvec_op(tangent), eps, floored
        )
        return out, product if keep_product else None

    def mobius_matvec_backward(
        self,
        grad: Tensor,
        product: Tensor,
        m: Tensor,
        x: Tensor,
        c: Tensor,
        eps: float,
        tangent: bool,
        floored: bool,
        *,
        needs: Sequence[bool],
    ) -> Gradients:
        needs_m, needs_x, needs_c = needs
        x = x.to(product.dtype)
        grad_x, grad_product, grad_c = self.rows_backward(
            grad, x, product, c, matvec_op(tangent), eps, floored, needs=(needs_x, True, needs_c)
        )
        assert grad_product is not None
        if grad_x is not None:
            grad_x.addmm_(grad_product, m.to(product.dtype))
        return multiply(grad_product.T, x) if needs_m else None, grad_x, grad_c
