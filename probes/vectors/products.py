"""Sends float32 matrix products on the CPU to the faster of torch's two libraries.

torch sends these products to MKL, which uses AVX-512 on Intel's processors alone. On other
processors that have it, oneDNN is up to twice as fast, and as exact. With AVX2 alone it gains
nothing, and is slower on a probe's narrow products. The choice follows from the processor and not
from a timing, so that a machine gives the same bits on every run.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode


def prefers_onednn() -> bool:
    """Return whether oneDNN is the faster library here, and is enabled in torch."""
    return bool(torch.backends.mkldnn.enabled) and _has_slow_mkl()


@cache
def _has_slow_mkl() -> bool:
    has_both = torch.backends.mkl.is_available() and torch.backends.mkldnn.is_available()
    processor = torch.cpu.get_capabilities()
    is_intels = "intel" in str(processor["cpu_name"]).lower()
    return has_both and bool(processor.get("avx512_f")) and not is_intels


def fast_products() -> AbstractContextManager[object]:
    """Return a context in which a model's linear layers use the faster library.

    It applies only where no gradient is recorded.
    """
    return _OneDnnMode() if prefers_onednn() else nullcontext()


def onednn_linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Compute `linear` with oneDNN. Unlike `to_mkldnn()`, this op copies none of the tensors."""
    product: Tensor = torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")
    return product


def suits_onednn(x: object, weight: object, bias: object = None) -> bool:
    """Return whether these are plain float32 CPU tensors that form a valid call of `linear`."""
    if not (isinstance(x, Tensor) and isinstance(weight, Tensor)):
        return False
    return (
        all(map(_is_plain, (x, weight) if bias is None else (x, weight, bias)))
        and x.ndim >= weight.ndim == 2
        and x.shape[-1] == weight.shape[1]
        and (weight.is_contiguous() or weight.T.is_contiguous())
        and (not isinstance(bias, Tensor) or (bias.shape, bias.stride()) == ((len(weight),), (1,)))
        and not torch.is_autocast_enabled("cpu")
    )


def _is_plain(value: Any) -> bool:
    """Return whether a value is a dense, non-empty float32 CPU tensor of no special subclass."""
    return (
        type(value) in {Tensor, nn.Parameter}
        and value.is_cpu
        and value.dtype == torch.float32
        and value.layout == torch.strided
        and not value.is_nested
        and value.numel() > 0
    )


class _OneDnnMode(TorchFunctionMode):
    """Sends `linear` to oneDNN, and also `addmm`, with which GPT-2 writes its linear layers."""

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: object,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        if not kwargs and not torch.is_grad_enabled():
            if func is nn.functional.linear and suits_onednn(*args):
                return onednn_linear(*args)
            if func is torch.addmm and len(args) == 3:
                bias, x, matrix = args
                if x.ndim == matrix.ndim == 2 and suits_onednn(x, matrix.T, bias):
                    return onednn_linear(x, matrix.T, bias)
        return func(*args, **kwargs or {})


_are_projections_fast = ContextVar("are_projections_fast", default=False)


@contextmanager
def fast_projections() -> Iterator[None]:
    """Let `project` use the faster library. Only first derivatives can be taken of its results."""
    token = _are_projections_fast.set(prefers_onednn())
    try:
        yield
    finally:
        _are_projections_fast.reset(token)


def project(vectors: Tensor, matrix: Tensor) -> Tensor:
    """Return `vectors @ matrix`, for word vectors (..., width) and a matrix (width, rank)."""
    is_fast = not torch.compiler.is_compiling() and _are_projections_fast.get()
    is_constant = vectors.ndim == 2 and not vectors.requires_grad
    if is_fast and is_constant and suits_onednn(vectors, matrix.T):
        product: Tensor = _OneDnnProjection.apply(vectors, matrix)  # type: ignore[no-untyped-call]
        return product
    return vectors @ matrix


class _OneDnnProjection(torch.autograd.Function):
    """Computes `vectors @ matrix` with oneDNN, with a gradient for the matrix only."""

    @staticmethod
    def forward(ctx: Any, vectors: Tensor, matrix: Tensor) -> Tensor:
        ctx.save_for_backward(vectors := vectors.contiguous())
        return onednn_linear(vectors, matrix.T)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[None, Tensor]:
        # oneDNN copies its first operand if that is transposed, so the small one goes first.
        return None, onednn_linear(grad.T, ctx.saved_tensors[0].T).T
