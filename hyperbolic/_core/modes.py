"""Tells which of torch's modes a call runs under, from torch's private state.

An eager call skips the dispatcher, and only private names tell when that is safe. If a later torch
lacks one, every call takes the dispatcher, which needs none.
"""

import warnings
from collections.abc import Callable, Iterable
from operator import attrgetter
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

_ORDINARY_KEYS = "CPU", "CUDA", "AutogradCPU", "AutocastCPU", "AutocastCUDA", "ADInplaceOrView"
_ORDINARY_TYPES = Tensor, torch.nn.Parameter
_missing: list[str] = []


def _private(name: str) -> Any:
    try:
        return attrgetter(name)(torch)
    except AttributeError:
        _missing.append(f"torch.{name}")
        return None


_has_dual_level = _private("autograd.forward_ad._current_level") is not None
_are_transforms_active = _private("_C._are_functorch_transforms_active")
_dispatch_mode_count = _private("_C._len_torch_dispatch_stack")
_is_tracing = _private("_C._is_tracing")
_keeps_graph = _private("_C._autograd._get_current_graph_task_keep_graph")
_keys_of = _private("_C._dispatch_keys")
_key_set = _private("_C.DispatchKeySet")
_bits_of = _private("_C.DispatchKeySet.raw_repr")
_keys = [_private(f"_C.DispatchKey.{name}") for name in _ORDINARY_KEYS]
_ordinary_bits = 0
if _missing:
    warnings.warn(
        f"this torch has no {_missing[0]}, so every call takes the dispatcher, "
        "which makes small ones about twice as slow",
        RuntimeWarning,
        stacklevel=2,
    )
else:
    for _key in _keys:
        _ordinary_bits |= _bits_of(_key_set(_key))


def in_forward_mode() -> bool:
    if _has_dual_level:
        return bool(forward_ad._current_level >= 0)
    probe = torch.empty(0, device="cpu")
    return forward_ad.unpack_dual(probe).primal is not probe  # In forward mode it is a view.


def may_be_transformed() -> bool:
    """Return whether a transform of `torch.func` may be active."""
    return _are_transforms_active is None or bool(_are_transforms_active())


def may_bypass() -> bool:
    """Return whether ops are known to run eagerly: not traced, transformed or in forward mode."""
    return not (
        torch.compiler.is_compiling()
        or _missing
        or forward_ad._current_level >= 0
        or _are_transforms_active()
        or _dispatch_mode_count()
        or _is_tracing()
    )


def are_ordinary(tensors: Iterable[Tensor | None]) -> bool:
    """Return whether a kernel can read these tensors from memory. Ask only if `may_bypass()`."""
    for tensor in tensors:
        if tensor is None:
            continue
        # The usual case comes first, because reading the dispatch keys takes microseconds.
        try:
            if type(tensor) in _ORDINARY_TYPES and tensor.data_ptr() and not tensor.is_neg():
                continue
        except RuntimeError:  # It has no storage.
            pass
        if _bits_of(_keys_of(tensor)) & ~_ordinary_bits:
            return False
    return True


def frees_graph() -> bool:
    """Return whether this backward pass frees what was saved for it. Ask only if `may_bypass()`."""
    return not _keeps_graph()


def bare_apply(function: type[torch.autograd.Function]) -> Callable[..., Tensor]:
    """Return `function.apply` without its Python wrapper, which ordinary tensors do not need."""
    return getattr(super(torch.autograd.Function, function), "apply", function.apply)


def bare_backward(function: type[torch.autograd.Function]) -> None:
    """Let autograd call `function.backward` itself, and not a Python wrapper that looks for it."""
    if hasattr(function, "_backward_cls"):
        function._backward_cls.apply = function.backward  # type: ignore[attr-defined]


def rename(function: type[torch.autograd.Function], name: str) -> None:
    """Set the names that profiles and `grad_fn` show."""
    function.__name__ = name
    if hasattr(function, "_backward_cls"):
        function._backward_cls.__name__ = f"{name}_backward"


def is_capturing(device: torch.device | None = None) -> bool:
    """Return whether a CUDA graph is being captured on this device, or on the current GPU."""
    if (device is not None and device.type != "cuda") or not torch.cuda.is_initialized():
        return False
    if device is None:
        return torch.cuda.is_current_stream_capturing()
    with torch.cuda.device(device):
        return torch.cuda.is_current_stream_capturing()


def is_symbolic(number: float) -> bool:
    """Return whether torch.compile has seen this number change, and now takes it as an input."""
    if not torch.compiler.is_compiling():
        return False
    from torch.fx.experimental.symbolic_shapes import has_static_value  # It imports sympy.

    return not has_static_value(number)


def number_as_tensor(number: float, device: torch.device | str) -> Tensor:
    """Return a 0-d float64 tensor. With `torch.full`, each new value would compile again."""
    return torch.ones((), dtype=torch.float64, device=device) * float(number)


def is_readable(tensor: Tensor) -> bool:
    """Return whether its values can be read without waiting for a device or breaking a graph."""
    return may_bypass() and tensor.is_cpu and are_ordinary((tensor,))
