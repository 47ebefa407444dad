"""Figure 1 of the paper, for every encoder and probe: the rise in error with a distractor."""

from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from hyperbolic.probes.errors import InputError
from hyperbolic.probes.report.files import COLOURS
from hyperbolic.probes.tense.analysis import BINS
from hyperbolic.probes.tense.labels.languages import LANGUAGES

_MOST_COLUMNS = 7


def draw_figure(studies: Sequence[dict[str, Any]], distractor: str | None = None) -> Figure:
    """One panel per encoder and probe, and one colour per study. By default it shows conflicts."""
    shared = [d for d in BINS if all(d in s["summary"][0]["distractors"] for s in studies)]
    distractor = distractor or shared[0]
    if distractor not in shared:
        raise InputError(f"the distractor must be one of {', '.join(shared)}, got {distractor!r}")
    entries = [{(e["probe"], e["name"]): e for e in study["summary"]} for study in studies]
    probes, names = (list(dict.fromkeys(key[at] for of in entries for key in of)) for at in (0, 1))
    columns = min(len(names), _MOST_COLUMNS)
    rows = -(-len(names) // columns)
    figure = Figure((max(1.9 * columns, 5), 2.2 * rows * len(probes) + 0.9), layout="constrained")
    grid = figure.subplots(rows * len(probes), columns, sharey=True, squeeze=False)
    for probe, panels in zip(probes, grid.reshape(len(probes), -1), strict=True):
        for name, axes in zip(names, panels, strict=False):
            _draw_panel(axes, [of.get((probe, name)) for of in entries], distractor)
            axes.set_title(f"{Path(name).name}\n{probe}", fontsize=8, parse_math=False)
        for axes in panels[len(names) :]:
            axes.set_axis_off()
    label = (
        "conflicting tensed forms" if distractor == "conflicts" else distractor.replace("_", " ")
    )
    figure.supxlabel(label, fontsize=10)
    figure.supylabel("rise in error (points)", fontsize=10)
    keys = [Patch(color=_colour(at), label=title_of(study)) for at, study in enumerate(studies)]
    figure.legend(handles=keys, loc="outside upper center", ncols=len(keys), frameon=False)
    return figure


def _colour(study: int) -> str:
    return COLOURS[study % len(COLOURS)]


def title_of(study: dict[str, Any]) -> str:
    lang, note = study["config"]["lang"], study["config"]["note"]
    name = study["config"].get("language", LANGUAGES[lang].name if lang in LANGUAGES else lang)
    return f"{name} ({note})" if note else str(name)


def _draw_panel(axes: Axes, entries: Sequence[dict[str, Any] | None], distractor: str) -> None:
    bins, width = BINS[distractor], 0.8 / len(entries)
    for at, entry in enumerate(entries):
        for row in entry["distractors"][distractor][1:] if entry else ():
            rise, low, high = (100 * row[name] for name in ("rise", "rise_low", "rise_high"))
            x = bins.index(row["value"]) - 0.4 + (at + 0.5) * width
            axes.bar(x, rise, width, color=_colour(at))
            axes.vlines(x, low, high, color="#222222", linewidth=1)
    ranges = [str(a) if b == a + 1 else f"{a}–{b - 1}" for a, b in pairwise(bins[1:])]
    last = "1" if bins == (0, 1) else f"{bins[-1]}+"
    axes.set_xticks(range(1, len(bins)), [*ranges, last])
    axes.set_xlim(0.4, len(bins) - 0.4)
    axes.axhline(0, color="#222222", linewidth=0.6)
    axes.spines[["top", "right"]].set_visible(False)
