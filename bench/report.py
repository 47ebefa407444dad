"""Draws the plot and rewrites the tables of docs/benchmarks.md from bench/results/."""

import csv
import re
from collections import defaultdict
from pathlib import Path

from matplotlib.figure import Figure

from bench.inputs import WIDTH
from bench.workloads import PLOTTED_BATCH, PLOTTED_LENGTHS

ROOT = Path(__file__).parent.parent
LABELS = {
    "hyperbolic": "hyperbolic",
    "compiled": "plain PyTorch, compiled",
    "eager": "plain PyTorch",
    "geoopt": "geoopt",
}
OTHERS = {
    "euclidean": "Euclidean floor",
    "one thread": "ours on one thread",
    "dot products": "the Euclidean loss, compiled",
    "ball": "ours on the ball",
    "fused adam": "torch's fused Adam",
    "drop-in": "the drop-in",
    "tree loss": "`tree_loss`, forward",
    "faiss": "FAISS",
    "keops": "KeOps",
}
PRODUCTS = {"mm": "`torch.mm`", "onednn": "oneDNN"}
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


def cell(rows: dict[str, Row], name: str) -> str:
    if name not in rows:
        return ""
    time, ours = float(rows[name]["min_ms"]), float(rows["hyperbolic"]["min_ms"])
    ratio = "" if name == "hyperbolic" else f" (**{number(round(time / ours, 2))}×**)"
    return f"{number(time)}{ratio} / {float(rows[name]['peak_mib']):.0f}"


def table(headings: list[str], cells: dict[tuple[str, str, str], list[str]]) -> str:
    lines = ["| op | shape | " + " | ".join(headings) + " |", "|---|---|" + "--:|" * len(headings)]
    for (op, shape, data), values in cells.items():
        shape = shape.replace("x", "×") + ("" if data == "float32" else f", {data}")
        lines.append(f"| {op} | {shape} | " + " | ".join(values) + " |")
    return "\n".join(lines)


def limit(rows: dict[str, Row]) -> dict[str, str]:
    """The faster of the matrix products, if they were timed, with its label."""
    timed = sorted(PRODUCTS.keys() & rows.keys(), key=lambda name: float(rows[name]["min_ms"]))
    return {name: f"the limit, {PRODUCTS[name]}" for name in timed[:1]}


def peers_table(results: Results) -> str:
    timed = {n: label for n, label in LABELS.items() if any(n in rows for rows in results.values())}

    def cells(rows: dict[str, Row]) -> list[str]:
        labels = limit(rows) | OTHERS
        others = (f"{label}: {cell(rows, name)}" for name, label in labels.items() if name in rows)
        return [*(cell(rows, name) for name in timed), "; ".join(others)]

    first = next(iter(results.values()))["hyperbolic"]
    machine = f"{first['hardware']}, {first['threads']} threads, torch {first['torch']}.\n\n"
    return machine + table(
        [*timed.values(), "others"], {key: cells(rows) for key, rows in results.items()}
    )


def scale_table(results: Results) -> str:
    cells = {
        key: [cell(rows, "hyperbolic"), cell(rows, "ten times")]
        for key, rows in results.items()
        if "ten times" in rows
    }
    return table(["at that shape", "at ten times its first dimension"], cells)


def encoding_table(results: Results) -> str:
    lines = [
        "| dtype | words a second | time over the bare model's | over its time on oneDNN |",
        "|---|--:|--:|--:|",
    ]
    for (op, words, dtype), rows in results.items():
        if op == "encoding":
            ours = float(rows["hyperbolic"]["min_ms"])
            ratios = " | ".join(f"{ours / float(rows[name]['min_ms']):.2f}" for name in PRODUCTS)
            lines.append(f"| {dtype} | {1e3 * int(words) / ours:,.0f} | {ratios} |")
    return "\n".join(lines)


def plot(results: Results) -> Figure:
    losses = {
        n: results["tree_loss", f"{PLOTTED_BATCH}x{n}x{WIDTH}", "float32"] for n in PLOTTED_LENGTHS
    }
    figure = Figure((9, 3.4), layout="constrained")
    panels = {"min_ms": "time (ms)", "peak_mib": "peak memory (MiB)"}
    for axes, (column, label) in zip(figure.subplots(1, 2), panels.items(), strict=True):
        for name, colour in COLOURS.items():
            values = {n: float(rows[name][column]) for n, rows in losses.items() if name in rows}
            axes.plot(list(values), list(values.values()), "o-", color=colour, label=LABELS[name])
        axes.set(xscale="log", yscale="log", xlabel="words in a sentence", ylabel=label)
        axes.set_xticks(PLOTTED_LENGTHS, map(str, PLOTTED_LENGTHS), fontsize=8)
        axes.minorticks_off()
        axes.yaxis.set_major_formatter("{x:g}")
        axes.grid(axis="y", alpha=0.3)
        axes.spines[["top", "right"]].set_visible(False)
    figure.legend(
        *axes.get_legend_handles_labels(), loc="outside lower center", ncols=4, frameon=False
    )
    hardware = next(iter(results.values()))["hyperbolic"]["hardware"]
    title = f"Tree loss and its gradient, {PLOTTED_BATCH} sentences, D = {WIDTH}, on {hardware}"
    figure.suptitle(title, fontsize=10)
    return figure


def main() -> None:
    results, page = read(ROOT / "bench/results/cpu.csv"), ROOT / "docs/benchmarks.md"
    (ROOT / "docs/images").mkdir(exist_ok=True)
    plot(results).savefig(ROOT / "docs/images/tree_loss.png", dpi=110)
    text = page.read_text()
    tables = {"results": peers_table(results), "scale": scale_table(results)}
    tables["hyperboloid"] = peers_table(read(ROOT / "bench/results/hyperboloid.csv"))
    tables["embeddings"] = peers_table(read(ROOT / "bench/results/embeddings.csv"))
    of_probes = read(ROOT / "bench/results/probes.csv")
    tables["encoding"] = encoding_table(of_probes)
    tables["documents"] = peers_table({k: v for k, v in of_probes.items() if k[0] != "encoding"})
    for name, lines in tables.items():
        start = f"<!-- {name} -->\n"
        text = re.sub(rf"(?s){start}.*?(?=<!-- end -->)", start + lines + "\n", text)
    page.write_text(text)


if __name__ == "__main__":
    main()
