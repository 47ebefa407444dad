"""Counts the instructions that the GPU kernels would issue on sm_90. These are not timings."""

import argparse
import csv
from importlib import import_module
from pathlib import Path

from bench.budget.works import WORKS

BACKENDS = "triton", "cuda"
COLUMNS = "work", "backend", "instructions_per_pair", "float64_per_pair", "programs", "launches"


def main() -> None:
    parser = argparse.ArgumentParser("python -m bench.budget", description=__doc__)
    parser.add_argument("works", nargs="*", help=f"by default all of: {'; '.join(WORKS)}")
    parser.add_argument("--backend", choices=BACKENDS, help="by default both")
    parser.add_argument("--loops", action="store_true", help="print each loop of each binary")
    parser.add_argument("--sample", type=int, help="how many programs of a large launch to run")
    parser.add_argument("--csv", type=Path, help="where to write the table too")
    options = parser.parse_args()
    if unknown := [name for name in options.works if name not in WORKS]:
        parser.error(f"no work is named {unknown[0]!r}: choose from {'; '.join(WORKS)}")

    rows = [[*COLUMNS, "host_us"]]
    print(*rows[0], sep=",")
    for backend in [options.backend] if options.backend else BACKENDS:
        measure = import_module(f"bench.budget.on_{backend}").measure
        for name in options.works or WORKS:
            work = WORKS[name]
            measurement = measure(work._replace(sample=options.sample or work.sample))
            rows.append([name, backend, *measurement.row().values()])
            print(*rows[-1], sep=",", flush=True)
            if options.loops:
                print(*measurement.loops(), "", sep="\n", flush=True)
    if options.csv:
        with options.csv.open("w", newline="") as file:
            csv.writer(file, lineterminator="\n").writerows(rows)


if __name__ == "__main__":
    main()
