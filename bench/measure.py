"""Time, peak memory, a description of the machine, and the command that tabulates works."""

import argparse
import csv
import ctypes
import gc
import platform
import re
import statistics
import time
import timeit
from collections.abc import Callable, Sequence
from pathlib import Path

import torch
from torch import Tensor

import hyperbolic
from hyperbolic.info import instruction_set

CALLS, ROUNDS, SECONDS = 10, 7, 2.0


def passes(
    function: Callable[..., Tensor], tensors: Sequence[Tensor]
) -> Callable[[], list[Tensor]]:
    """Return a call that gives the result, and then the gradients if there are any."""
    leaves = [tensor.detach().requires_grad_() for tensor in tensors]
    out = function(*leaves)
    if not out.requires_grad:
        return lambda: [function(*leaves)]
    grad = torch.arange(out.numel(), device=out.device).cos().view(out.shape).to(out)

    def run() -> list[Tensor]:
        out = function(*leaves)
        return [out.detach(), *torch.autograd.grad(out, leaves, grad)]

    return run


def ms_in_turns(calls: list[Callable[[], object]], device: str, turns: int = ROUNDS) -> list[float]:
    """Return the median time of each call, as they take at least so many turns."""
    times: list[list[float]] = [[] for _ in calls]
    while len(times[0]) <= turns or sum(sum(of_call[1:]) for of_call in times) < SECONDS:
        for call, of_call in zip(calls, times, strict=True):
            start = time.perf_counter()
            call()
            if device == "cuda":
                torch.cuda.synchronize()
            of_call.append(time.perf_counter() - start)
    return [1e3 * statistics.median(of_call[1:]) for of_call in times]  # The first turn warms up.


def shown_ms(ms: float) -> str:
    return f"{ms:.3g}" if ms < 100 else f"{ms:.0f}"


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


def run_command(description: str, works: dict[str, Callable[[str], dict[str, str]]]) -> None:
    """Measure the works that the command line names. Each takes a device, and returns its cells."""
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument(
        "names", nargs="*", help="time only the works whose names have one of these"
    )
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    parser.add_argument("--csv", type=Path, help="where to write the results")
    args = parser.parse_args()
    chosen = [name for name in works if not args.names or any(part in name for part in args.names)]
    if not chosen:
        parser.error("no work has such a name")
    rows = []
    for name in chosen:
        rows.append(row := {"work": name} | works[name](args.device))
        if len(rows) == 1:
            print(*row, sep=" | ")
        print(*row.values(), sep=" | ", flush=True)
    if args.csv:
        with args.csv.open("w", newline="", encoding="utf-8") as file:
            writer = csv.DictWriter(file, list(rows[0]), lineterminator="\n")
            writer.writeheader()
            writer.writerows(rows)
