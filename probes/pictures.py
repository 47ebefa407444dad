"""A run's pictures: the loss curves, and one prediction beside the treebank's answer."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Arc
from matplotlib.ticker import MaxNLocator
from torch import Tensor

import hyperbolic
from hyperbolic.probes.metrics import Array, spanning_edges
from hyperbolic.probes.runs import Run
from hyperbolic.probes.treebank import Sentence

_GOLD, _RIGHT, _WRONG = "#444444", "#0072b2", "#d55e00"
_EXAMPLE_LENGTH = 14
_MOST_WORDS_SHOWN = 60


def draw_run(run: Run, sentences: Sequence[Sentence], vectors: Tensor) -> None:
    """The example is the first sentence nearest in length to 14 words, however well it went."""
    config = run.results["config"]
    title = f"{config['probe']} probe, {Path(config['model']).name}, layer {config['layer']}"
    title += f"\n{config['note']}" if config["note"] else ""
    number = min(range(len(sentences)), key=lambda i: abs(len(sentences[i]) - _EXAMPLE_LENGTH))
    start, sentence = sum(map(len, sentences[:number])), sentences[number]
    with torch.no_grad():
        points = run.probe(vectors[start : start + len(sentence)].to(run.probe.projection))
        predicted = run.probe.predict(points).cpu().numpy()
    figures = {
        "loss.png": loss_curves(run.results["epochs"]),
        "tree.png": prediction(sentence, predicted),
    }
    for name, figure in figures.items():
        figure.suptitle(title, fontsize=10, parse_math=False)
        figure.savefig(run.folder / name, dpi=130)


def loss_curves(epochs: Sequence[dict[str, Any]]) -> Figure:
    figure = Figure((6, 3.6), layout="constrained")
    axes = figure.subplots()
    for split, colour in ("train", _GOLD), ("dev", _RIGHT):
        losses = [epoch[f"{split}_loss"] for epoch in epochs]
        axes.plot(range(1, len(epochs) + 1), losses, ".-", color=colour, label=split)
    axes.set(xlabel="epoch", ylabel="L1 loss")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    return figure


def prediction(sentence: Sentence, predicted: Array) -> Figure:
    """Arcs for predicted path lengths (n, n), or a profile for predicted depths (n,)."""
    shown = min(len(sentence), _MOST_WORDS_SHOWN)
    figure = Figure((max(0.8 * shown, 6), 4), layout="constrained")
    axes = figure.subplots()
    (_draw_arcs if predicted.ndim == 2 else _draw_depths)(axes, sentence, predicted)
    axes.set_xlim(-0.8, shown - 0.2)
    return figure


def _draw_arcs(axes: Axes, sentence: Sentence, distances: Array) -> None:
    counts = np.array([not word.is_punctuation for word in sentence.words])
    gold = {
        (min(word, parent), max(word, parent))
        for word, parent in enumerate(sentence.parents)
        if parent >= 0 and counts[word] and counts[parent]
    }
    _, left, right = spanning_edges(distances[None], counts[None])
    found = {(min(edge), max(edge)) for edge in zip(left.tolist(), right.tolist(), strict=True)}
    for edges, side in (gold, 1), (found, -1):
        for i, j in (edge for edge in edges if edge[0] < _MOST_WORDS_SHOWN):
            colour = _GOLD if side == 1 else _RIGHT if (i, j) in gold else _WRONG
            height = 1.8 * ((j - i) / len(sentence)) ** 0.6
            style = "-" if (i, j) in gold else "--"
            arc = Arc(((i + j) / 2, 0.1 * side), j - i, height, angle=90 - 90 * side, theta2=180)
            arc.set(color=colour, linewidth=1.5, linestyle=style)
            axes.add_patch(arc)
    for position, form in enumerate(sentence.forms[:_MOST_WORDS_SHOWN]):
        axes.text(position, 0, form, ha="center", va="center", fontsize=9, parse_math=False)
    axes.text(-0.7, 0.95, "treebank", color=_GOLD)
    axes.text(-0.7, -1, f"predicted: {len(found & gold)} of {len(gold)} edges", color=_RIGHT)
    axes.set_ylim(-1.1, 1.1)
    axes.set_axis_off()


def _draw_depths(axes: Axes, sentence: Sentence, depths: Array) -> None:
    axes.plot(
        hyperbolic.Trees(sentence.parents).depths.numpy(), "o-", color=_GOLD, label="treebank"
    )
    axes.plot(depths, "o--", color=_RIGHT, label="predicted")
    forms = sentence.forms[:_MOST_WORDS_SHOWN]
    axes.set_xticks(range(len(forms)), forms, fontsize=9, parse_math=False)
    axes.set_ylabel("depth")
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
