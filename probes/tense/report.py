"""What a tense study's report shows."""

from collections.abc import Sequence
from typing import Any

from hyperbolic.probes.report.page import (
    Picture,
    Section,
    Table,
    number,
    report_files,
    with_interval,
)
from hyperbolic.probes.tense.figure import draw_figure, title_of


def tense_report(results: dict[str, Any], formats: Sequence[str]) -> dict[str, bytes]:
    data, distractors = results["data"], list(results["summary"][0]["distractors"])
    rise = "The rise in error over the lowest value, with 95% intervals."
    first = Picture(distractors[0], rise, draw_figure([results]))
    sections = [
        Section("Accuracy", _accuracy(results)),
        Section("Distractors", [first, *(_errors(results, name) for name in distractors)]),
        Section("Sentences", [Table("The data.", _flattened(data))]),
    ]
    subject = "Main-clause tense" if "commonest_tense" in data else "Sentence probes"
    return report_files(f"{subject}: {title_of(results)}", sections, formats)


def _accuracy(results: dict[str, Any]) -> list[str | Table | Picture]:
    data, entries = results["data"], results["encoders"]
    summary = [
        {"encoder": entry["name"], "probe": entry["probe"]}
        | {"accuracy": with_interval(entry, "accuracy"), "interval": entry["interval"]}
        for entry in results["summary"]
    ]
    summary += [
        {"encoder": name.replace("_", " "), "probe": "baseline"}
        | {"accuracy": number(data[name]), "interval": ""}
        for name in ("majority", "commonest_tense")
        if name in data
    ]
    by_size = [
        {"encoder": entry["name"], "size": entry["dim"], "probe": entry["probe"]}
        | {"accuracy": number(entry["accuracy"])}
        | {"r with length": number((entry["length_correlation"] or {}).get("r"), "+.2f")}
        for entry in entries
    ]
    return [
        Table(f"On {data['test']} test sentences, with 95% intervals.", summary),
        *reconstructions(results),
        Table("At each size.", by_size, is_folded=True),
    ]


def reconstructions(results: dict[str, Any]) -> list[str]:
    trained = (entry for entry in results["encoders"] if "reconstruction" in entry)
    reports = {(entry["name"], entry["dim"]): entry["reconstruction"] for entry in trained}
    return [
        f"{name} {size} reconstructs {report['accuracy']:.1%} of held-out words, and "
        f"{report['shuffled_accuracy']:.1%} from shuffled vectors"
        + ("." if report["uses_vector"] else ": its probing results are inconclusive.")
        for (name, size), report in reports.items()
    ]


def _errors(results: dict[str, Any], distractor: str) -> Table:
    rows = [
        {"encoder": entry["name"], "probe": entry["probe"]}
        | {
            f"from {row['value']} (n = {row['n']})": with_interval(row, "error", ".2f")
            for row in entry["distractors"][distractor]
        }
        for entry in results["summary"]
    ]
    return Table(f"The error by {distractor.replace('_', ' ')}.", rows, is_folded=True)


def _flattened(values: dict[str, Any], prefix: str = "") -> list[dict[str, object]]:
    rows: list[dict[str, object]] = []
    for key, value in values.items():
        name = prefix + key.replace("_", " ")
        if isinstance(value, dict):
            rows += _flattened(value, f"{name}: ")
        elif value is not None:
            rows.append(
                {"what": name, "value": number(value) if isinstance(value, float) else value}
            )
    return rows
