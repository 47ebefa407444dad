"""Draws the rise in error with a distractor: as in the paper's Figure 1, or by layer."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from hyperbolic.probes.errors import InputError, check_among
from hyperbolic.probes.report.files import COLOURS
from hyperbolic.probes.tense.analysis import BINS
from hyperbolic.probes.tense.settings import GOLD_POOLINGS, POOLINGS

Entry = dict[str, Any]
# A figure is at most 7 inches wide, so that its text can be read at the width of a page.
_MOST_COLUMNS, _WIDTH, _PANEL_HEIGHT = 3, 7.0, 2.5
_INK, _HATCH = "#222222", "////"
_CROSS: dict[str, Any] = {"marker": "x", "linestyle": "none", "markeredgewidth": 1.8}
_UNSOUND_KEY = "unsound probe: no conclusion"


def draw_figure(studies: Sequence[Entry], distractor: str | None = None) -> Figure:
    """Draw the rise in error with a distractor, in one panel for each encoder and probe.

    Each study has a colour. Of a model with several layers the figure shows the last, whereas
    `draw_layers` shows them all.

    Args:
        studies: The results of one or more studies, from `run`, `probe_table` or `load_results`.
        distractor: The distractor to show. By default it is `"conflicts"`, or `"length"` if a
            study's sentences came from a table.

    Returns:
        A matplotlib figure, which `savefig` writes to a file.

    Raises:
        InputError: `studies` is not a list of results, or a study lacks the distractor.
    """
    distractor = _checked_distractor(studies, distractor)
    short = _short_names(studies)
    entries = [
        {(e["probe"], label_of(e, short[e["name"]])): e for e in _last_layers(study["summary"])}
        for study in studies
    ]
    probes, names = (list(dict.fromkeys(key[i] for row in entries for key in row)) for i in (0, 1))
    rows = -(-len(names) // _MOST_COLUMNS)
    columns = -(-len(names) // rows)
    figure = _figure(rows * len(probes) * _PANEL_HEIGHT)
    grid = figure.subplots(rows * len(probes), columns, sharey=True, squeeze=False)
    for probe, panels in zip(probes, grid.reshape(len(probes), -1), strict=True):
        for name, axes in zip(names, panels, strict=False):
            _draw_bars(axes, [row.get((probe, name)) for row in entries], distractor)
            title = f"{name}\n{probe}" if len(probes) > 1 else name
            axes.set_title(title, fontsize=10, parse_math=False)
        for axes in panels[len(names) :]:
            axes.set_axis_off()
    _span_a_point(grid[0, 0])
    figure.supxlabel(_in_words(distractor), fontsize=11)
    figure.supylabel("rise in error (points)", fontsize=11)
    handles: list[Artist] = [
        Patch(color=_colour(at), label=title) for at, title in enumerate(_titles(studies))
    ]
    drawn = [entry for row in entries for entry in row.values()]
    if any(entry["is_sound"] and entry["warnings"] for entry in drawn):
        handles.append(Patch(fill=False, hatch=_HATCH, label="unsound runs left out"))
    _add_legend(figure, handles, drawn)
    return figure


def draw_layers(studies: Sequence[Entry], distractor: str | None = None) -> Figure:
    """Draw a language model's results by layer, with one line for each pooling.

    Each study, model and probe has a row. The left panel shows the balanced accuracy. The right one
    shows the rise in error from the distractor's lowest bin to the next.

    Args:
        studies: The results of one or more studies, from `run`, `probe_table` or `load_results`.
        distractor: The distractor to show, with the same default as in `draw_figure`.

    Returns:
        A matplotlib figure, which `savefig` writes to a file.

    Raises:
        InputError: `studies` is not a list of results, no study used a Hugging Face model, or a
            study lacks the distractor.
    """
    distractor = _checked_distractor(studies, distractor)
    rows: dict[tuple[int, str, str], list[Entry]] = {}
    for at, study in enumerate(studies):
        for entry in study["summary"]:
            if entry.get("pooling"):
                rows.setdefault((at, entry["name"], entry["probe"]), []).append(entry)
    if not rows:
        raise InputError("no study holds the layers of a Hugging Face model")
    drawn = [entry for row in rows.values() for entry in row]
    poolings = [name for name in POOLINGS if any(entry["pooling"] == name for entry in drawn)]
    is_one_kind = len({key[1:] for key in rows}) == 1
    titles, short = _titles(studies), _short_names(studies)

    figure = _figure(1 + 0.7 * _PANEL_HEIGHT * len(rows))
    grid = figure.subplots(len(rows), 2, sharex=is_one_kind or "row", sharey="col", squeeze=False)
    for ((at, name, probe), entries), (left, right) in zip(rows.items(), grid, strict=True):
        kind = "" if is_one_kind else f"\n{short[name]}, {probe}"
        left.set_title(titles[at] + kind, loc="left", fontsize=10, parse_math=False)
        for pooling in poolings:
            line = sorted((e for e in entries if e["pooling"] == pooling), key=lambda e: e["layer"])
            _draw_lines(left, right, line, distractor, pooling)
        right.axhline(0, color=_INK, linewidth=0.6)
        right.xaxis.set_major_locator(MaxNLocator(7, integer=True, min_n_ticks=1))
        left.set_ylabel("balanced accuracy (%)")
        right.set_ylabel("rise in error (points)")
    for axes in grid.flat:
        _tidy(axes)
    _span_a_point(grid[0, 1])
    grid[0, 1].set_title(f"{_in_words(distractor)}: {_bin_names(distractor)[0]}", fontsize=10)
    figure.supxlabel("layer", fontsize=11)
    handles = [Line2D([], [], label=_with_bound(name), **_style(name)) for name in poolings]
    _add_legend(figure, handles, drawn)
    return figure


def title_of(study: Entry) -> str:
    name, note = study["config"]["language"], study["config"]["note"]
    return f"{name} ({note})" if note else str(name)


def _titles(studies: Sequence[Entry]) -> list[str]:
    """Return each study's title. Studies that share one are told apart by their place."""
    titles = list(map(title_of, studies))
    return [t if titles.count(t) == 1 else f"{t}, study {n}" for n, t in enumerate(titles, 1)]


def label_of(entry: Entry, short_name: str | None = None) -> str:
    """Return an encoder's name with its layer and pooling. With a short name, it fits a panel."""
    name = short_name or str(entry["name"])
    if not entry.get("pooling"):
        return name
    gap = "\n" if short_name else ", "
    return f"{name}{gap}layer {entry['layer']}, {_with_bound(entry['pooling'])}"


def _short_names(studies: Sequence[Entry]) -> dict[str, str]:
    """Map each encoder's name to its last part, unless another encoder's ends in the same way."""
    ends = {e["name"]: Path(e["name"]).name for study in studies for e in study["summary"]}
    counts = Counter(ends.values())
    return {name: end if counts[end] == 1 else name for name, end in ends.items()}


def _with_bound(pooling: str) -> str:
    """Return a pooling's name, marked as an upper bound if it reads the gold tree."""
    return f"{pooling} (upper bound)" if pooling in GOLD_POOLINGS else pooling


def _checked_distractor(studies: Sequence[Entry], distractor: str | None) -> str:
    """Check that every study has the distractor. The default is the first that they share."""
    if not studies or not all(isinstance(study, Mapping) for study in studies):
        raise InputError("give a list with each study's results, as in `[load_results(folder)]`")
    shared = [d for d in BINS if all(d in s["summary"][0]["distractors"] for s in studies)]
    check_among("the distractor", [distractor] if distractor else [], shared)
    return distractor or shared[0]


def _last_layers(summary: list[Entry]) -> list[Entry]:
    """Keep only the last layer of each encoder that was probed at several layers."""
    last = max(entry.get("layer") or 0 for entry in summary)
    layers = Counter(name for name, _ in {(entry["name"], entry.get("layer")) for entry in summary})
    return [e for e in summary if layers[e["name"]] == 1 or e["layer"] == last]


def _figure(panels_height: float) -> Figure:
    return Figure((_WIDTH, panels_height + 1), layout="constrained")


def _tidy(axes: Axes) -> None:
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(axis="y", alpha=0.3)
    axes.set_axisbelow(True)


def _span_a_point(axes: Axes) -> None:
    """Widen an axis that holds no rise but zero, whose ticks would show only rounding errors."""
    bottom, top = axes.get_ylim()
    if top - bottom < 1:
        axes.set_ylim(-1, 1)


def _add_legend(figure: Figure, handles: Sequence[Artist], drawn: Sequence[Entry]) -> None:
    if not all(entry["is_sound"] for entry in drawn):
        handles = [*handles, Line2D([], [], color=_INK, label=_UNSOUND_KEY, **_CROSS)]
    longest = max(len(str(handle.get_label())) for handle in handles)
    columns = max(int(figure.get_figwidth() / (0.08 * longest + 0.6)), 1)
    figure.legend(handles=handles, loc="outside upper center", ncols=columns, frameon=False)


def _colour(number: int) -> str:
    return COLOURS[number % len(COLOURS)]


def _style(pooling: str) -> dict[str, Any]:
    line = "--" if pooling in GOLD_POOLINGS else "-"
    return {"color": _colour(POOLINGS.index(pooling)), "linestyle": line}


def _in_words(distractor: str) -> str:
    return "conflicting tensed forms" if distractor == "conflicts" else distractor.replace("_", " ")


def _bin_names(distractor: str) -> list[str]:
    """Return the names of a distractor's bins, except for the lowest."""
    bins = BINS[distractor]
    closed = [str(a) if b == a + 1 else f"{a}–{b - 1}" for a, b in pairwise(bins[1:])]
    return [*closed, "1" if bins == (0, 1) else f"{bins[-1]}+"]


def _in_percent(row: Entry, name: str) -> list[float]:
    """Return an estimate and the two ends of its interval, in percentage points."""
    return [100 * row[name + end] for end in ("", "_low", "_high")]


def _draw_bars(axes: Axes, entries: Sequence[Entry | None], distractor: str) -> None:
    bins, width = BINS[distractor], 0.8 / len(entries)
    for at, entry in enumerate(entries):
        if entry is None:
            continue
        for row in entry["distractors"][distractor][1:]:
            x = bins.index(row["value"]) - 0.4 + (at + 0.5) * width
            if not entry["is_sound"]:
                axes.plot(x, 0, color=_colour(at), clip_on=False, zorder=3, **_CROSS)
                continue
            rise, low, high = _in_percent(row, "rise")
            hatch = _HATCH if entry["warnings"] else None
            axes.bar(x, rise, width, color=_colour(at), hatch=hatch, edgecolor="white", linewidth=0)
            axes.vlines(x, low, high, color=_INK, linewidth=1)
    if not any(entries):
        axes.text(0.5, 0.5, "not run", transform=axes.transAxes, ha="center", color=_INK)
    axes.set_xticks(range(1, len(bins)), _bin_names(distractor))
    axes.set_xlim(0.4, len(bins) - 0.4)
    axes.axhline(0, color=_INK, linewidth=0.6)
    _tidy(axes)


def _draw_lines(
    left: Axes, right: Axes, entries: Sequence[Entry], distractor: str, pooling: str
) -> None:
    """Draw one pooling's lines. An unsound layer has a cross for its accuracy, and no rise."""
    layers, style, gap = [entry["layer"] for entry in entries], _style(pooling), [math.nan] * 3

    def rise(entry: Entry) -> list[float]:
        rows = entry["distractors"][distractor][1:] if entry["is_sound"] else []
        first = [row for row in rows if row["value"] == BINS[distractor][1]]
        return _in_percent(first[0], "rise") if first else gap

    accuracies = [_in_percent(entry, "balanced_accuracy") for entry in entries]
    for axes, estimates in (left, accuracies), (right, list(map(rise, entries))):
        values, lows, highs = ([estimate[at] for estimate in estimates] for at in range(3))
        axes.plot(layers, values, marker=".", **style)
        axes.fill_between(layers, lows, highs, color=style["color"], alpha=0.12, linewidth=0)
        # A band needs two layers, so a layer with no neighbour gets its interval as a bar.
        is_drawn = [False, *(not math.isnan(value) for value in values), False]
        for at, layer in enumerate(layers):
            if is_drawn[at : at + 3] == [False, True, False]:
                axes.vlines(layer, lows[at], highs[at], color=style["color"], linewidth=1)
    for entry, (accuracy, _, _) in zip(entries, accuracies, strict=True):
        if not entry["is_sound"]:
            left.plot(entry["layer"], accuracy, color=style["color"], **_CROSS)
