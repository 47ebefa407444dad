"""Draws one sentence: as arcs, as a profile, as heat maps, or in the Poincaré disc."""

import math
from collections.abc import Iterable, Sequence
from unicodedata import east_asian_width

import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Arc, Circle
from torch import Tensor

import hyperbolic
from hyperbolic.probes.data.sentences import Sentence
from hyperbolic.probes.data.spanning import spanning_trees
from hyperbolic.probes.store import Array

GOLD, RIGHT, WRONG = "#444444", "#0072b2", "#d55e00"
MOST_WORDS_SHOWN = 60
_MOST_LETTERS, _LAYOUT_STEPS = 24, 300

Edges = set[tuple[int, int]]


def arcs(sentence: Sentence, predicted: Array) -> Figure:
    """The treebank's tree above the words, and below them that of predicted path lengths."""
    gold, found = _edges(sentence, predicted)
    positions = _positions(sentence)
    figure = Figure((max(positions[-1] + 0.8, 6), 3.2), layout="constrained")
    axes = figure.subplots()
    _draw_words(axes, sentence)
    _draw_arcs(axes, sentence, gold, 1, GOLD)
    _draw_arcs(axes, sentence, found & gold, -1, RIGHT)
    _draw_arcs(axes, sentence, found - gold, -1, WRONG)
    axes.text(-0.3, 1.05, "treebank", color=GOLD)
    axes.text(-0.3, -1.15, f"predicted: {len(found & gold)} of {len(gold)} edges", color=RIGHT)
    axes.set_ylim(-1.2, 1.2)
    return figure


def parses(sentences: Sequence[Sentence]) -> Figure:
    """Each tree as arcs, with an arrow at the dependent and at the root."""
    width = max(_positions(sentence)[-1] for sentence in sentences) + 0.8
    figure = Figure((max(width, 2), 1.9 * len(sentences)), layout="constrained")
    panels = figure.subplots(len(sentences), squeeze=False)[:, 0]
    for axes, sentence in zip(panels, sentences, strict=True):
        positions, parents = _positions(sentence), sentence.parents
        _draw_words(axes, sentence)
        _draw_arcs(axes, sentence, [e for e in enumerate(parents) if e[1] >= 0], 1, RIGHT)
        axes.plot(positions, [0.15] * len(positions), "v", color=RIGHT, markersize=4)
        axes.vlines(positions[parents.index(-1)], 0.15, 1.1, color=GOLD, linewidth=1.5)
        axes.set(xlim=(-0.4, width - 0.4), ylim=(-0.15, 1.15))
    return figure


def profile(sentence: Sentence, gold: Array, predicted: Array, what: str) -> Figure:
    """For a number per word, such as its depth."""
    x = _positions(sentence)
    figure = Figure((max(x[-1] + 1.3, 6), 3.2), layout="constrained")
    axes = figure.subplots()
    axes.plot(x, gold[: len(x)], "o-", color=GOLD, label="treebank")
    axes.plot(x, predicted[: len(x)], "o--", color=RIGHT, label="predicted")
    axes.set_xticks(x, _labels(sentence), fontsize=9)
    axes.set_ylabel(what)
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    return figure


def path_lengths(sentence: Sentence) -> Array:
    """Between the words that are shown: those of all a long sentence's would take gigabytes."""
    parents, lines = sentence.parents, []
    for word in range(len(_labels(sentence))):
        lines.append(line := {word})
        while (word := parents[word]) >= 0:
            line.add(word)
    return np.array([[len(one ^ other) for other in lines] for one in lines])


def heat_maps(sentence: Sentence, gold: Array, predicted: Array, what: str) -> Figure:
    labels = _labels(sentence)
    side = max(0.17 * len(labels) + 1.3, 3)
    figure = Figure((2 * side, side), layout="constrained")
    panels = figure.subplots(1, 2, sharey=True)
    for axes, title, values in zip(
        panels, ("treebank", "predicted"), (gold, predicted), strict=True
    ):
        shown = values[: len(labels), : len(labels)]
        image = axes.imshow(shown, "viridis", vmin=0, vmax=max(gold.max(), 1), interpolation="none")
        axes.set_title(title, fontsize=10)
        axes.set_xticks(range(len(labels)), labels, rotation=90, fontsize=8)
        axes.set_yticks(range(len(labels)), labels, fontsize=8)
    figure.colorbar(image, ax=panels, label=what, shrink=0.7, extend="max")
    return figure


def disc(sentence: Sentence, points: Tensor, c: float) -> Figure:
    """The points of a Poincaré probe, joined by geodesics."""
    gold, found = _edges(sentence, hyperbolic.cdist(points, c=c, squared=True).numpy())
    flat = flatten(points[:MOST_WORDS_SHOWN].double() * math.sqrt(c))
    figure = Figure((5.4, 5.4), layout="constrained")
    axes = figure.subplots()
    axes.add_patch(Circle((0, 0), 1, facecolor="#f7f7f7", edgecolor=GOLD))
    for edges, colour in (gold - found, "#aaaaaa"), (found & gold, RIGHT), (found - gold, WRONG):
        for i, j in sorted(edge for edge in edges if edge[1] < len(flat)):
            style = "--" if colour == WRONG else "-"
            axes.plot(*geodesic(flat[i], flat[j]).T.tolist(), style, color=colour, linewidth=1.3)
    axes.plot(*flat.T.tolist(), "o", color=GOLD, markersize=3)
    for label, point in zip(_labels(sentence), flat.tolist(), strict=True):
        axes.annotate(label, point, (0, 4), textcoords="offset points", ha="center", fontsize=8)
    axes.set(xlim=(-1.08, 1.08), ylim=(-1.08, 1.08), aspect="equal")
    axes.set_axis_off()
    return figure


def geodesic(x: Tensor, y: Tensor) -> Tensor:
    steps = torch.linspace(0, 1, 24, dtype=x.dtype)[:, None]
    return hyperbolic.expmap(x, steps * hyperbolic.logmap(x, y), eps=0)


@torch.enable_grad()
def flatten(points: Tensor) -> Tensor:
    """From the unit ball to the disc, with the most central point in the middle.

    Up to two dimensions, that keeps every distance. Beyond, distances are fitted by least squares.
    """
    distances = hyperbolic.cdist(points)
    centre = distances.square().sum(1).argmin()
    tangents = hyperbolic.logmap0(hyperbolic.mobius_add(-points[centre], points, eps=0))
    plane = tangents @ torch.linalg.svd(tangents).Vh[:2].T
    plane = torch.nn.functional.pad(plane, (0, 2 - plane.shape[1])).requires_grad_()
    if points.shape[1] > 2:
        optimizer = torch.optim.Adam([plane], lr=0.02)
        for _ in range(_LAYOUT_STEPS):
            optimizer.zero_grad()
            (hyperbolic.cdist(hyperbolic.expmap0(plane)) - distances).square().mean().backward()
            optimizer.step()
    flat = hyperbolic.expmap0(plane.detach(), eps=0)
    return hyperbolic.mobius_add(-flat[centre], flat, eps=0)


def _edges(sentence: Sentence, distances: Array) -> tuple[Edges, Edges]:
    """The treebank's and the predicted ones, without punctuation, as UUAS counts them."""
    counts = np.array([not word.is_punctuation for word in sentence.words])
    gold = {
        (min(word, parent), max(word, parent))
        for word, parent in enumerate(sentence.parents)
        if parent >= 0 and counts[word] and counts[parent]
    }
    found = enumerate(spanning_trees(distances[None], counts[None])[0].tolist())
    return gold, {(min(edge), max(edge)) for edge in found if edge[1] >= 0}


def _labels(sentence: Sentence) -> list[str]:
    return [
        form if len(form) <= _MOST_LETTERS else form[: _MOST_LETTERS - 1] + "…"
        for form in sentence.forms[:MOST_WORDS_SHOWN]
    ]


def _positions(sentence: Sentence) -> Array:
    """The middle of each word that is shown, in inches."""
    letters = ([1 + (east_asian_width(c) in "WF") for c in label] for label in _labels(sentence))
    widths = np.array([0.075 * sum(word) + 0.2 for word in letters])
    middles: Array = widths.cumsum() - widths / 2
    return middles


def _draw_words(axes: Axes, sentence: Sentence) -> None:
    positions = _positions(sentence)
    for position, label in zip(positions, _labels(sentence), strict=True):
        axes.text(position, 0, label, ha="center", va="center", fontsize=9)
    axes.set_xlim(-0.4, max(positions[-1] + 0.4, 5.6))
    axes.set_axis_off()


def _draw_arcs(
    axes: Axes, sentence: Sentence, edges: Iterable[tuple[int, int]], side: int, colour: str
) -> None:
    x = _positions(sentence)
    for i, j in sorted(edge for edge in edges if max(edge) < len(x)):
        height = 1.8 * (abs(j - i) / len(x)) ** 0.6
        middle, angle = ((x[i] + x[j]) / 2, 0.12 * side), 90 - 90 * side
        arc = Arc(middle, abs(x[j] - x[i]), height, angle=angle, theta2=180)
        arc.set(color=colour, linewidth=1.5, linestyle="--" if colour == WRONG else "-")
        axes.add_patch(arc)
