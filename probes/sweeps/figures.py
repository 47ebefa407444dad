"""A sweep's charts, drawn from the tables of its `results.json`."""

from collections.abc import Sequence
from itertools import count

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from hyperbolic.probes.report.files import COLOURS
from hyperbolic.probes.structural.classic import PROBES
from hyperbolic.probes.sweeps.analysis import BEST, CHAIN
from hyperbolic.probes.sweeps.intervals import Row
from hyperbolic.probes.sweeps.tables import View

_MARKERS = "os^Dv<>"
_GREY = "#777777"


def along(axis: str, view: View) -> Figure:
    """Each metric by layer, rank or curvature, with a probe's other choices at their best."""
    summary, best = view.rows("summary"), [row for row in view.compared if row["role"] == BEST]
    figure = Figure((9, 3.6), layout="constrained")
    fixed = [name for name in ("probe", "layer", "rank", "curvature") if name != axis]
    trained = [row for row in summary if row.get("untrained") is False]
    panels = figure.subplots(1, len(view.metrics), squeeze=False)[0]
    for axes, (metric, title) in zip(panels, view.metrics.items(), strict=True):
        for own in best:
            line = [row for row in trained if all(row[name] == own[name] for name in fixed)]
            style = _style(_in_style_order(view).index(own["probe"]))
            _draw_line(axes, line, axis, metric, own["probe"], *style)
        if untrained := [row for row in summary if row.get("untrained")]:
            _draw_line(axes, untrained, axis, metric, "untrained model", _GREY, "x")
        if (chain := next(row for row in summary if row["setting"] == CHAIN)[metric]) is not None:
            axes.axhline(chain, color=_GREY, linestyle=":", label=CHAIN)
        ticks = sorted({row[axis] for row in trained})
        ticks = ticks[:: -(-len(ticks) // 16)]
        axes.set(xlabel=axis, ylabel=title, xscale="linear" if axis == "layer" else "log")
        axes.set_xticks(ticks, [f"{tick:g}" for tick in ticks])
        axes.minorticks_off()
        _tidy(axes)
    _add_legend(figure, 5)
    return figure


def by_length(view: View) -> Figure:
    breakdown, labels, order = view.rows("breakdown"), view.labels, _in_style_order(view)
    # A probe's best setting looks as it does in `along`.
    best = {row["setting"]: row["probe"] for row in view.compared if row["role"] == BEST}
    spare = count(len(order))
    styles = [order.index(best[setting]) if setting in best else next(spare) for setting in labels]
    kinds = [
        by for by in ("edge length", "sentence length") if any(r["by"] == by for r in breakdown)
    ]
    figure = Figure((9, 3.9), layout="constrained")
    panels = figure.subplots(1, len(kinds), sharey=True, squeeze=False)[0]
    for axes, by in zip(panels, kinds, strict=True):
        for at, (setting, label) in zip(styles, labels.items(), strict=True):
            rows = [row for row in breakdown if (row["setting"], row["by"]) == (setting, by)]
            colour, marker = _style(at)
            colour, style = (_GREY, f"{marker}:") if setting == CHAIN else (colour, f"{marker}-")
            accuracies = [row["accuracy"] for row in rows]
            axes.plot(accuracies, style, color=colour, label=label, markersize=4)
        axes.set_xticks(range(len(rows)), [row["value"] for row in rows], fontsize=9)
        axes.set_xlabel(by)
        _tidy(axes)
    panels[0].set_ylabel(next(iter(view.metrics.values())))
    _add_legend(figure, 3)
    return figure


def _in_style_order(view: View) -> list[str]:
    """Our own probes look the same in every report."""
    return list(dict.fromkeys([*PROBES, *view.config["probes"]]))


def _style(number: int) -> tuple[str, str]:
    return COLOURS[number % len(COLOURS)], _MARKERS[number % len(_MARKERS)]


def _draw_line(
    axes: Axes, rows: Sequence[Row], axis: str, metric: str, label: str, colour: str, marker: str
) -> None:
    keys = axis, metric, f"{metric}_low", f"{metric}_high"
    ordered = sorted(rows, key=lambda row: row[axis])
    x, y, low, high = np.array([[row[key] for key in keys] for row in ordered], float).T
    axes.plot(x, y, "-" * (len(x) > 1), marker=marker, color=colour, label=label, markersize=4)
    axes.vlines(x, low, high, color=colour, linewidth=1)


def _tidy(axes: Axes) -> None:
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(axis="y", color="#eeeeee")


def _add_legend(figure: Figure, columns: int) -> None:
    keys = figure.axes[0].get_legend_handles_labels()
    figure.legend(*keys, loc="outside upper center", ncols=columns, frameon=False, fontsize=9)
