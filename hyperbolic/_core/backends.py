"""Loads the back ends, and chooses among them."""

import os
import warnings
from collections.abc import Callable
from functools import cache

import torch

from hyperbolic._core import checks, constants
from hyperbolic._core.guard import GuardedTriton
from hyperbolic._core.op import REFERENCE, Call, Op
from hyperbolic.kernels import tuning
from hyperbolic.kernels.cpu import CpuBackend
from hyperbolic.kernels.cuda import CudaBackend
from hyperbolic.kernels.interface import Backend, BackendUnavailableError


class UnknownBackendError(BackendUnavailableError, ValueError):
    """No back end has this name."""


def _load_triton() -> Backend:
    try:
        from hyperbolic.kernels.triton.backend import TritonBackend
    except ImportError as error:
        raise BackendUnavailableError(f"Triton cannot be imported ({error})") from error
    return TritonBackend()


LOADERS: dict[str, Callable[[], Backend]] = {
    "reference": lambda: REFERENCE,
    "cpu": CpuBackend,
    "triton": _load_triton,
    "cuda": CudaBackend,
}
CPU = torch.device("cpu")
_KERNELS_BY_DEVICE = {"cpu": ("cpu",), "cuda": ("cuda", "triton")}


@cache
def load(name: str) -> Backend:
    """Return the back end of this name, or raise `BackendUnavailableError` with the cause."""
    if name not in LOADERS:
        raise UnknownBackendError(f"unknown back end {name!r}: choose auto, {', '.join(LOADERS)}")
    try:
        return LOADERS[name]()
    except BackendUnavailableError as error:
        raise BackendUnavailableError(f"the {name} back end cannot run: {error}") from error


@cache
def load_for(name: str, device: torch.device) -> Backend:
    """Do as `load` does, and also check that the back end runs on this device."""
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
    """Return the name of the best back end that runs on `device`, and why better ones do not."""
    names, reasons = _KERNELS_BY_DEVICE.get(device.type, ()), list[str]()
    for name in reversed(names) if prefers_triton else names:
        try:
            load_for(name, device)
        except BackendUnavailableError as error:
            if (
                name == "cpu" and "HYPERBOLIC_ISA" in os.environ
            ):  # The user chose it, so must be told.
                raise
            reasons.append(str(error))
        else:
            return name, reasons
    return None, sorted(reasons)


@cache
def choose(
    name: str, device: torch.device, prefers_triton: bool = False
) -> Backend | GuardedTriton:
    """Return the named back end, or for "auto" the best that runs, with a warning if any fails."""
    if name != "auto":
        return load_for(name, device)
    found, reasons = first_that_runs(device, prefers_triton)
    if not reasons and not found and device.type != "meta":
        reasons = [f"there are no kernels for {device.type} tensors"]
    if reasons:
        instead = f"the {found} back end instead" if found else "the far slower reference"
        _warn_once(f"{'; '.join(reasons)}. Using {instead}.")
    return guarded_triton(device) if found == "triton" else load(found or "reference")


def for_call(op: Op[Call], name: str, call: Call) -> Backend | GuardedTriton:
    """Check the value of c, if it is on the CPU, and choose the back end for this call."""
    x, c = call.x, call.c
    if (value := constants.number_in(c)) is not None:
        checks.curvature_value(value)
    elif c.is_cpu and c.numel():
        for extreme in c.aminmax():
            checks.curvature_value(extreme.item())
    if x.is_cpu:
        return choose(name, CPU, False)
    device = x.device
    has_choice = x.is_cuda and name == "auto" and x.dtype != torch.float64
    return choose(name, device, has_choice and op.prefers_triton(call, tuning.for_device(device)))


@cache
def guarded_triton(device: torch.device) -> GuardedTriton:
    """Return the one guard of `device`, so that a fault in any op ends all use of Triton there."""

    def on_cpu() -> Backend:
        return load(first_that_runs(torch.device("cpu"))[0] or "reference")

    def alternative() -> Backend | None:
        return load("cuda") if first_that_runs(device)[0] == "cuda" else None

    return GuardedTriton(load("triton"), on_cpu, alternative)


@cache
def _warn_once(message: str) -> None:
    warnings.warn(message, RuntimeWarning, stacklevel=2)
