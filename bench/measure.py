"""Peak memory, and a description of the machine."""

import ctypes
import gc
import platform
import re
from collections.abc import Callable
from pathlib import Path

import torch

import hyperbolic
from hyperbolic.info import instruction_set


def _status_bytes(field: str) -> int:
    found = re.search(rf"{field}:\s+(\d+) kB", Path("/proc/self/status").read_text())
    assert found is not None
    return int(found[1]) * 1024


def peak_mib(run: Callable[[], object]) -> float:
    """How far one call raises resident memory, its results included. Needs Linux with glibc."""
    gc.collect()
    if platform.libc_ver()[0] != "glibc":
        return float("nan")
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before = _status_bytes("VmRSS")
    result = run()
    peak = max(_status_bytes("VmHWM"), _status_bytes("VmRSS"))
    del result
    return (peak - before) / 2**20


def machine() -> dict[str, object]:
    cpuinfo = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", cpuinfo.read_text()) if cpuinfo.exists() else None
    return {
        "hardware": f"{model[1] if model else platform.processor()} ({instruction_set()})",
        "threads": torch.get_num_threads(),
        "torch": torch.__version__,
        "hyperbolic": hyperbolic.__version__,
    }
