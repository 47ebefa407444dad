"""Collects the manual's tense studies in bench/results/, and makes their tables and figures.

    python -m bench.tense NAME FOLDER...

The folders hold one study for each language, and NAME is `encoders` or `layers`.
docs/findings/tense.md has their commands. `python -m bench.report` then needs only the CSV files.
"""

import argparse
import csv
from collections.abc import Callable, Iterator
from functools import partial
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import Any

from hyperbolic.probes import tense
from hyperbolic.probes.report.files import save_figure
from hyperbolic.probes.tense.settings import GOLD_POOLINGS, RECURRENT

RESULTS = Path(__file__).parent / "results"
TABLED_LAYER = 8
IDENTITY = "name", "layer", "pooling", "probe"
Row = dict[str, Any]
Table = tuple[list[str], list[list[str]]]  # These are the headings and the rows.


def _with_ends(*names: str) -> list[str]:
    return [name + end for name in names for end in ("", "_low", "_high")]


def rows_of(results: Row) -> Iterator[Row]:
    """Yield a row for each entry of a study's summary and each number of conflicts."""
    for entry in results["summary"]:
        runs = [run for run in results["encoders"] if all(run.get(k) == entry[k] for k in IDENTITY)]
        rebuilt = runs[0].get("reconstruction", {})
        shared = {"language": results["config"]["language"]} | {k: entry[k] for k in IDENTITY}
        shared |= {"runs": len(runs), "sound_runs": sum(not run["warnings"] for run in runs)}
        shared |= {"steps": rebuilt.get("steps"), "epochs": rebuilt.get("epochs")}
        shared |= {"rebuilt": rebuilt.get("accuracy"), "shuffled": rebuilt.get("shuffled_accuracy")}
        shared |= {key: entry[key] for key in _with_ends("accuracy", "balanced_accuracy")}
        for in_bin in entry["distractors"]["conflicts"]:
            row = shared | in_bin
            yield {key: round(v, 5) if isinstance(v, float) else v for key, v in row.items()}


def _read(name: str) -> list[Row]:
    def parsed(key: str, text: str) -> object:
        return text if key in {"language", "name", "pooling", "probe"} or not text else float(text)

    with (RESULTS / f"tense-{name}.csv").open(newline="", encoding="utf-8") as file:
        return [{key: parsed(key, text) for key, text in r.items()} for r in csv.DictReader(file)]


def studies(name: str) -> list[Row]:
    """Return as much of each study's results as the figure and the tables need."""

    def entry(bins: list[Row]) -> Row:
        first = bins[0]
        warnings = ["has unsound runs"] if first["sound_runs"] < first["runs"] else []
        verdict = {"is_sound": first["sound_runs"] > 0, "warnings": warnings}
        return first | verdict | {"distractors": {"conflicts": bins}}

    return [
        {
            "config": {"language": language, "note": None},
            "summary": [entry(list(bins)) for _, bins in groupby(rows, itemgetter(*IDENTITY))],
        }
        for language, rows in groupby(_read(name), itemgetter("language"))
    ]


def draw(folder: Path) -> None:
    save_figure(tense.draw_figure(studies("encoders")), folder / "tense.png")
    save_figure(tense.draw_layers(studies("layers")), folder / "tense-layers.png")


def _percent(value: float | str, digits: int = 1) -> str:
    return "" if isinstance(value, str) else f"{round(100 * value, digits) + 0.0:.{digits}f}"


def _recurrent() -> Table:
    keys = "rebuilt", "shuffled", "accuracy", "balanced_accuracy"
    rows = [
        [row["language"], f"`{row['name']}`", row["epochs"] and f"{row['epochs']:.1f}"]
        + [_percent(row[key]) for key in keys]
        for row in _read("encoders")
        if row["name"] in RECURRENT and row["value"] == 0
    ]
    rebuilt = "words rebuilt from the right vector", "from a shuffled vector"
    return ["language", "encoder", "epochs", *rebuilt, "accuracy", "balanced accuracy"], rows


def _recurrent_rises() -> Table:
    rows = []
    for study in studies("encoders"):
        for entry in (e for e in study["summary"] if e["name"] in {"sum", *RECURRENT}):
            none, one = entry["distractors"]["conflicts"][:2]
            values = [none["error"], *(one[key] for key in _with_ends("rise"))]
            names = [entry["language"], f"`{entry['name']}`", f"{entry['sound_runs']:.0f}"]
            rows.append(names + [_percent(v, 0) if entry["is_sound"] else "" for v in values])
    figures = "error with no conflict", "rise with one conflict", "from", "to"
    return ["language", "encoder", "sound splits", *figures], rows


def _by_pooling(cell: Callable[[Row], str]) -> Table:
    """Return a cell for each pooling and language, from BERT's row for one conflict."""
    rows = [row for row in _read("layers") if (row["layer"], row["value"]) == (TABLED_LAYER, 1)]
    cells: dict[str, list[str]] = {}
    for row in sorted(rows, key=lambda row: row["pooling"] in GOLD_POOLINGS):
        bound = " (upper bound)" if row["pooling"] in GOLD_POOLINGS else ""
        cells.setdefault(f"`{row['pooling']}`{bound}", []).append(cell(row))
    languages = dict.fromkeys(row["language"] for row in rows)
    return ["pooling", *languages], [[pooling, *own] for pooling, own in cells.items()]


def _rise(row: Row) -> str:
    rise, low, high = (_percent(row[key], 0) for key in _with_ends("rise"))
    return f"{rise} ({low} to {high})" if row["sound_runs"] else ""


TABLES: dict[str, Callable[[], Table]] = {
    "tense-recurrent": _recurrent,
    "tense-recurrent-rises": _recurrent_rises,
    "tense-bert-accuracy": partial(_by_pooling, lambda row: _percent(row["accuracy"])),
    "tense-bert-rise": partial(_by_pooling, _rise),
}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("name", choices=("encoders", "layers"))
    parser.add_argument("folders", nargs="+", type=Path)
    args = parser.parse_args()
    rows = [row for folder in args.folders for row in rows_of(tense.load_results(folder))]
    with (RESULTS / f"tense-{args.name}.csv").open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list(rows[0]), lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)


if __name__ == "__main__":
    main()
