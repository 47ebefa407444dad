"""Where models and probes run. A model needs only torch there; a probe needs our kernels too."""

import logging
from functools import cache

import torch

from hyperbolic.info import why_no_kernels
from hyperbolic.probes.errors import InputError

logger = logging.getLogger(__name__)

AUTO = "auto"


def model_device(name: str) -> torch.device:
    """`AUTO` stands for a GPU that torch can use, and without one for the CPU."""
    if name == AUTO:
        return torch.device("cuda" if torch.cuda.is_available() and _torch_runs() else "cpu")
    kind, _, index = name.partition(":")
    if name != "cpu" and (kind != "cuda" or not (index or "0").isdecimal()):
        raise InputError(f"the device must be auto, cpu, cuda or cuda:N, got {name!r}")
    if kind == "cuda" and int(index or 0) >= torch.cuda.device_count():
        raise InputError(f"there is no device {name}: torch sees {torch.cuda.device_count()} GPUs")
    return torch.device(name)


def probe_device(name: str) -> torch.device:
    """As `model_device`, but `AUTO` takes the CPU's kernels over the reference on a GPU."""
    device = model_device(name)
    if name == AUTO and device.type == "cuda" and not _kernels_run():
        return torch.device("cpu")
    return device


@cache
def _torch_runs() -> bool:
    """torch also reports a GPU that is too old or too new for its build."""
    try:
        torch.ones(1, device="cuda").item()
    except RuntimeError as error:
        cause = str(error).splitlines()[0]
        logger.warning(f"Everything runs on the CPU, since torch fails on the GPU: {cause}")
        return False
    return True


@cache
def _kernels_run() -> bool:
    if reason := why_no_kernels("cuda"):
        logger.warning(f"The probe runs on the CPU, since the GPU has no kernels: {reason}")
    return reason is None
