"""Loads the back ends, and chooses among them."""

import os
import warnings
from collections.abc import Callable
from functools import cache

import torch

from hyperbolic._core.guard import GuardedTriton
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
def load_for(name: str, device: torch.device) -> Backend:
    backend = load(name)
    if not backend.accepts(device):
        raise BackendUnavailableError(f"the {name} back end cannot run on {device} tensors")
    try:
        backend.check(device)
    except BackendUnavailableError as error:
        raise BackendUnavailableError(
            f"the {name} back end cannot run on {device}: {error}"
        ) from error
    return backend


def first_that_runs(
    device: torch.device, prefers_triton: bool = False
) -> tuple[str | None, list[str]]:
    """The best back end with kernels for `device`, if any runs, and why each better one fails."""
    names, reasons = _KERNELS_BY_DEVICE.get(device.type, ()), list[str]()
    for name in reversed(names) if prefers_triton else names:
        try:
            load_for(name, device)
        except BackendUnavailableError as error:
            if name == "cpu" and "HYPERBOLIC_ISA" in os.environ:  # It was asked for.
                raise
            reasons.append(str(error))
        else:
            return name, reasons
    return None, sorted(reasons)


@cache
def choose(name: str, device: torch.device, prefers_triton: bool = False) -> Backend:
    if name != "auto":
        return load_for(name, device)
    found, reasons = first_that_runs(device, prefers_triton)
    if not reasons and not found and device.type != "meta":
        reasons = [f"there are no kernels for {device.type} tensors"]
    if reasons:
        instead = f"the {found} back end instead" if found else "the far slower reference"
        _warn_once(f"{'; '.join(reasons)}. Using {instead}.")
    return guarded_triton(device) if found == "triton" else load(found or "reference")


@cache
def guarded_triton(device: torch.device) -> GuardedTriton:
    """Return the one guard of `device`, so that a fault in any op ends all use of Triton there."""

    def on_cpu() -> Backend:
        return load(first_that_runs(torch.device("cpu"))[0] or "reference")

    def alternative() -> Backend | None:
        return load("cuda") if first_that_runs(device)[0] == "cuda" else None

    return GuardedTriton(load("triton"), on_cpu, alternative, load("reference"))


@cache
def _warn_once(message: str) -> None:
    warnings.warn(message, RuntimeWarning, stacklevel=2)
