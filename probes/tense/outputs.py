"""A study's folder: `results.json`, the same numbers as CSV, the split, and the report."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from hyperbolic.probes.errors import InputError
from hyperbolic.probes.report.files import save_figure
from hyperbolic.probes.runs import RESULTS, check_output_folder
from hyperbolic.probes.storage import Array, as_text, write_csv, write_json, write_text
from hyperbolic.probes.tense.figure import draw_figure
from hyperbolic.probes.tense.report import write_tense_report
from hyperbolic.probes.tense.sentences import Item

FORMAT = 1
_UNFINISHED = ".unfinished"


def check_folder(folder: Path, overwrite: bool) -> None:
    """A run that was killed while it wrote may be finished without `overwrite`."""
    check_output_folder(folder, overwrite or (folder / _UNFINISHED).exists())


def write(
    folder: Path,
    results: dict[str, Any],
    items: Sequence[Item],
    is_train: Array,
    formats: Sequence[str],
) -> dict[str, Any]:
    results = dict(json.loads(json.dumps({"format": FORMAT} | results)))  # as it will be read
    folder.mkdir(parents=True, exist_ok=True)
    (folder / _UNFINISHED).touch()
    (folder / RESULTS).unlink(missing_ok=True)
    write_csv(
        folder / "accuracy.csv",
        (
            {name: entry[name] for name in ("name", "dim", "probe", "accuracy", "majority")}
            | {f"length_{name}": (entry["length_correlation"] or {}).get(name) for name in "rp"}
            for entry in results["encoders"]
        ),
    )
    write_csv(
        folder / "distractors.csv",
        (
            {name: entry[name] for name in ("name", "probe", "interval")}
            | {"distractor": distractor}
            | row
            for entry in results["summary"]
            for distractor, rows in entry["distractors"].items()
            for row in rows
        ),
    )
    lines = ["split\tlabel\tgroup\tsentence\n"]
    for item, side in zip(items, is_train, strict=True):
        cells = "train" if side else "test", item.label, item.group, " ".join(item.words)
        lines.append("\t".join(str(as_text(cell, " ")) for cell in cells) + "\n")  # read unpadded
    write_text(folder / "sentences.tsv", "".join(lines))
    save_figure(draw_figure([results]), folder / "figure.png")
    write_tense_report(folder, results, formats)
    write_json(folder / RESULTS, results)
    (folder / _UNFINISHED).unlink()
    return results


def load_results(folder: str | Path) -> dict[str, Any]:
    path = Path(folder, RESULTS)
    try:
        results: dict[str, Any] = json.loads(path.read_bytes())
        found, _ = results["format"], results["summary"]
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(f"{folder} holds no finished tense study: {error!r}") from error
    if found != FORMAT:
        raise InputError(f"{folder} has format {found}, not {FORMAT}: upgrade hyperbolic")
    return results
