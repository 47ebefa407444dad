"""Writes the manual's tables of figures and its plots from the CSV files in bench/results/.

A page asks for a table with a line `<!-- generated: NAME -->`, and the table replaces all that lies
between that line and the next `<!-- end -->`. NAME is a key of `TABLES`, or else the name of a CSV
file that is shown as it is.
"""

import csv
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path

from matplotlib.figure import Figure

from bench import syntax, tense
from bench.inputs import WIDTH
from bench.workloads import PLOTTED_BATCH, PLOTTED_LENGTHS

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs/findings").glob("*.md"))]
LABELS = {
    "hyperbolic": "hyperbolic",
    "compiled": "compiled PyTorch",
    "eager": "plain PyTorch",
    "geoopt": "geoopt",
    "euclidean": "Euclidean floor",
    "one thread": "hyperbolic on one thread",
    "dot products": "Euclidean loss, compiled",
    "ball": "hyperbolic on the ball",
    "fused adam": "torch's fused Adam",
    "drop-in": "the geoopt drop-in",
    "tree loss": "`tree_loss`, forward",
    "hypll": "hypll",
    "hypll's norm": "hypll's `HBatchNorm2d`",
    "faiss": "FAISS",
    "keops": "KeOps",
    "mm": "matrix product, `torch.mm`",
    "onednn": "matrix product, oneDNN",
}
COLOURS = {"hyperbolic": "#0072b2", "compiled": "#e69f00", "eager": "#999999", "geoopt": "#cc79a7"}
MAIN_BASELINES = "compiled", "eager", "geoopt"
# The README's rows: what each is called, and its CSV file, op and shape.
HEADLINES = {
    "`tree_loss`, 4 sentences of 512 words, D = 64": ("cpu", "tree_loss", "4x512x64"),
    "`tree_cross_entropy`, 2 trees of 2,048 words, D = 64": (
        "cpu",
        "tree_cross_entropy",
        "2x2048x64",
    ),
    "all distances of 450 × 450 points, D = 128": (
        "cpu",
        "drop-in broadcast dist",
        "1x450x450x128",
    ),
    "`knn`, 1,000 queries in 82,115 points (forward)": ("cpu", "knn k=10 forward", "1000x82115x64"),
    "symmetric `lorentz.cross_entropy`, 4,096 × 4,096, D = 128": (
        "hyperboloid",
        "cross_entropy",
        "4096x4096x128",
    ),
    "a step of `RiemannianAdam`, 82,115 points, D = 128": (
        "embeddings",
        "Adam's step, ball",
        "82115x128",
    ),
}

Row = dict[str, str]
Workload = tuple[str, str, str]  # These are the op, the shape and the kind of data.
Results = dict[Workload, dict[str, Row]]


def read(name: str) -> list[Row]:
    """Return the rows of bench/results/NAME.csv."""
    with (ROOT / f"bench/results/{name}.csv").open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def timings(name: str) -> Results:
    """Return the rows of a benchmark's CSV file by workload, and then by implementation."""
    results: Results = defaultdict(dict)
    for row in read(name):
        results[row["op"], row["shape"], row["data"]][row["implementation"]] = row
    return results


def table(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """Return a Markdown table, in which the columns of numbers are aligned to the right."""
    rules = [
        "--:" if re.fullmatch(r"[-+\d.,]+", "".join(column)) else "---"
        for column in zip(*rows, strict=True)
    ]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in (headings, rules, *rows))


def csv_table(rows: list[Row], headings: Sequence[str] = ()) -> str:
    """Return a CSV file's rows as they are, but with commas between the thousands."""

    def cell(text: str) -> str:
        return re.sub(r"^\d{4,}(?=[.\d]*$)", lambda digits: f"{int(digits[0]):,}", text)

    return table(headings or list(rows[0]), [list(map(cell, row.values())) for row in rows])


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def measure(rows: dict[str, Row], name: str, unit: str) -> str:
    """Return an implementation's time ("ms"), its memory ("MiB") or its time over ours ("×")."""
    if name not in rows:
        return ""
    if unit == "MiB":
        return f"{float(rows[name]['peak_mib']):,.0f}"
    time = float(rows[name]["min_ms"])
    return number(time if unit == "ms" else round(time / float(rows["hyperbolic"]["min_ms"]), 2))


def workload_cells(workload: Workload) -> list[str]:
    op, shape, data = workload
    return [op, shape.replace("x", "×") + ("" if data == "float32" else f", {data}")]


def wide_table(results: Results, names: Sequence[str], units: Sequence[str]) -> str:
    """Return a row for each workload, with a column for each implementation and unit."""
    columns = [(n, unit) for n in names for unit in units if (n, unit) != ("hyperbolic", "×")]
    headings = [f"{LABELS.get(name, name)}, {unit}" for name, unit in columns]
    cells = [
        workload_cells(workload) + [measure(rows, *column) for column in columns]
        for workload, rows in results.items()
    ]
    return table(["op", "shape", *headings], cells)


def long_table(results: Results, without: Sequence[str] = ()) -> str:
    """Return a row for each workload and implementation, except for those in `without`."""
    cells = [
        [*workload_cells(workload), label, *(measure(rows, name, u) for u in ("ms", "×", "MiB"))]
        for workload, rows in results.items()
        for name, label in LABELS.items()
        if name in rows and name not in without
    ]
    return table(["op", "shape", "implementation", "ms", "×", "MiB"], cells)


def scale_table() -> str:
    scaled = {workload: rows for workload, rows in timings("cpu").items() if "ten times" in rows}
    return wide_table(scaled, ["ten times"], ["ms", "×", "MiB"])


def encoding_table() -> str:
    cells = []
    for (op, words, dtype), rows in timings("probes").items():
        if op == "encoding":
            ours = float(rows["hyperbolic"]["min_ms"])
            ratios = [f"{ours / float(rows[name]['min_ms']):.2f}" for name in ("mm", "onednn")]
            cells.append([dtype, f"{1e3 * int(words) / ours:,.0f}", *ratios])
    headings = "time over the bare model's", "time over the bare model's on oneDNN"
    return table(["dtype", "words a second", *headings], cells)


def attention_tables() -> tuple[str, str]:
    """Return the table of times and memory, and that of errors."""
    costs, errors = [], []
    for row in read("attention"):
        ours, rivals = float(row["ours, ms"]), (row["Euclidean, ms"], row["route, ms"])
        ratios = [f"{ours / float(ms):.2f}" if ms else "" for ms in rivals]
        of_cost = {name: row[name] for name in ("work", "ours, ms")}
        of_cost |= zip(("time over Euclidean", "time over the route's"), ratios, strict=True)
        costs.append(of_cost | {name: row[name] for name in row if name.endswith("MiB")})
        if row["ours, distance"]:
            errors.append({name: row[name] for name in row if not name.endswith(("ms", "MiB"))})
    return csv_table(costs), csv_table(errors)


def headline_table() -> str:
    columns = ("hyperbolic", "ms"), ("compiled", "×"), ("geoopt", "×")
    cells = [
        [label, *(measure(timings(file)[op, shape, "float32"], *column) for column in columns)]
        for label, (file, op, shape) in HEADLINES.items()
    ]
    return table(["workload", "hyperbolic, ms", "compiled PyTorch, ×", "geoopt, ×"], cells)


def machines() -> str:
    """Return a list of the machines on which the benchmarks' rows were timed."""
    rows = [row for name in ("cpu", "hyperboloid", "embeddings", "probes") for row in read(name)]
    ours = [row for row in rows if row["implementation"] == "hyperbolic"]
    line = "- {hardware}, with {threads} threads, torch {torch} and hyperbolic {hyperbolic}"
    return "\n".join(sorted({line.format_map(row) for row in ours}))


TABLES: dict[str, Callable[[], str]] = {
    "headlines": headline_table,
    "machines": machines,
    "time": lambda: wide_table(timings("cpu"), ["hyperbolic", *MAIN_BASELINES], ["ms", "×"]),
    "memory": lambda: wide_table(timings("cpu"), ["hyperbolic", *MAIN_BASELINES], ["MiB"]),
    "other baselines": lambda: long_table(timings("cpu"), ["hyperbolic", *MAIN_BASELINES]),
    "scale": scale_table,
    "hyperboloid": lambda: long_table(timings("hyperboloid")),
    "layers": lambda: long_table(timings("layers")),
    "attention": lambda: attention_tables()[0],
    "attention errors": lambda: attention_tables()[1],
    "embeddings": lambda: long_table(timings("embeddings")),
    "encoding": encoding_table,
    "documents": lambda: long_table(
        {k: v for k, v in timings("probes").items() if k[0] != "encoding"}
    ),
    "gpu-budget": lambda: csv_table(
        read("gpu-budget"),
        [
            "workload",
            "back end",
            "instructions",
            "of them float64",
            "bytes",
            "programs",
            "launches",
            "host µs",
        ],
    ),
}


def named_table(name: str) -> str:
    if lay_out := (syntax.TABLES | tense.TABLES).get(name):
        return table(*lay_out())
    return TABLES[name]() if name in TABLES else csv_table(read(name))


def fill_in(page: Path, generate: Callable[[str], str] = named_table) -> str:
    """Return the page's text, with each generated part made afresh from its name."""
    part = r"(?ms)^(<!-- generated: ([\w -]+) -->\n).*?(?=^<!-- end -->)"
    return re.sub(
        part, lambda found: f"{found[1]}\n{generate(found[2])}\n\n", page.read_text("utf-8")
    )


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
    plot(timings("cpu")).savefig(ROOT / "docs/images/tree_loss.png", dpi=110)
    tense.draw(ROOT / "docs/images")
    for page in PAGES:
        page.write_text(fill_in(page), "utf-8")


if __name__ == "__main__":
    main()
