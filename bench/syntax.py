"""Collects the test scores of the manual's sweeps in bench/results/.

    python -m bench.syntax FOLDER

FOLDER holds one sweep for each name in `SWEEPS`. docs/findings/syntax.md has their commands.
"""

import csv
import json
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

RESULTS = Path(__file__).parent / "results"
# Each sweep's folder, and what the tables call its trees. The first five are in order of length.
SWEEPS = {
    "ewt": "English sentences",
    "short": "Python functions, 20 to 99 tokens",
    "mid": "Python functions, 100 to 400 tokens",
    "gum": "English documents",
    "files": "Python files, 2,000 to 3,000 tokens",
    "french": "French sentences",
    "decoder": "English sentences, distilgpt2",
    "layers": "English sentences",
    "ranks": "English sentences",
}
PROBES = "euclidean", "euclidean-clipped", "poincare"
Row = dict[str, Any]


def _rounded(row: Row, keys: Sequence[str]) -> Row:
    return {key: "" if row.get(key) is None else f"{row[key]:.4f}" for key in keys}


def scores(name: str, results: Row) -> Iterator[Row]:
    """Yield a row for each setting of a sweep, and for its chain, as means over the seeds."""
    for row in (row for row in results["summary"] if row["split"] == "test"):
        probe = "untrained" if row.get("untrained") else row.get("probe") or "chain"
        setting = {key: row.get(key) for key in ("loss", "layer", "rank")}
        metrics = _rounded(row, ("uuas", "uuas_low", "uuas_high", "uuas_sd", "dspr", "dspr_all"))
        yield {"sweep": name, "probe": probe, **setting, **metrics}


def gains(name: str, results: Row) -> Iterator[Row]:
    """Yield the Poincaré probe's gain in UUAS over each flat probe, with its paired interval."""
    settings = {row["setting"]: row for row in results["summary"]}
    for row in (row for row in results["differences"] if row["split"] == "test"):
        probe, other = (settings.get(row[side], {}).get("probe") for side in "ab")
        if probe == "poincare" and other in PROBES[:2]:
            metrics = _rounded(row, ("uuas", "uuas_low", "uuas_high"))
            yield {"sweep": name, "loss": row["loss"], "over": other, **metrics}


def main(folder: Path) -> None:
    found = {name: json.loads((folder / name / "results.json").read_bytes()) for name in SWEEPS}
    for collect in scores, gains:
        rows = [row for name, results in found.items() for row in collect(name, results)]
        with (RESULTS / f"syntax-{collect.__name__}.csv").open("w", newline="") as file:
            writer = csv.DictWriter(file, list(rows[0]), lineterminator="\n")
            writer.writeheader()
            writer.writerows(rows)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
