"""Draws trees as arcs over a line of words. Source code is passed on to `listing.py`."""

from collections.abc import Iterable, Sequence

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Arc

from hyperbolic.probes.data.sentences import Sentence, Word
from hyperbolic.probes.report import listing, words
from hyperbolic.probes.report.words import GOLD, MISLABELLED, MISSED, RIGHT, WRONG
from hyperbolic.probes.store import Array

_RELATION_WIDTH = 0.62


def unlabelled(sentence: Sentence, distances: Array) -> Figure:
    """Draw the gold tree above the words, and the spanning tree of `distances` (n, n) below."""
    (gold, predicted), x = words.edges(sentence, distances), words.positions(sentence)
    right = f"predicted, right ({len(predicted & gold)} of {len(gold)})"
    if sentence.is_code:
        edges = {MISSED: gold - predicted, RIGHT: predicted & gold, WRONG: predicted - gold}
        key = {RIGHT: right, WRONG: "predicted, wrong", MISSED: "missed"}
        return listing.compared(sentence, edges, key)
    figure, axes = _two_sided(sentence, x, 3.4)
    _draw_arcs(axes, x, gold, 0.12, GOLD)
    _draw_arcs(axes, x, predicted & gold, -0.12, RIGHT)
    _draw_arcs(axes, x, predicted - gold, -0.12, WRONG)
    words.add_key(figure, {GOLD: "treebank", RIGHT: right, WRONG: "predicted, wrong"})
    return figure


def labelled(sentence: Sentence, predicted: Sentence, source: str = "treebank") -> Figure:
    """Draw a directed gold tree above the words and a predicted one below, with their relations.

    `source` names the upper tree in the legend.
    """
    colours = list(map(_colour, sentence.words, predicted.words))
    right = f"predicted, right ({colours.count(RIGHT)} of {len(sentence)})"
    wrong = {MISLABELLED: "wrong relation", WRONG: "wrong head"}
    if sentence.is_code:
        found = listing.dependencies(predicted)
        edges = {MISSED: listing.dependencies(sentence) - found}
        edges |= {c: {edge for edge in found if colours[edge[0]] == c} for c in (RIGHT, *wrong)}
        return listing.compared(sentence, edges, {RIGHT: right} | wrong | {MISSED: "missed"})
    x = words.positions(sentence, _RELATION_WIDTH)
    figure, axes = _two_sided(sentence, x, 4)
    _draw_tree(axes, x, sentence, 1, [GOLD] * len(sentence))
    _draw_tree(axes, x, predicted, -1, colours)
    words.add_key(figure, {GOLD: source, RIGHT: right} | wrong)
    return figure


def parses(sentences: Sequence[Sentence]) -> Figure:
    """Draw each sentence's tree, with its relations, in a separate panel."""
    places = [words.positions(sentence, _RELATION_WIDTH) for sentence in sentences]
    width = max(x[-1] for x in places) + 0.8
    figure = Figure((max(width, 2), 2.1 * len(sentences)), layout="constrained")
    panels = figure.subplots(len(sentences), squeeze=False)[:, 0]
    for axes, sentence, x in zip(panels, sentences, places, strict=True):
        _draw_words(axes, sentence, x)
        _draw_tree(axes, x, sentence, 1, [RIGHT] * len(sentence))
        axes.set(xlim=(-0.4, width - 0.4), ylim=(-0.15, 1.25))
    return figure


def _colour(gold: Word, predicted: Word) -> str:
    """Return the colour that shows whether a word's predicted head and relation are right."""
    if gold.parent != predicted.parent:
        return WRONG
    return RIGHT if gold.relation.partition(":")[0] == predicted.relation else MISLABELLED


def _two_sided(sentence: Sentence, x: Array, height: float) -> tuple[Figure, Axes]:
    """Make a figure with the words along its middle, and room for arcs above and below."""
    figure = Figure((max(x[-1] + 0.8, 7), height), layout="constrained")
    axes = figure.subplots()
    _draw_words(axes, sentence, x)
    axes.set(xlim=(-0.4, max(x[-1] + 0.4, 6.6)), ylim=(-1.25, 1.25))
    return figure, axes


def _draw_words(axes: Axes, sentence: Sentence, x: Array) -> None:
    for position, label in zip(x, words.labels(sentence), strict=True):
        axes.text(position, 0, label, ha="center", va="center", fontsize=9)
    axes.set_axis_off()


def _draw_tree(axes: Axes, x: Array, tree: Sentence, side: int, colours: Sequence[str]) -> None:
    """Draw a tree above the words if `side` is 1, or below them if it is -1.

    Each arc points at its dependent, and a vertical line points at the root.
    """
    base = 0.27 * side
    for at, (word, colour) in enumerate(zip(tree.words[: len(x)], colours, strict=False)):
        if word.parent < 0:
            axes.vlines(x[at], base, 1.2 * side, colour, words.line_style(colour), linewidth=1.5)
        else:
            _draw_arcs(axes, x, [(at, word.parent)], base, colour)
        axes.plot(x[at], base, "v" if side > 0 else "^", color=colour, markersize=4)
        relation = words.shortened(word.relation.partition(":")[0])
        axes.text(x[at], base / 2, relation, ha="center", va="center", fontsize=7, color=colour)


def _draw_arcs(
    axes: Axes, x: Array, edges: Iterable[tuple[int, int]], base: float, colour: str
) -> None:
    """Draw an arc for each edge, with its ends at height `base`. A negative base flips the arcs."""
    for i, j in sorted(edge for edge in edges if max(edge) < len(x)):
        middle, height = ((x[i] + x[j]) / 2, base), 1.8 * (abs(j - i) / len(x)) ** 0.6
        arc = Arc(middle, abs(x[j] - x[i]), height, angle=180 * (base < 0), theta2=180)
        arc.set(color=colour, linewidth=1.5, linestyle=words.line_style(colour))
        axes.add_patch(arc)
