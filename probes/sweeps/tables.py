"""A sweep's results in words and tables, for the terminal and for the report."""

from pathlib import Path
from typing import Any

from hyperbolic.probes.report.page import number, with_interval
from hyperbolic.probes.structural.settings import has_curvature
from hyperbolic.probes.sweeps import clip
from hyperbolic.probes.sweeps.analysis import CHAIN
from hyperbolic.probes.sweeps.intervals import Row


class View:
    """One task on one split; by default on test, or on dev if there is no test file."""

    def __init__(self, results: dict[str, Any], task: str, split: str | None = None) -> None:
        self.results, self.task, self.config = results, task, results["config"]
        self.split = split or ("test" if "test" in self.config["inputs"] else "dev")
        self.compared = self.rows("compared")
        self.metrics: dict[str, str] = results["metrics"][task]  # their titles, by their keys
        self.labels = {row["setting"]: self._label(row) for row in self.compared} | {CHAIN: CHAIN}

    @property
    def split_name(self) -> str:
        is_transfer = self.split.startswith("transfer")
        return Path(self.config["inputs"][self.split]["path"]).name if is_transfer else self.split

    def rows(self, table: str) -> list[Row]:
        rows = (row for row in self.results[table] if row["task"] == self.task)
        return [row for row in rows if row.get("split", self.split) == self.split]

    def comparison(self) -> list[Row]:
        roles = {row["setting"]: row["role"] for row in self.compared}
        summary, table = {row["setting"]: row for row in self.rows("summary")}, []
        for setting, label in self.labels.items():
            row = summary[setting]
            cells = {"probe": label, "why": roles.get(setting, "baseline")}
            cells["seeds"] = len(row["seeds"]) or ""
            for metric, title in self.metrics.items():
                spread = row[f"{metric}_sd"]
                cells[title] = with_interval(row, metric) + (
                    "" if spread is None else f" ± {spread:.3f}"
                )
            table.append(cells)
        return table

    def differences(self) -> list[Row]:
        return [
            {"probe": self.labels[row["a"]], "less": self.labels[row["b"]]}
            | {title: with_interval(row, key, "+.3f") for key, title in self.metrics.items()}
            for row in self.rows("differences")
        ]

    def clip_share(self) -> list[str]:
        rows, metrics = self.rows("clip_share"), self.metrics.items()
        return [clip.in_words(row, metric, title) for row in rows for metric, title in metrics]

    def by_relation(self) -> list[Row]:
        table: dict[str, Row] = {}
        for row in self.rows("breakdown"):
            if row["by"] == "relation":
                cells = table.setdefault(row["value"], {"relation": row["value"], "n": row["n"]})
                cells[self.labels[row["setting"]]] = number(row["accuracy"])
        return list(table.values())

    def _label(self, row: Row) -> str:
        parts = [row["probe"], *["untrained model"] * row["untrained"], f"layer {row['layer']}"]
        if len(self.config["ranks"]) > 1:
            parts.append(f"rank {row['rank']}")
        if len(self.config["curvatures"]) > 1 and has_curvature(row["probe"]):
            parts.append(f"c = {row['curvature']:g}")
        return ", ".join(parts)


def views(results: dict[str, Any], task: str) -> list[View]:
    """The main split and then each other treebank; none if all runs of the task failed."""
    others = [split for split in results["config"]["inputs"] if split.startswith("transfer")]
    return [view for split in [None, *others] if (view := View(results, task, split)).compared]
