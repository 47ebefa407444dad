"""The back end over a compiled module. `_cpu` and `_cuda` have the same functions."""

from abc import abstractmethod
from collections.abc import Sequence
from types import ModuleType

import torch
from torch import Tensor

from hyperbolic.kernels.blas import BlasMatvec
from hyperbolic.kernels.interface import (
    CEILINGS,
    Gradients,
    LossWithGradients,
    empty_gradient,
    working_dtype,
)
from hyperbolic.kernels.search import HeapSearch

# In the order of `Dtype` in csrc/problems.h.
_DTYPES = (
    *(torch.float32, torch.float64, torch.float16, torch.bfloat16),
    *(torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64),
)
_DTYPE_CODES = {dtype: code for code, dtype in enumerate(_DTYPES)}


def _points(x: Tensor) -> Tensor:
    """Rows of adjacent elements in the working dtype."""
    if x.element_size() < 4:
        x = x.float()
    return x if x.stride(-1) == 1 else x.contiguous()


def _optional_points(x: Tensor | None) -> Tensor | None:
    return None if x is None else _points(x)


def _curvature_gradients(x: Tensor, count: int, is_needed: bool) -> Tensor | None:
    return x.new_empty(count, dtype=torch.float64) if is_needed else None


def _total(parts: Tensor | None) -> Tensor | None:
    return None if parts is None else parts.sum()


class NativeBackend(BlasMatvec, HeapSearch):
    def __init__(self, module: ModuleType) -> None:
        self.module = module

    @abstractmethod
    def context(self, device: torch.device) -> tuple[object, ...]:
        """Where the module is to run: its last argument."""

    def _run(self, function: str, *arguments: object) -> None:
        """Call the module, which can check all about a tensor but its device."""
        views, device = list(arguments), None
        for at, argument in enumerate(arguments):
            if isinstance(argument, Tensor):
                if device is None:
                    device = argument.device
                elif argument.device != device:
                    raise ValueError(f"{function} got tensors on {device} and on {argument.device}")
                dtype = _DTYPE_CODES[argument.dtype]
                views[at] = argument.data_ptr(), dtype, argument.shape, argument.stride()
        assert device is not None
        self._call(function, views, device)

    def _call(self, function: str, views: list[object], device: torch.device) -> None:
        getattr(self.module, function)(*views, self.context(device))

    def _curvature(self, c: Tensor) -> Tensor | float:
        return c.item() if c.is_cpu else c

    def cdist(
        self,
        x: Tensor,
        y: Tensor | None,
        c: Tensor,
        squared: bool,
        floored: bool,
        *,
        gaps: Tensor | None = None,
    ) -> Tensor:
        x, y = _points(x), _optional_points(y)
        out = x.new_empty(*x.shape[:2], (x if y is None else y).shape[1])
        self._run("cdist", x, y, self._curvature(c), squared, floored, out, gaps)
        return out

    def cdist_backward(
        self,
        grad: Tensor,
        x: Tensor,
        y: Tensor | None,
        c: Tensor,
        squared: bool,
        floored: bool,
        *,
        needs: Sequence[bool],
        gaps: Tensor | None = None,
    ) -> Gradients:
        x, y = _points(x), _optional_points(y)
        grad_x, grad_y = empty_gradient(x, needs[0]), empty_gradient(y, needs[1])
        grad_c = _curvature_gradients(x, len(x), needs[2])
        inputs = grad, gaps, x, y, self._curvature(c), squared, floored
        self._run("cdist_backward", *inputs, grad_x, grad_y, grad_c)
        return grad_x, grad_y, _total(grad_c)

    def fill_heaps(self, x: Tensor, y: Tensor, c: Tensor, k: int, heaps: Tensor) -> None:
        self._run("nearest", _points(x), _points(y), self._curvature(c), k, heaps)

    def pairwise_loss(
        self,
        x: Tensor,
        target: Tensor,
        lengths: Tensor | None,
        c: Tensor,
        squared: bool,
        l2: bool,
        divisor: int,
        *,
        needs: Sequence[bool],
    ) -> LossWithGradients:
        lengths = None if lengths is None else lengths.contiguous()
        inputs = target, lengths, self._curvature(c), squared, l2
        return self._loss("pairwise_loss", x, x.shape[0], inputs, divisor, needs)

    def tree_loss(
        self,
        x: Tensor,
        order: Tensor,
        depth: Tensor,
        offsets: Tensor,
        c: Tensor,
        squared: bool,
        l2: bool,
        divisor: int,
        *,
        needs: Sequence[bool],
    ) -> LossWithGradients:
        inputs = order, depth, offsets, self._curvature(c), squared, l2
        return self._loss("tree_loss", x, offsets.shape[0] - 1, inputs, divisor, needs)

    def _loss(
        self,
        function: str,
        x: Tensor,
        sentences: int,
        inputs: tuple[object, ...],
        divisor: int,
        needs: Sequence[bool],
    ) -> LossWithGradients:
        x = _points(x)
        loss, grad_x = x.new_empty(() if divisor else sentences), empty_gradient(x, needs[0])
        grad_c = _curvature_gradients(x, sentences, needs[1])
        self._run(function, x, *inputs, divisor, loss, grad_x, grad_c)
        return loss, grad_x, grad_c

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
        wide = (
            out if out.dtype == working_dtype(out) else torch.empty_like(out, dtype=torch.float32)
        )
        inputs = _points(x), _optional_points(y), self._curvature(c)
        self._run("rows", op, *inputs, eps, floored, CEILINGS[out.dtype], wide)
        return out if wide is out else out.copy_(wide)

    def rows_backward(
        self,
        grad: Tensor,
        x: Tensor,
        y: Tensor | None,
        c: Tensor,
        op: str,
        eps: float,
        floored: bool,
        *,
        needs: Sequence[bool],
    ) -> Gradients:
        x, y = _points(x), _optional_points(y)
        grad_x, grad_y = empty_gradient(x, needs[0]), empty_gradient(y, needs[1])
        grad_c = _curvature_gradients(x, x.shape[0], needs[2])
        inputs = _points(grad), x, y, self._curvature(c), eps, floored
        self._run("rows_backward", op, *inputs, grad_x, grad_y, grad_c)
        return grad_x, grad_y, _total(grad_c)
