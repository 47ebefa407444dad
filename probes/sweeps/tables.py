"""A sweep's results in words and tables, for the terminal and for the report."""

from pathlib import Path
from typing import Any

from hyperbolic.probes.metrics import METRIC_NAMES
from hyperbolic.probes.report.page import number, with_interval
from hyperbolic.probes.sweeps.analysis import CHAIN, Row
from hyperbolic.probes.sweeps.figures import TITLES


class View:
    """One task on one split; by default on test, or on dev if there is no test file."""

    def __init__(self, results: dict[str, Any], task: str, split: str | None = None) -> None:
        self.results, self.task, self.config = results, task, results["config"]
        self.split = split or ("test" if "test" in self.config["inputs"] else "dev")
        self.compared = self.rows("compared")
        self.metrics = METRIC_NAMES[task]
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
            for metric in self.metrics:
                spread = row[f"{metric}_sd"]
                cells[TITLES[metric]] = with_interval(row, metric) + (
                    "" if spread is None else f" ± {spread:.3f}"
                )
            table.append(cells)
        return table

    def differences(self) -> list[Row]:
        return [
            {"probe": self.labels[row["a"]], "less": self.labels[row["b"]]}
            | {TITLES[metric]: with_interval(row, metric, "+.3f") for metric in self.metrics}
            for row in self.rows("differences")
        ]

    def clip_share(self) -> list[str]:
        def in_words(row: Row, metric: str) -> str:
            gain = f"gain in {TITLES[metric]} over the Euclidean probe"
            if row[metric] is None:
                return f"The Poincaré probe has no clear {gain}."
            share = "none" if row[f"{metric}_high"] <= 0 else with_interval(row, metric, ".0%")
            return f"The clip alone gives {share} of the Poincaré probe's {gain}."

        return [in_words(row, metric) for row in self.rows("clip_share") for metric in self.metrics]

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
        if len(self.config["curvatures"]) > 1 and row["probe"] != "euclidean":
            parts.append(f"c = {row['curvature']:g}")
        return ", ".join(parts)


def views(results: dict[str, Any], task: str) -> list[View]:
    """The main split and then each other treebank; none if all runs of the task failed."""
    others = [split for split in results["config"]["inputs"] if split.startswith("transfer")]
    return [view for split in [None, *others] if (view := View(results, task, split)).compared]
