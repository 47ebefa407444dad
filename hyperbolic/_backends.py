"""Loads the back ends, and chooses among them."""

import os
import warnings
from collections.abc import Callable
from functools import cache

import torch

from hyperbolic.kernels.cpu import CpuBackend
from hyperbolic.kernels.interface import Backend, BackendUnavailableError
from hyperbolic.kernels.reference.backend import ReferenceBackend


class UnknownBackendError(BackendUnavailableError, ValueError):
    """No back end has this name."""


def _no_gpu_kernels() -> Backend:
    raise BackendUnavailableError("this version has no GPU kernels")


LOADERS: dict[str, Callable[[], Backend]] = {
    "reference": ReferenceBackend,
    "cpu": CpuBackend,
    "triton": _no_gpu_kernels,
    "cuda": _no_gpu_kernels,
}


@cache
def load(name: str) -> Backend:
    if name not in LOADERS:
        raise UnknownBackendError(
            f"unknown back end {name!r}: choose from auto, {', '.join(LOADERS)}"
        )
    try:
        return LOADERS[name]()
    except BackendUnavailableError as error:
        raise BackendUnavailableError(f"the {name} back end cannot run: {error}") from error


@cache
def choose(name: str, device: torch.device) -> Backend:
    if name != "auto":
        backend = load(name)
        if not backend.accepts(device):
            raise BackendUnavailableError(f"the {name} back end cannot run on {device} tensors")
        return backend
    if device.type == "cpu":
        try:
            return load("cpu")
        except BackendUnavailableError as error:
            if "HYPERBOLIC_ISA" in os.environ:  # The kernels were asked for.
                raise
            warnings.warn(f"{error}. Using the far slower reference.", RuntimeWarning, stacklevel=2)
    return load("reference")
