"""Which files are ours in a folder that an earlier release wrote, with no ledger."""

import json
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open

_SWEEP_PICTURES = [
    f"{task}-{name}"
    for task in ("distance", "depth")
    for name in (
        *(f"by-{axis}" for axis in ("layer", "rank", "curvature", "length")),
        *(f"sentence{number}{kind}" for number in (1, 2) for kind in ("", "-distances", "-disc")),
    )
]


def files_written(folder: Path) -> Iterator[str]:
    """The names that the folder's own records vouch for. Not all of them need exist."""
    results, manifest = _record(folder / "results.json"), _record(folder / "sweep.json")
    yield from (n for n in ("probe.safetensors", "scores.safetensors") if _is_marked(folder / n))
    yield from (path.name for path in folder.glob("en_synthetic-*.conllu") if _is_synthetic(path))
    if {"basis", "axes"} <= manifest.keys():
        yield from ("sweep.json", "results.csv", "breakdown.csv", *_report(_SWEEP_PICTURES))
    if {"config", "compared", "summary"} <= results.keys():
        yield "results.json"
    if {"config", "encoders", "summary"} <= results.keys():
        yield from ("results.json", "accuracy.csv", "distractors.csv", "sentences.tsv")
        yield from ("figure.png", *_report(["conflicts", "length"]))
    if {"config", "epochs", "dev", "test"} <= results.keys():
        yield from ("results.json", "probe.safetensors")
        if results["epochs"] and "sweep" not in results:
            yield from ("loss.png", "tree.png")


def _report(pictures: list[str]) -> list[str]:
    formats = "svg", "pdf", "png"
    return ["report.html", *(f"figures/{name}.{kind}" for name in pictures for kind in formats)]


def _record(path: Path) -> dict[str, Any]:
    try:
        record = json.loads(path.read_bytes()) if path.is_file() else None
    except (OSError, ValueError):
        return {}
    return record if isinstance(record, dict) and record.get("format") == 1 else {}


def _is_synthetic(path: Path) -> bool:
    with suppress(OSError), path.open("rb") as file:
        return file.readline(100).startswith(b"# sent_id = synthetic-")
    return False


def _is_marked(path: Path) -> bool:
    try:
        with safe_open(path, "numpy") as file:
            return "hyperbolic_format" in (file.metadata() or {})
    except (OSError, SafetensorError):
        return False
