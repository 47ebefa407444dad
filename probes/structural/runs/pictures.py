"""Draws a run's pictures, which are the loss curves and one prediction beside the gold answer."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from torch import Tensor

from hyperbolic.probes.data.sentences import Sentence
from hyperbolic.probes.report.files import render
from hyperbolic.probes.report.words import GOLD, RIGHT
from hyperbolic.probes.structural.runs.folder import Run

_EXAMPLE_LENGTH, _CODE_EXAMPLE_LENGTH = 14, 150


def example(sentences: Sequence[Sentence], length: int) -> tuple[Sentence, slice]:
    """Return the first sentence of the length nearest to `length`, and its words' slice."""
    index = min(range(len(sentences)), key=lambda i: abs(len(sentences[i]) - length))
    start = sum(map(len, sentences[:index]))
    return sentences[index], slice(start, start + len(sentences[index]))


def draw_run(run: Run, sentences: Sequence[Sentence], vectors: Tensor) -> dict[str, bytes]:
    """Return the contents of a run's PNG files by name, given the dev sentences and vectors."""
    config = run.results["config"]
    model = Path(config["model"] or "own features").name
    title = f"{config['probe']} probe, {config['loss']} loss, {model}, layer {config['layer']}"
    title += f"\n{config['note']}" if config["note"] else ""
    sentence, words = example(
        sentences, _CODE_EXAMPLE_LENGTH if sentences[0].is_code else _EXAMPLE_LENGTH
    )
    predicted = run.probe.answer(vectors[words]).numpy()
    tree = next(run.probe.get_task().pictures(sentence, predicted)).figure
    figures = {"loss.png": loss_curves(run.results["epochs"]), "tree.png": tree}
    for figure in figures.values():
        figure.suptitle(title, fontsize=10)
    return {name: render(figure, "png") for name, figure in figures.items()}


def loss_curves(epochs: Sequence[dict[str, Any]]) -> Figure:
    """Plot the train and dev loss of each epoch."""
    figure = Figure((6, 3.6), layout="constrained")
    axes = figure.subplots()
    for split, colour in ("train", GOLD), ("dev", RIGHT):
        losses = [epoch[f"{split}_loss"] for epoch in epochs]
        axes.plot(range(1, len(epochs) + 1), losses, ".-", color=colour, label=split)
    axes.set(xlabel="epoch", ylabel="loss")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    return figure
