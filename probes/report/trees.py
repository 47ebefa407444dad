"""Draws a prediction for one sentence beside the gold values, as a line plot or as heat maps."""

import numpy as np
from matplotlib.figure import Figure

from hyperbolic.probes.data.sentences import Sentence
from hyperbolic.probes.report import words
from hyperbolic.probes.report.words import GOLD, RIGHT
from hyperbolic.probes.store import Array


def profile(sentence: Sentence, gold: Array, predicted: Array, what: str) -> Figure:
    """Plot a gold and a predicted number for each word, such as its depth. `what` labels them."""
    x = words.positions(sentence)
    figure = Figure((max(x[-1] + 1.3, 6), 3.2), layout="constrained")
    axes = figure.subplots()
    axes.plot(x, gold[: len(x)], "o-", color=GOLD, label="treebank")
    axes.plot(x, predicted[: len(x)], "o--", color=RIGHT, label="predicted")
    axes.set_xticks(x, words.labels(sentence), fontsize=9)
    axes.set_ylabel(what)
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    return figure


def path_lengths(sentence: Sentence) -> Array:
    """Return the tree distances between the words that are shown.

    The other words are left out, since all pairs of a very long sentence would take gigabytes.
    """
    parents, paths = sentence.parents, []
    for word in range(len(words.labels(sentence))):
        paths.append(path := {word})
        while (word := parents[word]) >= 0:
            path.add(word)
    return np.array([[len(one ^ other) for other in paths] for one in paths])


def heat_maps(sentence: Sentence, gold: Array, predicted: Array, what: str) -> Figure:
    """Draw the gold and the predicted matrix (n, n) side by side. `what` labels the colour bar."""
    labels = words.labels(sentence)
    side = max(0.17 * len(labels) + 1.3, 3)
    figure = Figure((2 * side, side), layout="constrained")
    panels = figure.subplots(1, 2, sharey=True)
    for axes, title, values in (panels[0], "treebank", gold), (panels[1], "predicted", predicted):
        shown = values[: len(labels), : len(labels)]
        image = axes.imshow(shown, "viridis", vmin=0, vmax=max(gold.max(), 1), interpolation="none")
        axes.set_title(title, fontsize=10)
        axes.set_xticks(range(len(labels)), labels, rotation=90, fontsize=8)
        axes.set_yticks(range(len(labels)), labels, fontsize=8)
    figure.colorbar(image, ax=panels, label=what, shrink=0.7, extend="max")
    return figure
