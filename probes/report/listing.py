"""Draws a tree of source code over the code's own lines and indentation.

Arcs over one line of words cannot be read at the length of a function, so `arcs.py` passes code on
to this file. An edge within a line is an arc. An edge between two lines runs down through the
indentation, as in an outline.
"""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from hyperbolic.probes.data.sentences import Sentence
from hyperbolic.probes.errors import InputError
from hyperbolic.probes.report import words
from hyperbolic.probes.report.words import MISLABELLED, MISSED, RIGHT, WRONG, Edges
from hyperbolic.probes.store import Array

MOST_TOKENS_SHOWN = 400
_MAX_ROWS, _MAX_ROWS_IN_ALL = 100, 400  # for one tree, and for all the trees of one picture
_COLUMNS, _MAX_INDENT, _TAB, _MARGIN, _MAX_TITLE = 100, 60, 4, 7, 64  # in characters
_COLUMN_INCHES, _ROW_INCHES = 0.085, 0.42
_HALF_TEXT = 0.17  # This is half the height of the text, in rows.
_LINE_BREAK = re.compile(r"\r\n?|\n")
# Each colour has its own lane, in rows, so that one edge does not hide another of a different kind.
_LANES = {RIGHT: 0.0, MISSED: 0.07, WRONG: -0.07, MISLABELLED: 0.13}


class _Place(NamedTuple):
    """A token's label, its position in the picture, and its line in the tree's text, from 1."""

    label: str
    row: int
    column: int
    width: int
    line: int

    @property
    def x(self) -> float:
        return self.column + self.width / 2


def compared(sentence: Sentence, edges: Mapping[str, Edges], key: Mapping[str, str]) -> Figure:
    """Draw the code with the `edges` of each colour, and a legend with the meanings in `key`."""
    places = _layout(sentence)
    figure = Figure((_inches([places]), _height(places) + 0.9), layout="constrained")
    _draw(figure.subplots(), sentence, places, edges)
    words.add_key(figure, key)
    return figure


def parses(sentences: Sequence[Sentence]) -> Figure:
    """Draw each tree in a separate panel, with a dot at the dependent's end of each edge."""
    layouts = list(map(_layout, sentences))
    if (rows := sum(places[-1].row + 1 for places in layouts)) > _MAX_ROWS_IN_ALL:
        raise InputError(f"a picture holds {_MAX_ROWS_IN_ALL} lines of code at most, got {rows}")
    heights = list(map(_height, layouts))
    figure = Figure((_inches(layouts), sum(heights) + 0.4 * len(heights)), layout="constrained")
    panels = figure.subplots(len(heights), squeeze=False, sharex=True, height_ratios=heights)[:, 0]
    for axes, sentence, places in zip(panels, sentences, layouts, strict=True):
        _draw(axes, sentence, places, {RIGHT: dependencies(sentence)}, is_directed=True)
    panels[0].set_xlim(-_MARGIN, _inches(layouts) / _COLUMN_INCHES - _MARGIN)
    return figure


def dependencies(tree: Sentence) -> Edges:
    """Return the (dependent, head) pairs of all words but the root and punctuation."""
    numbered = enumerate(tree.words)
    return {(at, w.parent) for at, w in numbered if w.parent >= 0 and not w.is_punctuation}


def _layout(sentence: Sentence) -> list[_Place]:
    """Place the first tokens. Long lines wrap, and lines without a token are left out."""
    passage = sentence.written
    places: list[_Place] = []
    row, column, indent, line, previous_end = -1, 0, 0, 1, 0
    for form, (start, end) in zip(sentence.forms[:MOST_TOKENS_SHOWN], passage.spans, strict=False):
        label = words.shortened(form)
        *earlier, gap = _LINE_BREAK.split(passage.text[previous_end:start])
        line += len(earlier)
        if earlier or not places:
            spaces = gap[: len(gap) - len(gap.lstrip())].expandtabs(_TAB)
            row, column = row + 1, (indent := min(len(spaces), _MAX_INDENT))
        elif column + len(gap[:1]) + words.columns(label) > _COLUMNS:
            row, column = row + 1, indent + _TAB
        else:
            column += len(gap[:1])
        if row == _MAX_ROWS:
            break
        places.append(_Place(label, row, column, words.columns(label), line))
        line += len(_LINE_BREAK.findall(passage.text[start:end]))
        column, previous_end = column + places[-1].width, end
    return places


def _inches(layouts: Sequence[Sequence[_Place]]) -> float:
    """Return the width of a picture that holds these layouts and a legend."""
    columns = max(place.column + place.width for places in layouts for place in places)
    return max((columns + _MARGIN + 2) * _COLUMN_INCHES, 7)


def _height(places: Sequence[_Place]) -> float:
    return (places[-1].row + 1.2) * _ROW_INCHES


def _draw(
    axes: Axes,
    sentence: Sentence,
    places: Sequence[_Place],
    edges: Mapping[str, Edges],
    is_directed: bool = False,
) -> None:
    """Draw the tokens, with the root in bold, the lines' numbers, and the edges between tokens."""
    font = {"va": "center_baseline", "family": "monospace"}
    firsts = {place.row: place for place in reversed(places)}
    for place, word in zip(places, sentence.words, strict=False):
        weight = "bold" if word.parent < 0 else "normal"
        axes.text(place.x, place.row, place.label, font, ha="center", size=10, weight=weight)
    for place in {place.line: place for place in reversed(places)}.values():
        axes.text(-4, place.row, str(place.line), font, ha="right", size=7, color="#777777")
    indents = [firsts[row].column for row in range(len(firsts))]
    for colour, pairs in edges.items():
        shown = sorted(pair for pair in pairs if max(pair) < len(places))
        paths = [_path(places[i], places[j], indents, _LANES[colour]) for i, j in shown]
        style = words.line_style(colour)
        axes.add_collection(LineCollection(paths, colors=colour, linewidths=1.2, linestyles=style))
        if is_directed:
            axes.plot(*np.reshape([p[0] for p in paths], (-1, 2)).T, ".", color=colour)
    is_cut = len(places) < len(sentence)
    extent = f"the first {len(places)} of {len(sentence):,}" if is_cut else f"{len(places)}"
    name = sentence.id if len(sentence.id) <= _MAX_TITLE else f"…{sentence.id[-_MAX_TITLE:]}"
    axes.set_title(f"{name} ({extent} tokens)", loc="left", fontsize=9)
    right = _inches([places]) / _COLUMN_INCHES - _MARGIN
    axes.set(xlim=(-_MARGIN, right), ylim=(len(indents) - 0.5, -0.7))
    axes.set_axis_off()


def _path(source: _Place, target: _Place, indents: Sequence[int], lane: float) -> Array:
    """Return the points (n, 2) of an edge. `indents` has the first column of each row."""
    if source.row > target.row:
        return _path(target, source, indents, lane)[::-1]
    if source.row == target.row:
        angles, length = np.linspace(0, np.pi, 17), target.x - source.x
        height = min(0.07 * abs(length) ** 0.5, 0.36)
        x = source.x + length * (1 - np.cos(angles)) / 2
        return np.stack([x, source.row - _HALF_TEXT - height * np.sin(angles)], 1)
    start, end = source.x + 5 * lane, target.x + 5 * lane
    below, above = source.row + 0.3 + lane / 2, target.row - 0.56 + lane / 2
    # The edge runs straight down if no line is in the way, and otherwise to the left of the lines.
    free = min(indents[source.row + 1 : target.row], default=np.inf)
    trunk = start if source.x < free - 0.5 else free - 1.5 + 8 * lane
    xs = start, start, trunk, trunk, end, end
    ys = source.row + _HALF_TEXT, below, below, above, above, target.row - _HALF_TEXT
    return np.stack([xs, ys], 1)
