"""Collects the test scores of the manual's sweeps in bench/results/, and lays out their tables.

    python -m bench.syntax FOLDER

FOLDER holds one sweep for each name in `SWEEPS`. docs/findings/syntax.md has their commands.
"""

import csv
import json
import sys
from collections.abc import Callable, Iterator, Sequence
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
        is_control = probe == "untrained" or setting["layer"] == 0
        yield {"sweep": name, "probe": probe, **setting, "is_control": is_control, **metrics}


def gains(name: str, results: Row) -> Iterator[Row]:
    """Yield the Poincaré probe's gain in UUAS over each flat probe, with its paired interval."""
    settings = {row["setting"]: row for row in results["summary"]}
    for row in (row for row in results["differences"] if row["split"] == "test"):
        probe, other = (settings.get(row[side], {}).get("probe") for side in "ab")
        if probe == "poincare" and other in PROBES[:2]:
            metrics = _rounded(row, ("uuas", "uuas_low", "uuas_high"))
            yield {"sweep": name, "loss": row["loss"], "over": other, **metrics}


Table = tuple[list[str], list[list[str]]]  # These are the headings and the rows.
BY_LENGTH, LOSSES = list(SWEEPS)[:5], ("softmax", "l1")


def _find(file: str, key: str = "uuas", **wanted: object) -> str:
    """Return a figure of the first row that has the wanted values, or nothing if none has."""
    with (RESULTS / f"syntax-{file}.csv").open(newline="") as rows:
        for row in csv.DictReader(rows):
            if all(row[column] == str(value) for column, value in wanted.items()) and row[key]:
                return f"{float(row[key]):.3f}"
    return ""


def _score(key: str = "uuas", **wanted: object) -> str:
    return _find("scores", key, **wanted)


def _of_probes(names: Sequence[str]) -> Table:
    """Return each probe's UUAS in these sweeps, beside the control on layer 0 and the chain."""
    rows = [
        [SWEEPS[name], loss]
        + [_score(sweep=name, loss=loss, probe=probe, is_control=False) for probe in PROBES]
        + [_score(sweep=name, loss=loss, layer=0), _score(sweep=name, probe="chain")]
        for name in names
        for loss in LOSSES
    ]
    return ["trees", "loss", *(f"`{probe}`" for probe in PROBES), "layer 0", "chain"], rows


def _headlines() -> Table:
    rows = [
        [SWEEPS[name]]
        + [_score(sweep=name, loss=loss, probe="poincare", is_control=False) for loss in LOSSES]
        + [_score(sweep=name, probe="chain")]
        + [_find("gains", sweep=name, loss="softmax", over="euclidean-clipped")]
        for name in BY_LENGTH
    ]
    return ["trees", "softmax loss", "L1 loss", "chain", "added by curvature"], rows


def _gains() -> Table:
    keys = "uuas", "uuas_low", "uuas_high"
    rows = [
        [SWEEPS[name]]
        + [
            _find("gains", k, sweep=name, loss="softmax", over=o)
            for o in PROBES[1::-1]
            for k in keys
        ]
        for name in BY_LENGTH
    ]
    return ["trees", "over clipped", "from", "to", "over Euclidean", "from", "to"], rows


def _correlations() -> Table:
    probe = {"probe": "poincare", "is_control": False}
    rows = [
        [SWEEPS[name]]
        + [
            _score(k, sweep=name, loss=loss, **probe)
            for k in ("dspr", "dspr_all")
            for loss in LOSSES
        ]
        + [_score("dspr_all", sweep=name, probe="chain")]
        for name in BY_LENGTH
    ]
    return ["trees", "DSpr, softmax", "DSpr, L1", "all, softmax", "all, L1", "all, chain"], rows


def _layers() -> Table:
    sweeps = {0: "ewt", 4: "layers", 7: "ewt", 10: "layers"}
    rows = [
        [loss, *(_score(sweep=s, loss=loss, probe="poincare", layer=k) for k, s in sweeps.items())]
        for loss in LOSSES
    ]
    return ["loss", *(f"layer {layer}" for layer in sweeps)], rows


def _ranks() -> Table:
    rows = [
        [loss, str(rank)]
        + [_score(sweep="ranks", loss=loss, probe=probe, rank=rank) for probe in PROBES]
        for loss in LOSSES
        for rank in (2, 16)
    ]
    return ["loss", "rank", *(f"`{probe}`" for probe in PROBES)], rows


TABLES: dict[str, Callable[[], Table]] = {
    "syntax-headlines": _headlines,
    "syntax-lengths": lambda: _of_probes(BY_LENGTH),
    "syntax-curvature": _gains,
    "syntax-correlations": _correlations,
    "syntax-layers": _layers,
    "syntax-ranks": _ranks,
    "syntax-others": lambda: _of_probes(["french", "decoder"]),
}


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
