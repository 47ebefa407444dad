"""Device time, peak memory, and a description of the machine."""

import ctypes
import gc
import platform
import re
import statistics
import timeit
from collections.abc import Callable
from pathlib import Path

import torch

import hyperbolic
from hyperbolic.info import instruction_set

CALLS, ROUNDS = 10, 7


def loop_ms(run: Callable[[], object], device: str) -> float:
    """Return a call's median time in a plain loop, as most users call it, the host's included.

    On the CPU, which only rehearses the timing of a GPU, this is the time of one call.
    """
    if device != "cuda":
        return 1e3 * timeit.timeit(run, number=1)

    def loop() -> None:
        for _ in range(CALLS):
            run()
        torch.cuda.synchronize()

    return _median_ms(loop)


def graph_ms(run: Callable[[], object]) -> float:
    """Return a call's median time in the replay of a CUDA graph, which is the device's alone."""
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for _ in range(CALLS):
            run()

    def replay() -> None:
        graph.replay()
        torch.cuda.synchronize()

    return _median_ms(replay)


def _median_ms(calls: Callable[[], None]) -> float:
    calls()  # This warms up, and waits for whatever the device was doing.
    return 1e3 * statistics.median(timeit.repeat(calls, number=1, repeat=ROUNDS)) / CALLS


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


def machine() -> dict[str, object]:
    cpuinfo = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", cpuinfo.read_text()) if cpuinfo.exists() else None
    processor = f"{model[1] if model else platform.processor()} ({instruction_set()})"
    return {
        "hardware": processor,
        "threads": torch.get_num_threads(),
        "torch": torch.__version__,
        "hyperbolic": hyperbolic.__version__,
    }
