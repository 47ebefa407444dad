"""What the pictures of one sentence share: its labels, its edges, and their colours."""

from collections.abc import Mapping
from typing import Literal
from unicodedata import east_asian_width

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from hyperbolic.probes.data.sentences import Sentence
from hyperbolic.probes.data.spanning import spanning_trees
from hyperbolic.probes.store import Array

GOLD, RIGHT, WRONG, MISSED, MISLABELLED = "#444444", "#0072b2", "#d55e00", "#aaaaaa", "#e69f00"
MOST_WORDS_SHOWN = 60
_MOST_LETTERS = 24

Edges = set[tuple[int, int]]


def labels(sentence: Sentence) -> list[str]:
    return list(map(shortened, sentence.forms[:MOST_WORDS_SHOWN]))


def shortened(text: str) -> str:
    return text if len(text) <= _MOST_LETTERS else text[: _MOST_LETTERS - 1] + "…"


def inches(label: str) -> float:
    """About its width at 9 points."""
    return 0.075 * sum(1 + (east_asian_width(letter) in "WF") for letter in label)


def positions(sentence: Sentence, least: float = 0) -> Array:
    """The middle of each word that is shown, in inches."""
    widths = np.array([max(inches(label) + 0.2, least) for label in labels(sentence)])
    middles: Array = widths.cumsum() - widths / 2
    return middles


def edges(sentence: Sentence, distances: Array) -> tuple[Edges, Edges]:
    """The treebank's and the predicted ones, without punctuation, as UUAS counts them."""
    counts = np.array([not word.is_punctuation for word in sentence.words])
    gold = {
        (min(word, parent), max(word, parent))
        for word, parent in enumerate(sentence.parents)
        if parent >= 0 and counts[word] and counts[parent]
    }
    found = enumerate(spanning_trees(distances[None], counts[None])[0].tolist())
    return gold, {(min(edge), max(edge)) for edge in found if edge[1] >= 0}


def line_style(colour: str) -> Literal["-", "--", ":"]:
    """Colour alone tells nothing to some readers, or in print."""
    return "--" if colour == WRONG else ":" if colour == MISLABELLED else "-"


def add_key(figure: Figure, meanings: Mapping[str, str]) -> None:
    lines = [Line2D([], [], color=colour, linestyle=line_style(colour)) for colour in meanings]
    figure.legend(
        lines, meanings.values(), loc="outside lower center", ncols=4, frameon=False, fontsize=9
    )
