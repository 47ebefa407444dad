"""A study's folder: `results.json`, the same numbers as CSV, the split, and the report."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from hyperbolic.probes.data.tables import csv_bytes, table_text
from hyperbolic.probes.report.files import render
from hyperbolic.probes.report.page import REPORT
from hyperbolic.probes.store.atomic import json_bytes, text_bytes
from hyperbolic.probes.store.older_folders import UNFINISHED
from hyperbolic.probes.store.output_folder import RESULTS, OutputFolder
from hyperbolic.probes.store.results import TENSE_STUDY, read_results
from hyperbolic.probes.tense.figure import draw_figure
from hyperbolic.probes.tense.report import tense_report
from hyperbolic.probes.tense.sentences import Record
from hyperbolic.probes.tense.splits import Split

FORMAT = 1
_ACCURACY, _DISTRACTORS = "accuracy.csv", "distractors.csv"
_SENTENCES, _FIGURE = "sentences.tsv", "figure.png"


def check_folder(folder: Path, overwrite: bool) -> None:
    names = RESULTS, _ACCURACY, _DISTRACTORS, _SENTENCES, _FIGURE, REPORT, "figures/"
    files = OutputFolder(folder)
    was_killed = (folder / UNFINISHED).exists() and not (folder / RESULTS).exists()
    files.check(names, overwrite or (was_killed and _ACCURACY in files.written()))


def write(
    folder: Path,
    results: dict[str, Any],
    items: Sequence[Record],
    splits: Sequence[Split],
    formats: Sequence[str],
) -> dict[str, Any]:
    results = dict(json.loads(json.dumps({"format": FORMAT} | results)))  # as it will be read
    accuracy = (
        {name: entry[name] for name in ("name", "dim", "probe", "accuracy", "majority")}
        | {f"length_{name}": (entry["length_correlation"] or {}).get(name) for name in "rp"}
        | {name: entry[name] for name in ("balanced_accuracy", "seed")}
        | _origin(entry)
        for entry in results["encoders"]
    )
    distractors = (
        {name: entry[name] for name in ("name", "probe", "interval")}
        | {"distractor": distractor}
        | row
        | _origin(entry)
        | {"is_sound": entry["is_sound"]}
        for entry in results["summary"]
        for distractor, rows in entry["distractors"].items()
        for row in rows
    )
    sides = [["train" if side else "test" for side in split.is_train] for split in splits]
    sentences = [["split", "label", "group", "sentence", *(f"seed {s.seed}" for s in splits[1:])]]
    sentences += [
        [first, item.label, item.group, " ".join(item.words), *others]
        for item, first, *others in zip(items, *sides, strict=True)
    ]
    files = {
        _ACCURACY: csv_bytes(accuracy),
        _DISTRACTORS: csv_bytes(distractors),
        _SENTENCES: text_bytes(table_text(sentences, "\t", mark=" ")),  # Reading strips the mark.
        _FIGURE: render(draw_figure([results]), "png"),
        RESULTS: json_bytes(results),
    }
    OutputFolder(folder).write(files | tense_report(results, formats))
    return results


def _origin(entry: dict[str, Any]) -> dict[str, Any]:
    named = {name: entry.get(name) for name in ("layer", "pooling", "is_upper_bound")}
    return named | {"warnings": "; ".join(entry["warnings"])}


def load_results(folder: str | Path) -> dict[str, Any]:
    needed = "encoders", "summary", "config.lang", "config.note"
    return read_results(Path(folder), TENSE_STUDY, FORMAT, needed)
