"""Draws a sweep's charts from its `results.json`, with a row of panels for each model."""

from collections.abc import Iterator, Sequence

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from hyperbolic.probes.report.files import COLOURS
from hyperbolic.probes.structural.probes.registry import BUILTIN_PROBES
from hyperbolic.probes.structural.scoring.intervals import Row
from hyperbolic.probes.sweeps.analysis import CHAIN
from hyperbolic.probes.sweeps.choice import BEST
from hyperbolic.probes.sweeps.tables import View

_MARKERS = "os^Dv<>"
_GREY = "#777777"
_CHOICES = "probe", "model", "layer", "rank", "curvature", "normalize"


def along(axis: str, view: View) -> Figure:
    """Plot each metric by layer, rank or curvature, with a probe's other choices at their best."""
    metrics = {k: t for k, t in view.metrics.items() if view.summary[CHAIN][k] is not None}
    runs = [row for row in view.summary.values() if row["seeds"]]
    figure, fixed = _figure(view), [name for name in _CHOICES if name != axis]
    for axes, metric, best in _panels(figure, view, list(metrics or view.metrics), "col"):
        rows = [row for row in runs if row["model"] == best[0]["model"]]
        for one in best:
            line = [r for r in rows if not r["untrained"] and all(r[n] == one[n] for n in fixed)]
            # The layer 0 control is drawn apart, so that no line spans layers that were not run.
            for is_in_grid in True, False:
                part = [r for r in line if (r["layer"] in view.config["layers"]) == is_in_grid]
                _draw_line(axes, part, axis, metric, one["probe"], *_style(view, one["probe"]))
        untrained = [row for row in rows if row["untrained"]]
        _draw_line(axes, untrained, axis, metric, "untrained model", _GREY, "P")
        if (chain := view.summary[CHAIN][metric]) is not None:
            axes.axhline(chain, color=_GREY, linestyle=":", label=CHAIN)
        ticks = sorted({row[axis] for row in rows})
        ticks = ticks[:: -(-len(ticks) // 16)]
        scale = "linear" if axis == "layer" else "log"
        axes.set(xlabel=axis, ylabel=view.metrics[metric], xscale=scale)
        axes.set_xticks(ticks, [f"{tick:g}" for tick in ticks])
        axes.minorticks_off()
    if not all(row["is_sound"] for row in runs):
        figure.axes[0].plot([], "o", color=_GREY, markerfacecolor="white", label="unsound")
    _add_legend(figure, view)
    return figure


def by_length(view: View) -> Figure:
    """Plot the first metric by edge and sentence length, for each probe's best and the chain.

    The controls are left out here, but `breakdown.csv` has them.
    """
    breakdown, figure = view.rows("breakdown"), _figure(view)
    present = {row["by"] for row in breakdown}
    kinds = [by for by in ("edge length", "sentence length") if by in present]
    for axes, by, best in _panels(figure, view, kinds, "all"):
        lines = [(row["setting"], row["probe"], *_style(view, row["probe"]), "-") for row in best]
        for setting, label, colour, marker, line in [*lines, (CHAIN, CHAIN, _GREY, "", ":")]:
            rows = [row for row in breakdown if (row["setting"], row["by"]) == (setting, by)]
            face = colour if view.summary[setting]["is_sound"] else "white"
            look = {"color": colour, "markerfacecolor": face, "markersize": 4, "label": label}
            axes.plot([row["accuracy"] for row in rows], (marker or ".") + line, **look)  # type: ignore[arg-type]
        axes.set_xticks(range(len(rows)), [row["value"] for row in rows], fontsize=8)
        if any(len(row["value"]) > 5 for row in rows):  # Such labels would overlap.
            axes.tick_params("x", rotation=45)
        axes.set(xlabel=by, ylabel=next(iter(view.metrics.values())))
    _add_legend(figure, view)
    return figure


def _figure(view: View) -> Figure:
    rows = len({row["model"] for row in view.compared})
    return Figure((9, 0.5 + 3.1 * rows), layout="constrained")


def _panels(
    figure: Figure, view: View, columns: Sequence[str], shared: str
) -> Iterator[tuple[Axes, str, list[Row]]]:
    """Yield each panel with its column's name, and each probe's best setting on its model."""
    models = [m for m in view.models if any(row["model"] == m for row in view.compared)]
    grid = figure.subplots(len(models), len(columns), sharey=shared, squeeze=False)  # type: ignore[call-overload]
    for model, panels in zip(models, grid, strict=True):
        best = [row for row in view.compared if (row["model"], row["role"]) == (model, BEST)]
        for axes, column in zip(panels, columns, strict=True):
            axes.spines[["top", "right"]].set_visible(False)
            axes.grid(axis="y", color="#eeeeee")
            if len(view.models) > 1:
                axes.set_title(view.models[model], fontsize=10)
            yield axes, column, best


def _style(view: View, probe: str) -> tuple[str, str]:
    """Return a probe's colour and marker. A built-in probe looks the same in every report."""
    number = list(dict.fromkeys([*BUILTIN_PROBES, *view.config["probes"]])).index(probe)
    return COLOURS[number % len(COLOURS)], _MARKERS[number % len(_MARKERS)]


def _draw_line(
    axes: Axes, rows: Sequence[Row], axis: str, metric: str, label: str, colour: str, marker: str
) -> None:
    """Draw a line with its intervals, and with hollow markers at the unsound settings."""
    if not rows:
        return
    keys = axis, metric, f"{metric}_low", f"{metric}_high", "is_sound"
    ordered = sorted(rows, key=lambda row: row[axis])
    x, y, low, high, is_sound = np.array([[row[key] for key in keys] for row in ordered], float).T
    axes.vlines(x, low, high, color=colour, linewidth=1)
    axes.plot(x, y, "-" if len(x) > 1 else "", marker=marker, color=colour, label=label, ms=4)
    hollow = x[is_sound == 0], y[is_sound == 0]
    axes.plot(*hollow, marker, color=colour, markerfacecolor="white", markersize=5)


def _add_legend(figure: Figure, view: View) -> None:
    keys: dict[str, Artist] = {}
    for axes in figure.axes:
        handles, labels = axes.get_legend_handles_labels()
        keys |= {label: keys.get(label, handles[labels.index(label)]) for label in labels}
    look = {"ncols": 4, "frameon": False, "fontsize": 9, "title": f"{view.loss} loss"}
    figure.legend(keys.values(), list(keys), loc="outside upper center", **look)
