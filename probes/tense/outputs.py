"""A study's folder: `results.json`, the same numbers as CSV, the split, and the report."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from hyperbolic.probes.data.tables import csv_bytes, table_text
from hyperbolic.probes.report.files import render
from hyperbolic.probes.report.page import REPORT
from hyperbolic.probes.store import Array
from hyperbolic.probes.store.atomic import json_bytes, text_bytes
from hyperbolic.probes.store.older_folders import UNFINISHED
from hyperbolic.probes.store.output_folder import RESULTS, OutputFolder
from hyperbolic.probes.store.results import TENSE_STUDY, read_results
from hyperbolic.probes.tense.figure import draw_figure
from hyperbolic.probes.tense.report import tense_report
from hyperbolic.probes.tense.sentences import Item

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
    items: Sequence[Item],
    is_train: Array,
    formats: Sequence[str],
) -> dict[str, Any]:
    results = dict(json.loads(json.dumps({"format": FORMAT} | results)))  # as it will be read
    accuracy = (
        {name: entry[name] for name in ("name", "dim", "probe", "accuracy", "majority")}
        | {f"length_{name}": (entry["length_correlation"] or {}).get(name) for name in "rp"}
        for entry in results["encoders"]
    )
    distractors = (
        {name: entry[name] for name in ("name", "probe", "interval")}
        | {"distractor": distractor}
        | row
        for entry in results["summary"]
        for distractor, rows in entry["distractors"].items()
        for row in rows
    )
    sentences = [("split", "label", "group", "sentence")] + [
        ("train" if side else "test", item.label, item.group, " ".join(item.words))
        for item, side in zip(items, is_train, strict=True)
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


def load_results(folder: str | Path) -> dict[str, Any]:
    needed = "encoders", "summary", "config.lang", "config.note"
    return read_results(Path(folder), TENSE_STUDY, FORMAT, needed)
