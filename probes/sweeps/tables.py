"""Formats a sweep's results as tables, for the terminal and for the report."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from hyperbolic.probes.report.numbers import number, with_interval
from hyperbolic.probes.structural import defaults
from hyperbolic.probes.structural.probes.registry import has_curvature
from hyperbolic.probes.structural.scoring.intervals import Row
from hyperbolic.probes.structural.user_classes import as_file_name
from hyperbolic.probes.sweeps.analysis import CHAIN

UNSOUND = " (unsound)"


class View:
    """The results of one task and loss on one split, whose methods return formatted tables.

    The default split is test, or dev if there is no test file.
    """

    def __init__(
        self, results: dict[str, Any], task: str, loss: str, split: str | None = None
    ) -> None:
        self.results, self.task, self.config = results, task, results["config"]
        self.loss = loss
        self.split = split or ("test" if "test" in self.config["inputs"] else "dev")
        self.compared, self.models = self.rows("compared"), model_names(self.config)
        self.summary = {row["setting"]: row for row in self.rows("summary")}
        self.metrics: dict[str, str] = results["metrics"][task]  # their titles, by their keys
        self.labels = {row["setting"]: self._label(row) for row in self.compared} | {CHAIN: CHAIN}

    @property
    def split_name(self) -> str:
        is_transfer = self.split.startswith("transfer")
        return Path(self.config["inputs"][self.split]["path"]).name if is_transfer else self.split

    @property
    def file_prefix(self) -> str:
        """The start of the figures' names. It names any loss after the task's first."""
        is_first = self.loss == self.results["losses"][self.task][0]
        return as_file_name(self.task if is_first else f"{self.task}-{self.loss}")

    def scores_of(self, setting: str) -> Row:
        """Return the summary of a setting on this split, whichever loss it has."""
        wanted = self.task, self.split, setting
        rows: list[Row] = self.results["summary"]
        return next(row for row in rows if (row["task"], row["split"], row["setting"]) == wanted)

    def rows(self, table: str) -> list[Row]:
        """Return the unformatted rows of a table of the results that belong to this view."""
        rows = (row for row in self.results[table] if row["task"] == self.task)
        rows = (row for row in rows if row["loss"] in {self.loss, None})  # The chain has no loss.
        return [row for row in rows if row.get("split", self.split) == self.split]

    def comparison(self) -> list[Row]:
        roles, table = {row["setting"]: row["role"] for row in self.compared}, []
        for setting, label in self.labels.items():
            row = self.summary[setting]
            cells = {"probe": _marked(label, row), "shown as": roles.get(setting, "baseline")}
            if self.config["initial_scales"] != [defaults.INITIAL_SCALE]:
                cells["initial scale"] = f"{row['initial_scale']:g}" if row["seeds"] else ""
            cells["seeds"] = str(len(row["seeds"]) or "")
            for metric, title in self.metrics.items():
                cells[title] = with_interval(row, metric) + _spread(row[f"{metric}_sd"])
            table.append(cells)
        return table

    def differences(self) -> list[Row]:
        return [
            {"probe": self.labels[row["a"]], "compared with": self.labels[row["b"]]}
            | {f"gain in {title}": _gain(row, key) for key, title in self.metrics.items()}
            for row in self.rows("differences")
        ]

    def between_losses(self) -> list[Row]:
        """Tabulate each probe's gain at its best over the same probe's best under another loss."""
        return [
            {"probe": f"{self.labels[row['a']]}, {self.loss} loss"}
            | {"compared with": f"{self._label(self.scores_of(row['b']))}, {row['b_loss']} loss"}
            | {f"gain in {title}": _gain(row, key) for key, title in self.metrics.items()}
            for row in self.rows("between_losses")
        ]

    def by_length(self) -> list[Row]:
        """Tabulate the first metric by sentence length."""
        return self._breakdown("sentence length", "possible answers")

    def by_rank(self) -> list[Row]:
        """Tabulate the Poincaré probe's first metric by rank, and its gain over the others."""
        (metric, title), *_ = self.metrics.items()
        table: dict[str, Row] = {}
        others = {f"gain over {row['b_probe']}": "" for row in self.rows("by_rank")}
        for row in self.rows("by_rank"):
            a = self.summary[row["a"]]
            cells = {"probe": _marked(self._label(a), a), title: with_interval(a, metric)}
            table.setdefault(row["a"], cells | others)
            table[row["a"]][f"gain over {row['b_probe']}"] = _gain(row, metric)
        return list(table.values())

    def selectivity(self) -> list[Row]:
        return [
            {"probe": _marked(self.labels[row["setting"]], row)}
            | {"control accuracy": with_interval(row, "control_accuracy")}
            | {"selectivity": with_interval(row, "selectivity")}
            for row in self.rows("selectivity")
        ]

    def codelength(self) -> list[Row]:
        return [
            {"probe": _marked(self.labels[row["setting"]], row)}
            | {"kbit": f"{row['bits'] / 1e3:,.1f}"}
            | {"uniform kbit": f"{row['uniform_bits'] / 1e3:,.1f}"}
            | {"compression": f"{row['compression']:.2f}{_spread(row['compression_sd'])}"}
            for row in self.rows("codelength")
        ]

    def by_relation(self) -> list[Row]:
        return self._breakdown("relation", "edges")

    def _breakdown(self, by: str, counted: str) -> list[Row]:
        """Tabulate each setting's accuracy by the values of `by`. `counted` titles the counts."""
        table: dict[str, Row] = {}
        for row in self.rows("breakdown"):
            if row["by"] == by:
                name = row["value"]
                cells = table.setdefault(name, {by: name, counted: row["n"]})
                label = _marked(self.labels[row["setting"]], self.summary[row["setting"]])
                cells[label] = number(row["accuracy"])
        return list(table.values())

    def _label(self, row: Row) -> str:
        """Return a setting's name for readers. It has a model, rank or c only if those vary."""
        parts = [self.models[row["model"]]] if len(self.models) > 1 else []
        parts += [row["probe"], "untrained model"] if row["untrained"] else [row["probe"]]
        parts.append(f"layer {row['layer']}")
        if len(self.config["ranks"]) > 1:
            parts.append(f"rank {row['rank']}")
        if len(self.config["curvatures"]) > 1 and has_curvature(row["probe"]):
            parts.append(f"c = {row['curvature']:g}")
        return ", ".join([*parts, "RMS-normalised"] if row["normalize"] == "rms" else parts)


def views(results: dict[str, Any]) -> list[list[View]]:
    """Return, for each task and loss, a view of the main split and then of each transfer treebank.

    A loss whose runs all failed is left out.
    """
    others = [split for split in results["config"]["inputs"] if split.startswith("transfer")]
    groups = (
        [View(results, task, loss, split) for split in [None, *others]]
        for task, losses in results["losses"].items()
        for loss in losses
    )
    return [group for group in groups if group[0].compared]


def model_names(config: dict[str, Any]) -> dict[str | None, str]:
    """Return each model's name without its folder, or the full names if short ones would clash."""
    names = [about["model"] for about in config["models"]]
    short = [Path(name or "your own vectors").name for name in names]
    return dict(zip(names, short if len(set(short)) == len(short) else names, strict=True))


def treebank_name(config: dict[str, Any]) -> str:
    """Return the name of the Universal Dependencies folder, or else of the file that is scored."""
    files = config["inputs"]
    train, scored = Path(files["train"]["path"]), Path(files.get("test", files["dev"])["path"])
    is_whole = train.parent == scored.parent and train.parent.name.startswith("UD_")
    return train.parent.name if is_whole else scored.name


def listed(names: Iterable[str]) -> str:
    """Join names as in "a, b and c"."""
    *others, last = names
    return f"{', '.join(others)} and {last}" if others else last


def _marked(text: str, row: Row) -> str:
    return text if row["is_sound"] else text + UNSOUND


def _gain(row: Row, metric: str) -> str:
    return _marked(with_interval(row, metric, "+.3f"), row)


def _spread(deviation: float | None) -> str:
    return "" if deviation is None else f" ± {deviation:.3f}"
