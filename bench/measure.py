"""Device time, peak memory, and a description of the machine."""

import ctypes
import gc
import platform
import re
import timeit
from collections.abc import Callable
from pathlib import Path

import torch

import hyperbolic
from hyperbolic.info import instruction_set

GRAPH_CALLS = 10


def as_graph(run: Callable[[], object]) -> Callable[[], None]:
    """GRAPH_CALLS calls as one CUDA graph, whose time is the device's and not the host's."""
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for _ in range(GRAPH_CALLS):
            run()

    def replay() -> None:
        graph.replay()
        torch.cuda.synchronize()

    return replay


def eager_ms(run: Callable[[], object], on_gpu: bool) -> float:
    """A call's time in a plain loop, as most users call it: the host's time counts too."""

    def loop() -> None:
        for _ in range(GRAPH_CALLS):
            run()
        if on_gpu:
            torch.cuda.synchronize()

    return 1e3 * min(timeit.repeat(loop, number=1, repeat=4)) / GRAPH_CALLS


def _status_bytes(field: str) -> int:
    found = re.search(rf"{field}:\s+(\d+) kB", Path("/proc/self/status").read_text())
    assert found is not None
    return int(found[1]) * 1024


def peak_mib(run: Callable[[], object], on_gpu: bool = False) -> float:
    """How far one call raises memory, its results included. The CPU's needs Linux with glibc."""
    gc.collect()
    if on_gpu:
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        run()
        return (torch.cuda.max_memory_allocated() - before) / 2**20
    if platform.libc_ver()[0] != "glibc":
        return float("nan")
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before = _status_bytes("VmRSS")
    result = run()
    peak = max(_status_bytes("VmHWM"), _status_bytes("VmRSS"))
    del result
    return (peak - before) / 2**20


def machine(on_gpu: bool) -> dict[str, object]:
    cpuinfo = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", cpuinfo.read_text()) if cpuinfo.exists() else None
    processor = f"{model[1] if model else platform.processor()} ({instruction_set()})"
    return {
        "hardware": torch.cuda.get_device_name() if on_gpu else processor,
        "threads": torch.get_num_threads(),
        "torch": torch.__version__,
        "hyperbolic": hyperbolic.__version__,
    }
