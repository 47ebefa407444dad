"""Times the work that is unlike the other benchmarks': clusters, shared tables and small calls.

    python -m bench.cliffs [--device cuda] [--csv FILE] [PART_OF_A_NAME ...]

Each work takes turns with its yardstick, call by call, as the parts of a training step do. So
neither finds the caches or the allocator as it left them. The yardstick is a rival, or else our own
op on an easier input. Nothing is timed until it is right.
"""

import argparse
import csv
import statistics
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch

from bench.cliff_works import CLIFFS, Cliff
from bench.measure import peak_mib

SECONDS, LEAST_TURNS = 2.0, 7


def median_ms(calls: list[Callable[[], object]], device: str) -> list[float]:
    """Return the median time of each call, as they take turns."""
    times: list[list[float]] = [[] for _ in calls]
    while len(times[0]) <= LEAST_TURNS or sum(sum(of_call[1:]) for of_call in times) < SECONDS:
        for call, of_call in zip(calls, times, strict=True):
            start = time.perf_counter()
            call()
            if device == "cuda":
                torch.cuda.synchronize()
            of_call.append(time.perf_counter() - start)
    return [1e3 * statistics.median(of_call[1:]) for of_call in times]  # The first turn warms up.


def measure(cliff: Cliff, device: str) -> dict[str, str]:
    """Return the work's row of the CSV file."""
    torch.manual_seed(0)
    torch.compiler.reset()
    usual = torch.get_num_threads()
    torch.set_num_threads(cliff.threads or usual)
    calls = cliff.build(device)
    ours, theirs = median_ms([*calls], device)
    torch.set_num_threads(usual)
    return {
        "work": cliff.name,
        "ms": f"{ours:.3g}" if ours < 100 else f"{ours:.0f}",
        "MiB": f"{peak_mib(calls[0], on_gpu=device == 'cuda'):.0f}",
        "yardstick": cliff.yardstick,
        "time over the yardstick's": f"{ours / theirs:.2f}",
    }


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument(
        "names", nargs="*", help="time only the works whose names have one of these"
    )
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    parser.add_argument("--csv", type=Path, help="where to write the results")
    args = parser.parse_args()
    chosen = [c for c in CLIFFS if not args.names or any(part in c.name for part in args.names)]
    if not chosen:
        parser.error("no work has such a name")
    rows = []
    for row in map(partial(measure, device=args.device), chosen):
        print(*row.values(), sep=" | ", flush=True)
        rows.append(row)
    if args.csv:
        with args.csv.open("w", newline="", encoding="utf-8") as file:
            writer = csv.DictWriter(file, list(rows[0]), lineterminator="\n")
            writer.writeheader()
            writer.writerows(rows)


if __name__ == "__main__":
    main()
