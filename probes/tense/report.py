"""Builds the sections and tables of a tense study's HTML report."""

from collections.abc import Sequence
from typing import Any

from hyperbolic.probes.report.numbers import number, with_interval
from hyperbolic.probes.report.page import Part, Picture, Section, Table, report_files
from hyperbolic.probes.tense.figure import draw_figure, draw_layers, label_of, title_of

UNSOUND = "unsound: no conclusion"


def tense_report(results: dict[str, Any], formats: Sequence[str]) -> dict[str, bytes]:
    """Return the contents of the report and of its figures, by file name."""
    data, distractors = results["data"], list(results["summary"][0]["distractors"])
    rise = "The rise in error over the lowest value, with 95% intervals."
    first = Picture(distractors[0], rise, draw_figure([results]))
    sections = [
        Section("Accuracy", _accuracy(results)),
        Section("Layers", _layers(results)),
        Section("Distractors", [first, *(_errors(results, name) for name in distractors)]),
        Section("Sentences", [Table("The data.", _flattened(data))]),
    ]
    subject = "Main-clause tense" if "commonest_tense" in data else "Sentence probes"
    return report_files(f"{subject}: {title_of(results)}", sections, formats)


def _accuracy(results: dict[str, Any]) -> list[Part]:
    data, entries = results["data"], results["encoders"]
    summary = [
        {"encoder": label_of(entry), "probe": entry["probe"]}
        | {"accuracy": with_interval(entry, "accuracy")}
        | {"balanced accuracy": with_interval(entry, "balanced_accuracy")}
        | {"interval": entry["interval"], "warnings": "; ".join(entry["warnings"])}
        for entry in results["summary"]
    ]
    summary += [
        {"encoder": name.replace("_", " "), "probe": "baseline"}
        | {"accuracy": number(data[name]), "balanced accuracy": "", "interval": "", "warnings": ""}
        for name in ("majority", "commonest_tense")
        if name in data
    ]
    by_size = [
        {"encoder": label_of(entry), "size": entry["dim"], "seed": entry["seed"]}
        | {"probe": entry["probe"], "accuracy": number(entry["accuracy"])}
        | {"balanced accuracy": number(entry["balanced_accuracy"])}
        | {"r with length": number((entry["length_correlation"] or {}).get("r"), "+.2f")}
        | {"warnings": "; ".join(entry["warnings"])}
        for entry in entries
    ]
    return [
        Table(f"On {data['test']} test sentences, with 95% intervals.", summary),
        *reconstructions(results),
        *warnings(results),
        Table("Each run.", by_size, is_folded=True),
    ]


def reconstructions(results: dict[str, Any]) -> list[str]:
    """Return a sentence for each autoencoder that says how well it reconstructs its input."""
    trained = (entry for entry in results["encoders"] if "reconstruction" in entry)
    reports = ((entry["name"], entry["dim"], entry["reconstruction"]) for entry in trained)
    lines = (
        f"{name} {size} reconstructs {report['accuracy']:.1%} of held-out words, and "
        f"{report['shuffled_accuracy']:.1%} from shuffled vectors"
        + ("." if report["uses_vector"] else ": its probing results are inconclusive.")
        for name, size, report in reports
    )
    return list(dict.fromkeys(lines))


def warnings(results: dict[str, Any]) -> list[str]:
    """Return a sentence for each encoder and probe that has unsound runs."""

    def sentence(entry: dict[str, Any]) -> str:
        faults = ", and ".join(entry["warnings"])
        upshot = "Its rises leave those out" if entry["is_sound"] else "It supports no conclusion"
        return f"Warning: the {entry['probe']} probe of {label_of(entry)} {faults}. {upshot}."

    return [sentence(entry) for entry in results["summary"] if entry["warnings"]]


def _layers(results: dict[str, Any]) -> list[Part]:
    if len({entry["layer"] for entry in results["summary"] if entry["pooling"]}) < 2:
        return []
    caption = (
        "By layer and pooling, with 95% intervals. A pooling that reads the gold tree is dashed."
    )
    return [Picture("layers", caption, draw_layers([results]))]


def _errors(results: dict[str, Any], distractor: str) -> Table:
    """Tabulate the error in each bin of a distractor.

    With several seeds, a bin may be empty in all the splits on which a probe is sound.
    """
    summary = results["summary"]
    tables = [{row["value"]: row for row in entry["distractors"][distractor]} for entry in summary]
    counts = {value: row["n"] for table in reversed(tables) for value, row in table.items()}
    rows = []
    for entry, table in zip(summary, tables, strict=True):
        row = {"encoder": label_of(entry), "probe": entry["probe"]}
        for value, n in sorted(counts.items()):
            error = with_interval(table[value], "error", ".2f") if value in table else ""
            row[f"from {value} (n = {n})"] = error
        row["warnings"] = "; ".join(entry["warnings"]) if entry["is_sound"] else UNSOUND
        rows.append(row)
    return Table(f"The error by {distractor.replace('_', ' ')}.", rows, is_folded=True)


def _flattened(values: dict[str, Any], prefix: str = "") -> list[dict[str, object]]:
    """Turn nested dictionaries into the rows of a table with two columns."""
    rows: list[dict[str, object]] = []
    for key, value in values.items():
        name = prefix + key.replace("_", " ")
        if isinstance(value, dict):
            rows += _flattened(value, f"{name}: ")
        elif value is not None:
            shown = number(value) if isinstance(value, float) else value
            rows.append({"what": name, "value": shown})
    return rows
