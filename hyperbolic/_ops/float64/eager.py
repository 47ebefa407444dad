"""The calls of this folder's CPU kernels, and the way back to a step's definition."""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from hyperbolic._core import backends, checks, memory, modes
from hyperbolic._core.settings import settings
from hyperbolic.kernels.interface import Backend, Tensors


class Kernels:
    """Each method takes tensors in float32 or float64, and knows nothing of autograd."""

    def __init__(self, backend: Backend) -> None:
        self.run = backend.run

    def matmul(self, a: Tensor, b: Tensor, dtype: torch.dtype, is_rough: bool = False) -> Tensor:
        """Return a (B, N, K) times b (B, K, M). A rough product has only float32's precision."""
        out = a.new_empty(*a.shape[:-1], b.shape[-1], dtype=dtype)
        self.run("matmul", x=a, y=b, is_rough=is_rough, out=out)
        return out

    def dots(self, u: Tensor, v: Tensor) -> Tensor:
        """Return the dot products (..., 1) of two arrays of rows (..., D), in float64."""
        out = u.new_empty(*u.shape[:-1], 1, dtype=torch.float64)
        self.run("row_dots", x=_as_rows(u), y=_as_rows(v), out=out.view(-1))
        return out

    def combination(
        self,
        terms: Sequence[tuple[Tensor | float, Tensor]],
        first: Tensor | None,
        dtype: torch.dtype,
    ) -> Tensor:
        """Return the sum of up to four vectors times their coefficients, after `first` if given."""
        (*rows, width), start = terms[0][1].shape, int(first is not None)
        out = terms[0][1].new_empty(math.prod(rows), start + width, dtype=dtype)
        numbers = out.new_empty(start + len(terms), *rows, 1, dtype=torch.float64)
        given = [first] if first is not None else []
        for row, number in zip(numbers, [*given, *(term[0] for term in terms)], strict=True):
            row.copy_(number) if isinstance(number, Tensor) else row.fill_(number)
        x, y, z, w, *_ = *(_as_rows(vector) for _, vector in terms), None, None, None
        self.run("row_sums", x=x, y=y, z=z, w=w, numbers=numbers.flatten(1), out=out)
        return out.view(*rows, start + width)


def _as_rows(vector: Tensor) -> Tensor:
    if vector.ndim != 2:
        vector = vector.reshape(math.prod(vector.shape[:-1]), vector.shape[-1])
    return vector if vector.stride(1) == 1 else vector.clone(memory_format=torch.contiguous_format)


def kernels_for(*tensors: Tensor) -> Kernels | None:
    """Return the kernels if the CPU's back end is in use, and can read these tensors now."""
    is_eager = modes.may_bypass() and all(tensor.is_cpu for tensor in tensors)
    if not (is_eager and modes.are_ordinary(tensors) and memory.are_backed(tensors)):
        return None
    backend = backends.choose(settings.backend, tensors[0].device)
    return Kernels(backend) if isinstance(backend, Backend) and backend.has_float64_steps else None


def kernels_for_backward(*tensors: Tensor) -> Kernels | None:
    """Do as `kernels_for` does, but return None if the gradients are to be differentiated."""
    return None if torch.is_grad_enabled() else kernels_for(*tensors)


def as_float(values: Tensor) -> Tensor:
    """Return the values in a dtype that the kernels read, without rounding them."""
    if values.dtype in (torch.float32, torch.float64):
        return values
    return values.float() if values.element_size() < 4 else values.double()


def with_one_batch(a: Tensor, b: Tensor) -> tuple[list[int], Tensor, Tensor]:
    """Return the batch shape of two arrays of matrices, and both as the kernels take them."""
    batch = checks.broadcast("the batch", a.shape[:-2], b.shape[:-2])
    a, b = (
        as_float(t).expand(*batch, -1, -1).reshape(math.prod(batch), *t.shape[-2:]) for t in (a, b)
    )
    return batch, a, b


def written_dtype(dtype: torch.dtype) -> torch.dtype:
    """Return the dtype in which a kernel writes a result that is wanted in `dtype`."""
    return torch.float64 if dtype == torch.float64 else torch.float32


def gradients_of(
    definition: Callable[..., Tensor], inputs: Sequence[Tensor], needs: Sequence[bool], grad: Tensor
) -> Tensors:
    """Return the gradients of the inputs from a step's definition, which autograd can follow."""
    is_differentiated = torch.is_grad_enabled()
    with torch.enable_grad():
        # Each view stands for one input alone, even if that input was computed from another.
        inputs = [tensor.view_as(tensor) for tensor in inputs]
        wanted = [tensor for tensor, need in zip(inputs, needs, strict=True) if need]
        out = definition(*inputs)
        found = torch.autograd.grad(
            out, wanted, grad.to(out), create_graph=is_differentiated, allow_unused=True
        )
    in_order = iter(found)
    return tuple([next(in_order) if need else None for need in needs])
