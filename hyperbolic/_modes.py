"""Which of torch's modes a call runs under. Every use of torch's private state is here."""

from collections.abc import Callable, Iterable

import torch
from torch import Tensor
from torch.autograd import forward_ad

_ORDINARY_KEYS = 0
for _name in ("CPU", "CUDA", "AutogradCPU", "AutocastCPU", "AutocastCUDA", "ADInplaceOrView"):
    _ORDINARY_KEYS |= torch._C.DispatchKeySet(getattr(torch._C.DispatchKey, _name)).raw_repr()


def in_forward_mode() -> bool:
    return bool(forward_ad._current_level >= 0)


def under_func_transform() -> bool:
    return torch._C._are_functorch_transforms_active()


def is_eager() -> bool:
    """Whether ops just run, with nothing tracing or transforming them."""
    return not (
        torch.compiler.is_compiling()
        or torch._C._are_functorch_transforms_active()
        or torch._C._len_torch_dispatch_stack()
        or torch._C._is_tracing()
    )


def are_ordinary(tensors: Iterable[Tensor | None]) -> bool:
    """Whether a kernel can read these tensors straight from their memory."""
    for tensor in tensors:
        if tensor is None:
            continue
        # The usual case first: reading the dispatch keys takes microseconds.
        has_memory = type(tensor) is Tensor and torch._C._has_storage(tensor) and tensor.data_ptr()
        if has_memory and not tensor.is_neg():
            continue
        if torch._C._dispatch_keys(tensor).raw_repr() & ~_ORDINARY_KEYS:
            return False
    return True


def bare_apply(function: type[torch.autograd.Function]) -> Callable[..., Tensor]:
    """`function.apply` without its Python wrapper, which plain tensors do not need."""
    return super(torch.autograd.Function, function).apply  # type: ignore[misc, no-any-return]


def is_symbolic(number: float) -> bool:
    """Whether torch.compile has seen this number change, and now takes it as an input."""
    if not torch.compiler.is_compiling():
        return False
    from torch.fx.experimental.symbolic_shapes import has_static_value  # It imports sympy.

    return not has_static_value(number)


def number_as_tensor(number: float, device: torch.device | str) -> Tensor:
    """0-d, in float64. With `torch.full`, each new value of the number would compile again."""
    return torch.ones((), dtype=torch.float64, device=device) * float(number)
