"""Loads the back ends, and chooses among them."""

import os
import warnings
from collections.abc import Callable
from functools import cache

import torch

from hyperbolic.kernels.cpu import CpuBackend
from hyperbolic.kernels.cuda import CudaBackend
from hyperbolic.kernels.interface import Backend, BackendUnavailableError
from hyperbolic.kernels.reference.backend import ReferenceBackend


class UnknownBackendError(BackendUnavailableError, ValueError):
    """No back end has this name."""


def _load_triton() -> Backend:
    try:
        from hyperbolic.kernels.triton.backend import TritonBackend
    except ImportError as error:
        raise BackendUnavailableError(f"Triton cannot be imported ({error})") from error
    return TritonBackend()


LOADERS: dict[str, Callable[[], Backend]] = {
    "reference": ReferenceBackend,
    "cpu": CpuBackend,
    "triton": _load_triton,
    "cuda": CudaBackend,
}
_KERNELS_BY_DEVICE = {"cpu": ("cpu",), "cuda": ("cuda", "triton")}


@cache
def load(name: str) -> Backend:
    if name not in LOADERS:
        raise UnknownBackendError(f"unknown back end {name!r}: choose auto, {', '.join(LOADERS)}")
    try:
        return LOADERS[name]()
    except BackendUnavailableError as error:
        raise BackendUnavailableError(f"the {name} back end cannot run: {error}") from error


@cache
def choose(name: str, device: torch.device, prefers_tensor_cores: bool = False) -> Backend:
    if name != "auto":
        backend = load(name)
        if not backend.accepts(device):
            raise BackendUnavailableError(f"the {name} back end cannot run on {device} tensors")
        return backend
    names, reasons = _KERNELS_BY_DEVICE.get(device.type, ()), []
    for candidate in reversed(names) if prefers_tensor_cores else names:
        try:
            return choose(candidate, device)
        except BackendUnavailableError as error:
            if candidate == "cpu" and "HYPERBOLIC_ISA" in os.environ:  # It was asked for.
                raise
            reasons.append(str(error))
    if reasons:
        _warn_once(f"{'; '.join(sorted(reasons))}. Using the far slower reference.")
    return load("reference")


@cache
def _warn_once(message: str) -> None:
    warnings.warn(message, RuntimeWarning, stacklevel=2)
