"""UUAS, root accuracy and the two Spearman scores, as Hewitt and Manning define them."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate

import numpy as np
import torch
from scipy.sparse import coo_array
from scipy.sparse.csgraph import minimum_spanning_tree
from torch import Tensor

import hyperbolic
from hyperbolic.probes.errors import InputError
from hyperbolic.probes.storage import Array
from hyperbolic.probes.structural import StructuralProbe
from hyperbolic.probes.treebank import Sentence

SPEARMAN_LENGTHS = range(5, 51)
METRIC_NAMES = {"distance": ("uuas", "dspr"), "depth": ("root", "nspr")}
MOST_WORDS = 10_000  # A sentence is scored on a matrix of all its pairs.
_GROUP_PAIRS = 1 << 22
_ALL = slice(None)

# For the numbers of some sentences of one length n: (sentences, n, n) or (sentences, n).
Predictor = Callable[[list[int]], Array]
# None stands for a metric with nothing to measure, such as DSpr with no sentence of 5 to 50 words.
Metrics = dict[str, float | None]


@dataclass(frozen=True)
class Scores:
    """One entry per sentence. `found` of `wanted` counts edges, or roots.

    `edges` has one per word: 1 if the edge to its parent was found, 0 if not, NaN if none counts.
    """

    task: str
    lengths: Array
    found: Array
    wanted: Array
    spearman: Array
    edges: Array

    def metrics(self, sentences: Array | slice = _ALL) -> Metrics:
        """Over the sentences of an index, which may repeat them, or of a mask."""
        lengths, wanted = self.lengths[sentences], self.wanted[sentences].sum()
        counted = slice(SPEARMAN_LENGTHS.start, SPEARMAN_LENGTHS.stop)
        sums = np.bincount(lengths, self.spearman[sentences])[counted]
        counts = np.bincount(lengths)[counted]
        accuracy = float(self.found[sentences].sum() / wanted) if wanted else None
        spearman = float(np.mean(sums[counts > 0] / counts[counts > 0])) if counts.any() else None
        return dict(zip(METRIC_NAMES[self.task], (accuracy, spearman), strict=True))


def check_length(words: int, sentence: str) -> None:
    if words > MOST_WORDS:
        raise InputError(f"{sentence} has {words:,} words, and the limit is {MOST_WORDS:,}")


def score(sentences: Sequence[Sentence], task: str, predict: Predictor) -> Scores:
    lengths = np.array([len(sentence) for sentence in sentences])
    found, wanted, spearman = np.zeros((3, len(sentences)))
    starts, edges = lengths.cumsum() - lengths, np.full(lengths.sum(), np.nan, np.float32)
    for group in _equal_lengths(sentences):
        parents = np.array([sentences[i].parents for i in group])
        counts = ~np.array([[word.is_punctuation for word in sentences[i].words] for i in group])
        predicted = predict(group).astype(np.float64)
        if not np.isfinite(predicted).all():
            first = np.isfinite(predicted).reshape(len(group), -1).all(1).argmin()
            raise InputError(f"sentence {sentences[group[first]].id}: a prediction is not finite")
        if task == "distance":
            own = _edges_found(predicted, parents, counts)
            edges[starts[group, None] + np.arange(parents.shape[1])] = own
            found[group], wanted[group] = (own == 1).sum(-1), np.isfinite(own).sum(-1)
        else:
            roots = shallowest_words(predicted, counts)
            found[group], wanted[group] = roots == parents.argmin(-1), 1
        if parents.shape[1] in SPEARMAN_LENGTHS:
            correlations = _spearman(predicted, gold_values(parents, task))
            spearman[group] = correlations.reshape(len(group), -1).mean(-1)
    return Scores(task, lengths, found, wanted, spearman, edges)


def score_probe(probe: StructuralProbe, vectors: Tensor, sentences: Sequence[Sentence]) -> Scores:
    """`vectors` are those of all the sentences' words, packed."""
    probe.check_width(vectors.shape[-1])
    starts = torch.tensor([0, *accumulate(map(len, sentences))])

    def predict(group: list[int]) -> Array:
        words = starts[group][:, None] + torch.arange(len(sentences[group[0]]))
        return probe.answer(vectors[words]).numpy()

    return score(sentences, probe.task, predict)


def score_chain(sentences: Sequence[Sentence], task: str) -> Scores:
    """The baseline in which each word hangs from the word before it."""

    def predict(group: list[int]) -> Array:
        position = np.arange(len(sentences[group[0]]))
        one = abs(position - position[:, None]) if task == "distance" else position
        return np.broadcast_to(one, (len(group), *one.shape))

    return score(sentences, task, predict)


def spanning_edges(distances: Array, counts: Array) -> tuple[Array, Array, Array]:
    """Minimum spanning trees of (sentences, n, n) over the words that count: sentence, i, j."""
    size = counts.shape[1]
    sentence, i, j = np.triu(counts[:, :, None] & counts[:, None, :], 1).nonzero()
    # One graph holds all the sentences. SciPy reads a weight of 0 as no edge.
    weights = np.maximum(distances[sentence, i, j].astype(np.float64), np.finfo(np.float64).tiny)
    ends = (sentence * size + i).astype(np.int32), (sentence * size + j).astype(np.int32)
    forest = minimum_spanning_tree(coo_array((weights, ends), shape=(counts.size,) * 2)).tocoo()
    return forest.row // size, forest.row % size, forest.col % size


def shallowest_words(depths: Array, counts: Array) -> Array:
    """Per sentence, among the words that count, or among all if none does."""
    eligible = counts | ~counts.any(-1, keepdims=True)
    roots: Array = np.where(eligible, depths, np.inf).argmin(-1)
    return roots


def _equal_lengths(sentences: Sequence[Sentence]) -> Iterator[list[int]]:
    groups = defaultdict(list)
    for number, sentence in enumerate(sentences):
        groups[len(sentence)].append(number)
    for length, numbers in groups.items():
        step = max(_GROUP_PAIRS // (length * max(length, 256)), 1)
        yield from (numbers[start : start + step] for start in range(0, len(numbers), step))


def _edges_found(distances: Array, parents: Array, counts: Array) -> Array:
    sentence, i, j = spanning_edges(distances, counts)
    found = np.zeros(parents.shape)
    for word, other in (i, j), (j, i):
        is_gold = parents[sentence, word] == other
        found[sentence[is_gold], word[is_gold]] = 1
    has_edge = counts & (parents >= 0) & np.take_along_axis(counts, parents, -1)
    return np.where(has_edge, found, np.nan)


def gold_values(parents: Array, task: str) -> Array:
    """From (sentences, n): the path lengths (sentences, n, n), or the depths (sentences, n)."""
    trees = hyperbolic.Trees(torch.from_numpy(parents).flatten(), [parents.shape[1]] * len(parents))
    if task == "depth":
        return trees.depths.numpy().reshape(parents.shape)
    return np.stack([trees.path_lengths(i).numpy() for i in range(len(trees))])


def _spearman(a: Array, b: Array) -> Array:
    """Along the last axis, with average ranks for ties. A constant prediction scores 0."""
    a, b = _centred_ranks(a), _centred_ranks(b)
    scale = np.sqrt((a * a).sum(-1) * (b * b).sum(-1))
    correlation: Array = (a * b).sum(-1) / np.where(scale == 0, 1, scale)
    return correlation


def _centred_ranks(array: Array) -> Array:
    """Importing SciPy's `rankdata` would take longer than scoring a test set does."""
    values = torch.from_numpy(np.ascontiguousarray(array, np.float64))
    ordered = values.sort().values
    below, up_to = (torch.searchsorted(ordered, values, right=right) for right in (False, True))
    ranks: Array = (below + up_to - values.shape[-1]).numpy() / 2
    return ranks
