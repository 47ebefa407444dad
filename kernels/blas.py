"""Möbius matvec as a BLAS product and a row op, for back ends that have the row op."""

from abc import abstractmethod
from collections.abc import Sequence

import torch
from torch import Tensor

from hyperbolic.kernels.interface import (
    Backend,
    Gradients,
    Matvec,
    Rows,
    empty_row_result,
    working_dtype,
)


def matvec_op(tangent: bool) -> str:
    return "tangent_matvec" if tangent else "point_matvec"


def multiply(a: Tensor, b: Tensor) -> Tensor:
    """a @ b in the working dtype; `out=` keeps autocast from lowering it."""
    dtype = working_dtype(a)
    return torch.mm(a.to(dtype), b.to(dtype), out=a.new_empty(len(a), b.shape[1], dtype=dtype))


class BlasMatvec(Backend):
    @abstractmethod
    def rows_into(self, call: Rows, out: Tensor) -> Tensor:
        """Run a row op and return `out`, which is contiguous."""

    def rows(self, call: Rows) -> Tensor:
        return self.rows_into(call, empty_row_result(call.op, call.x))

    def mobius_matvec(self, call: Matvec, *, keep_product: bool) -> tuple[Tensor, Tensor | None]:
        product = multiply(call.x, call.m.T)
        rescaling = Rows(call.x, product, call.space, matvec_op(call.tangent))
        out = self.rows_into(rescaling, call.x.new_empty(product.shape))
        return out, product if keep_product else None

    def mobius_matvec_backward(
        self, call: Matvec, grad: Tensor, product: Tensor, *, needs: Sequence[bool]
    ) -> Gradients:
        needs_m, needs_x, needs_c = needs
        x = call.x.to(product.dtype)
        rescaling = Rows(x, product, call.space, matvec_op(call.tangent))
        grad_x, grad_product, grad_c = self.rows_backward(
            rescaling, grad, needs=(needs_x, True, needs_c)
        )
        assert grad_product is not None
        if grad_x is not None:
            grad_x.addmm_(grad_product, call.m.to(product.dtype))
        return multiply(grad_product.T, x) if needs_m else None, grad_x, grad_c
