"""Provides what the pictures of a sentence share: its labels, its edges and their colours."""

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
_MAX_LETTERS = 24

Edges = set[tuple[int, int]]


def labels(sentence: Sentence) -> list[str]:
    """Return a label for each word that is shown, with long words shortened."""
    return list(map(shortened, sentence.forms[:MOST_WORDS_SHOWN]))


def shortened(text: str) -> str:
    return text if len(text) <= _MAX_LETTERS else text[: _MAX_LETTERS - 1] + "…"


def inches(label: str) -> float:
    """Estimate a label's width in inches, at a font size of 9 points."""
    return 0.075 * columns(label)


def columns(label: str) -> int:
    """Return a label's width in characters, of which a Chinese or Japanese one takes two."""
    return sum(1 + (east_asian_width(letter) in "WF") for letter in label)


def positions(sentence: Sentence, min_width: float = 0) -> Array:
    """Return the horizontal centre of each word that is shown, in inches."""
    widths = np.array([max(inches(label) + 0.2, min_width) for label in labels(sentence)])
    middles: Array = widths.cumsum() - widths / 2
    return middles


def edges(sentence: Sentence, distances: Array) -> tuple[Edges, Edges]:
    """Return the gold and the predicted undirected edges, without punctuation, as UUAS does."""
    is_scored = np.array([not word.is_punctuation for word in sentence.words])
    gold = {
        (min(word, parent), max(word, parent))
        for word, parent in enumerate(sentence.parents)
        if parent >= 0 and is_scored[word] and is_scored[parent]
    }
    found = enumerate(spanning_trees(distances[None], is_scored[None])[0].tolist())
    return gold, {(min(edge), max(edge)) for edge in found if edge[1] >= 0}


def line_style(colour: str) -> Literal["-", "--", ":"]:
    """Return a colour's line style, which helps colour-blind readers and in monochrome print."""
    return "--" if colour == WRONG else ":" if colour == MISLABELLED else "-"


def add_key(figure: Figure, meanings: Mapping[str, str]) -> None:
    """Add a legend below the figure, from a dict of each colour's meaning."""
    lines = [Line2D([], [], color=colour, linestyle=line_style(colour)) for colour in meanings]
    figure.legend(
        lines, meanings.values(), loc="outside lower center", ncols=4, frameon=False, fontsize=9
    )
