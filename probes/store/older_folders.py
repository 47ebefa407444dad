"""Which files are ours in a folder that an earlier release wrote, with no ledger.

The folder's own records must account for a file's name, and the file must begin as ours did.
"""

import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

UNFINISHED = ".unfinished"  # which marked a tense study while it wrote its results
# What stands near the start of each file, by its name or else by its suffix.
_MARKS = {
    "results.csv": b"run,task,probe,layer,rank,curvature,untrained,seed,error",
    "breakdown.csv": b"task,split,setting,by,value,n,accuracy",
    "accuracy.csv": b"name,dim,probe,accuracy,majority,length_r,length_p",
    "distractors.csv": b"name,probe,interval,distractor,value,n,error",
    "sentences.tsv": b"split\tlabel\tgroup\tsentence",
    "report.html": b"default-src 'none'; style-src 'unsafe-inline'; img-src data:",
    ".json": b"{",  # Its keys have been read.
    ".safetensors": b'"hyperbolic_format"',
    ".svg": b"Matplotlib",
    ".png": b"Matplotlib",
    ".pdf": b"%PDF-1.4\n%\xac\xdc \xab\xba\n",  # matplotlib's own first lines
}


def files_written(folder: Path) -> list[str]:
    return [name for name in _names(folder) if _is_marked(folder / name)]


def _names(folder: Path) -> Iterator[str]:
    results, manifest = _record(folder / "results.json"), _record(folder / "sweep.json")
    yield from ("probe.safetensors", "scores.safetensors")
    if "config" in results and not results.keys().isdisjoint({"epochs", "compared", "encoders"}):
        yield "results.json"
    if results.get("epochs") and "sweep" not in results:
        yield from ("loss.png", "tree.png")
    if "basis" in manifest and isinstance(axes := manifest.get("axes"), dict):
        yield from ("sweep.json", "results.csv", "breakdown.csv", *_report(_sweep_pictures(axes)))
    if "encoders" in results or (folder / UNFINISHED).exists():
        yield from ("accuracy.csv", "distractors.csv", "sentences.tsv")
        if _is_marked(folder / "accuracy.csv"):  # which was written first
            yield from ("figure.png", *_report(["conflicts", "length"]))


def _sweep_pictures(axes: dict[str, Any]) -> Iterator[str]:
    varied = [axis for axis in ("rank", "curvature") if len(axes.get(f"{axis}s", ())) > 1]
    for task in {"distance", "depth"}.intersection(axes.get("tasks", ())):
        yield from (f"{task}-by-{axis}" for axis in ("layer", "length", *varied))
        kinds = ("", "-distances", "-disc") if task == "distance" else ("",)
        yield from (f"{task}-sentence{number}{kind}" for number in (1, 2) for kind in kinds)


def _report(pictures: Iterable[str]) -> list[str]:
    formats = "svg", "pdf", "png"
    return ["report.html", *(f"figures/{name}.{kind}" for name in pictures for kind in formats)]


def _record(path: Path) -> dict[str, Any]:
    try:
        record = json.loads(path.read_bytes()) if path.is_file() else None
    except (OSError, ValueError):
        return {}
    return record if isinstance(record, dict) and record.get("format") == 1 else {}


def _is_marked(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        start = file.read(4096)
    is_empty_table = path.name == "breakdown.csv" and start == b"\n"
    return is_empty_table or (_MARKS.get(path.name) or _MARKS[path.suffix]) in start
