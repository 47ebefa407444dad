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


def is_plain(tensors: Iterable[Tensor | None]) -> bool:
    """Whether these are ordinary tensors in memory, and ops just run."""
    if not is_eager():
        return False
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


def is_watched(x: Tensor) -> bool:
    """Whether someone will see the gradient of this intermediate tensor."""
    return x.retains_grad or bool(x._backward_hooks)


def backward_continues_past(x: Tensor) -> bool:
    """During backward: whether the gradient of x is on its way further, or is itself the goal."""
    source = x.grad_fn and x.grad_fn.next_functions[0][0]
    assert source is not None
    try:
        return torch._C._will_engine_execute_node(source)
    except RuntimeError:  # which it raises for a leaf whose gradient `autograd.grad` will return
        return True
