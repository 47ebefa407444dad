"""A matrix product that is summed in float64, for the ops whose products cancel."""

from typing import Any

import torch
from torch import Tensor

from hyperbolic._ops.float64 import eager
from hyperbolic._ops.folding import find_folding


def matmul(a: Tensor, b: Tensor, dtype: torch.dtype = torch.float64) -> Tensor:
    """Return a (..., N, K) times b (..., K, M), summed in float64 and then rounded to `dtype`."""
    if fold := find_folding(a, b):  # Items that share b are multiplied as one matrix.
        return fold.unfold(matmul(fold.of_rows(a), fold.of_shared(b), dtype))
    kernels = eager.kernels_for(a, b)
    if kernels is None:
        return (a.double() @ b.double()).to(dtype)
    batch, a, b = eager.with_one_batch(a, b)
    out: Tensor = _Matmul.apply(a, b, kernels, dtype)  # type: ignore[no-untyped-call]
    return out.view(*batch, *out.shape[1:]).to(dtype)


class _Matmul(torch.autograd.Function):
    """The gradients are products of the same kind, so it has derivatives of every order."""

    @staticmethod
    def forward(
        ctx: Any, a: Tensor, b: Tensor, kernels: eager.Kernels, dtype: torch.dtype
    ) -> Tensor:
        ctx.save_for_backward(a, b)
        return kernels.matmul(a, b, eager.written_dtype(dtype))

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        (a, b), (needs_a, needs_b, *_) = ctx.saved_tensors, ctx.needs_input_grad
        grad_a = matmul(grad, b.mT, a.dtype) if needs_a else None
        grad_b = matmul(a.mT, grad, b.dtype) if needs_b else None
        return grad_a, grad_b, None, None
