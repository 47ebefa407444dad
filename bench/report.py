"""Draws the plot and rewrites the tables of docs/benchmarks.md from bench/results/cpu.csv."""

import csv
import re
from collections import defaultdict
from pathlib import Path

from matplotlib.figure import Figure

ROOT = Path(__file__).parent.parent
LABELS = {
    "hyperbolic": "hyperbolic",
    "compiled": "plain PyTorch, compiled",
    "eager": "plain PyTorch",
    "geoopt": "geoopt",
    "euclidean": "Euclidean floor",
}
COLOURS = {"hyperbolic": "#0072b2", "compiled": "#e69f00", "eager": "#999999", "geoopt": "#cc79a7"}

Row = dict[str, str]
Results = dict[tuple[str, str, str], dict[str, Row]]


def read(path: Path) -> Results:
    results: Results = defaultdict(dict)
    with path.open(newline="") as file:
        for row in csv.DictReader(file):
            results[row["op"], row["shape"], row["data"]][row["implementation"]] = row
    return results


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def table(results: Results) -> str:
    def cell(rows: dict[str, Row], name: str) -> str:
        if name not in rows:
            return ""
        time, ours = float(rows[name]["min_ms"]), float(rows["hyperbolic"]["min_ms"])
        ratio = "" if name == "hyperbolic" else f" (**{number(round(time / ours, 2))}×**)"
        return f"{number(time)}{ratio} / {float(rows[name]['peak_mib']):.0f}"

    first = next(iter(results.values()))["hyperbolic"]
    lines = [
        f"{first['hardware']}, {first['threads']} threads, torch {first['torch']}.\n",
        "| op | shape | " + " | ".join(LABELS.values()) + " |",
        "|---|---|" + "--:|" * len(LABELS),
    ]
    for (op, shape, data), rows in results.items():
        shape = shape.replace("x", "×") + ("" if data == "float32" else f", {data}")
        lines.append(
            f"| {op} | {shape} | " + " | ".join(cell(rows, name) for name in LABELS) + " |"
        )
    return "\n".join(lines)


def plot(results: Results) -> Figure:
    losses = {
        shape.removesuffix("x64").replace("x", " × "): rows
        for (op, shape, data), rows in results.items()
        if (op, data) == ("tree_loss", "float32") and shape.endswith("x64")
    }
    figure = Figure((9, 3.4), layout="constrained")
    panels = {"min_ms": "time (ms)", "peak_mib": "peak memory (MiB)"}
    for axes, (column, label) in zip(figure.subplots(1, 2), panels.items(), strict=True):
        for name, colour in COLOURS.items():
            values = [
                float(r[name][column]) if name in r else float("nan") for r in losses.values()
            ]
            axes.plot(list(losses), values, "o-", color=colour, label=LABELS[name])
        axes.set(yscale="log", xlabel="sentences × words", ylabel=label)
        axes.yaxis.set_major_formatter("{x:g}")
        axes.grid(axis="y", alpha=0.3)
        axes.spines[["top", "right"]].set_visible(False)
    figure.legend(
        *axes.get_legend_handles_labels(), loc="outside lower center", ncols=4, frameon=False
    )
    hardware = next(iter(results.values()))["hyperbolic"]["hardware"]
    figure.suptitle(f"Tree loss and its gradient, D = 64, on {hardware}", fontsize=10)
    return figure


def main() -> None:
    results, page = read(ROOT / "bench/results/cpu.csv"), ROOT / "docs/benchmarks.md"
    (ROOT / "docs/images").mkdir(exist_ok=True)
    plot(results).savefig(ROOT / "docs/images/tree_loss.png", dpi=110)
    block = re.compile(r"(?<=<!-- results -->\n).*(?=<!-- end -->)", re.DOTALL)
    page.write_text(block.sub(table(results) + "\n", page.read_text()))


if __name__ == "__main__":
    main()
