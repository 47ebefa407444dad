"""Writes a tense study's folder (JSON, CSV, the split and the report), and reads it back."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from hyperbolic.probes.data.tables import csv_bytes, table_text
from hyperbolic.probes.report.files import render
from hyperbolic.probes.store.atomic import json_bytes, text_bytes
from hyperbolic.probes.store.output_folder import RESULTS, OutputFolder
from hyperbolic.probes.store.results import TENSE_STUDY, read_results
from hyperbolic.probes.store.upgrade import upgrade_tense_study
from hyperbolic.probes.tense.figure import draw_figure
from hyperbolic.probes.tense.report import tense_report
from hyperbolic.probes.tense.sentences import Record
from hyperbolic.probes.tense.splits import Split

FORMAT = 1


def write(
    folder: Path,
    results: dict[str, Any],
    items: Sequence[Record],
    splits: Sequence[Split],
    formats: Sequence[str],
) -> dict[str, Any]:
    """Write all of a study's files, and return the results as `results.json` holds them."""
    results = dict(json.loads(json.dumps({"format": FORMAT} | results)))  # Tuples become lists.
    accuracy = (
        _columns(entry, "dim", "seed", "accuracy", "balanced_accuracy", "majority")
        | {f"length_{name}": (entry["length_correlation"] or {}).get(name) for name in "rp"}
        | {"vectors": entry.get("vectors")}
        for entry in results["encoders"]
    )
    distractors = (
        _columns(entry | {"interval": entry["distractors_interval"]}, "is_sound", "interval")
        | {"distractor": distractor}
        | row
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
        "accuracy.csv": csv_bytes(accuracy),
        "distractors.csv": csv_bytes(distractors),
        # A space keeps a spreadsheet from running a cell as a formula, and our reader strips it.
        "sentences.tsv": text_bytes(table_text(sentences, "\t", mark=" ")),
        "figure.png": render(draw_figure([results]), "png"),
        RESULTS: json_bytes(results),
    }
    OutputFolder(folder).write(files | tense_report(results, formats))
    return results


def _columns(entry: dict[str, Any], *more: str) -> dict[str, Any]:
    """Return the CSV cells that identify an entry, followed by those in `more` and its warnings."""
    names = "name", "layer", "pooling", "is_upper_bound", "probe", *more
    return {name: entry.get(name) for name in names} | {"warnings": "; ".join(entry["warnings"])}


def load_results(folder: str | Path) -> dict[str, Any]:
    """Read the results of a finished study, which any release may have written.

    Args:
        folder: The folder that `run`, `probe_table` or `demo` wrote.

    Returns:
        The contents of `results.json`, in the form that `run` returns.

    Raises:
        InputError: The folder holds no readable results of a tense study.
    """
    needed = "encoders", "summary", "config.lang", "config.note"
    return upgrade_tense_study(read_results(Path(folder), TENSE_STUDY, FORMAT, needed))
