"""Chooses the devices for models and probes.

A model needs only torch to work on its device, whereas a probe also needs this package's kernels.
"""

import logging
from functools import cache

import torch

from hyperbolic.info import why_no_kernels
from hyperbolic.probes.errors import InputError

logger = logging.getLogger(__name__)

AUTO = "auto"


def model_device(name: str) -> torch.device:
    """Return the named device. `AUTO` gives a GPU if torch can use one, and otherwise the CPU."""
    if name == AUTO:
        return torch.device("cuda" if torch.cuda.is_available() and _torch_runs() else "cpu")
    kind, _, index = name.partition(":")
    if name != "cpu" and (kind != "cuda" or not (index or "0").isdecimal()):
        raise InputError(f"the device must be auto, cpu, cuda or cuda:N, got {name!r}")
    if kind == "cuda" and int(index or 0) >= torch.cuda.device_count():
        raise InputError(f"there is no device {name}: torch sees {torch.cuda.device_count()} GPUs")
    return torch.device(name)


def probe_device(name: str) -> torch.device:
    """Return the named device, as `model_device` does, but for a probe.

    If the GPU has no kernels, `AUTO` prefers the CPU's kernels to the reference back end on the
    GPU.
    """
    device = model_device(name)
    if name == AUTO and device.type == "cuda" and not _kernels_run():
        return torch.device("cpu")
    return device


@cache
def _torch_runs() -> bool:
    """Try an op on the GPU, since torch also reports GPUs that its build does not support."""
    try:
        torch.ones(1, device="cuda").item()
    except RuntimeError as error:
        cause = str(error).splitlines()[0]
        logger.warning(f"Everything runs on the CPU, since torch fails on the GPU: {cause}")
        return False
    return True


@cache
def _kernels_run() -> bool:
    """Return whether the GPU has kernels, and warn once if it does not."""
    if reason := why_no_kernels("cuda"):
        logger.warning(f"The probe runs on the CPU, since the GPU has no kernels: {reason}")
    return reason is None
