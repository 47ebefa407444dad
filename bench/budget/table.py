"""The table of counts, and beside it the compilers that they are from."""

import csv
import json
from pathlib import Path

from bench.budget.works import WORKS

BACKENDS = "triton", "cuda"
COUNTS = "instructions_per_pair", "float64_per_pair", "bytes_per_pair", "programs", "launches"
COLUMNS = "work", "backend", *COUNTS, "host_us"
Row = dict[str, str]


def rows(path: Path) -> dict[tuple[str, str], Row]:
    """By work and back end."""
    lines = path.read_text("utf-8").splitlines() if path.exists() else []
    return {(row["work"], row["backend"]): row for row in csv.DictReader(lines)}


def compilers(path: Path) -> dict[str, str]:
    """By back end."""
    beside = path.with_suffix(".json")
    return dict(json.loads(beside.read_text("utf-8"))) if beside.exists() else {}


def store(path: Path, row: Row, compiler: str) -> None:
    """The other rows stay, unless an earlier compiler made them."""
    backend, known = row["backend"], compilers(path)
    kept = {k: r for k, r in rows(path).items() if k[1] != backend or known.get(k[1]) == compiler}
    kept[row["work"], backend] = row
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, COLUMNS, lineterminator="\n")
        writer.writeheader()
        writer.writerows(kept[w, b] for w in WORKS for b in BACKENDS if (w, b) in kept)
    path.with_suffix(".json").write_text(json.dumps(known | {backend: compiler}) + "\n", "utf-8")
