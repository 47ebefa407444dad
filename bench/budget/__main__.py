"""Counts the instructions and the memory traffic of the GPU kernels on sm_90."""

import argparse
import sys
from importlib import import_module
from itertools import groupby
from pathlib import Path

from bench.budget import table
from bench.budget.host import Launched
from bench.budget.works import WORKS


def _listed(launches: list[Launched]) -> str:
    """Return their number, and then a line for each run of launches of one name."""
    lines = [f"{len(launches)} launches, {sum(one.is_ours for one in launches)} of them ours"]
    for one, run in groupby(launches):
        name, times = one.name if one.is_ours else f"({one.name})", len([*run])
        lines.append(f"  {name} x {times}" if times > 1 else f"  {name}")
    return "\n".join(lines)


def main() -> None:
    parser = argparse.ArgumentParser("python -m bench.budget", description=__doc__)
    parser.add_argument("works", nargs="*", help=f"by default all of: {'; '.join(WORKS)}")
    parser.add_argument("--backend", choices=table.BACKENDS, help="by default both")
    parser.add_argument(
        "--launches", action="store_true", help="only list the launches, which needs no binaries"
    )
    parser.add_argument("--loops", action="store_true", help="print each loop of each binary")
    parser.add_argument("--sample", type=int, help="how many programs of a large launch to run")
    parser.add_argument("--csv", type=Path, help="a table in which to update these rows")
    options = parser.parse_args()
    if unknown := [name for name in options.works if name not in WORKS]:
        parser.error(f"no work is named {unknown[0]!r}: choose from {'; '.join(WORKS)}")
    if options.launches and (options.loops or options.csv or options.sample):
        parser.error("--launches counts nothing, so it takes no --loops, --sample or --csv")
    if options.sample is not None and options.sample < 2:
        parser.error(f"--sample must be at least 2, got {options.sample}")

    if not options.launches:
        print(*table.COLUMNS, sep=",")
    for backend in [options.backend] if options.backend else table.BACKENDS:
        counter = import_module(f"bench.budget.on_{backend}")
        for name in options.works or WORKS:
            work = WORKS[name]
            if backend not in work.backends and not options.launches:
                print(f"{name} has no kernel to count on {backend}", file=sys.stderr)
                continue
            if options.launches:
                print(f"{name} on {backend}: {_listed(counter.launches(work))}", flush=True)
                continue
            measurement = counter.measure(work._replace(sample=options.sample or work.sample))
            row = {"work": name, "backend": backend} | measurement.row()
            print(*row.values(), sep=",", flush=True)
            if options.loops:
                print(*measurement.loops(), "", sep="\n", flush=True)
            if options.csv:
                table.store(options.csv, row, counter.compiler())


if __name__ == "__main__":
    main()
