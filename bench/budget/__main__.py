"""Counts the instructions that the GPU kernels would issue on sm_90. These are not timings."""

import argparse
from importlib import import_module
from pathlib import Path

from bench.budget import table
from bench.budget.works import WORKS


def main() -> None:
    parser = argparse.ArgumentParser("python -m bench.budget", description=__doc__)
    parser.add_argument("works", nargs="*", help=f"by default all of: {'; '.join(WORKS)}")
    parser.add_argument("--backend", choices=table.BACKENDS, help="by default both")
    parser.add_argument("--loops", action="store_true", help="print each loop of each binary")
    parser.add_argument("--sample", type=int, help="how many programs of a large launch to run")
    parser.add_argument("--csv", type=Path, help="a table in which to update these rows")
    options = parser.parse_args()
    if unknown := [name for name in options.works if name not in WORKS]:
        parser.error(f"no work is named {unknown[0]!r}: choose from {'; '.join(WORKS)}")

    print(*table.COLUMNS, sep=",")
    for backend in [options.backend] if options.backend else table.BACKENDS:
        counter = import_module(f"bench.budget.on_{backend}")
        for name in options.works or WORKS:
            work = WORKS[name]
            measurement = counter.measure(work._replace(sample=options.sample or work.sample))
            row = {"work": name, "backend": backend} | measurement.row()
            print(*row.values(), sep=",", flush=True)
            if options.loops:
                print(*measurement.loops(), "", sep="\n", flush=True)
            if options.csv:
                table.store(options.csv, row, counter.compiler())


if __name__ == "__main__":
    main()
