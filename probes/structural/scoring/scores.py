"""Scores a probe on each sentence, and pools the scores into metrics as Hewitt and Manning do."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from hyperbolic import Trees
from hyperbolic.probes.data.gold import Gold
from hyperbolic.probes.data.sentences import Sentence
from hyperbolic.probes.errors import InputError
from hyperbolic.probes.store import Array
from hyperbolic.probes.structural.probes.base import Probe
from hyperbolic.probes.structural.tasks import Task, find_task
from hyperbolic.probes.structural.user_classes import Named, name_of

SPEARMAN_LENGTHS = range(5, 51)  # The papers' correlation covers only these sentence lengths.
# In a longer sentence, the correlation of a matrix is the mean over a sample of this many rows.
SAMPLED_ROWS = 32
# These are the lowest sentence lengths of the bins in which scores are reported.
LENGTH_BINS = 1, 6, 11, 21, 31, 41, 61, 101, 201, 401, 1001, 2001, 4001
MOST_WORDS = 10_000  # A sentence's length is limited, since scoring stores all its pairs.
_MAX_PAIRS_PER_GROUP = 1 << 22
_ALL = slice(None)

# A predictor takes the indices (sentences, n) of some sentences' words among all the treebank's
# words, and returns the predictions for those sentences.
Predictor = Callable[[Array], Array]
# None stands for a metric with nothing to measure, such as DSpr with no sentence of 5 to 50 words.
Metrics = dict[str, float | None]


@dataclass(frozen=True)
class Scores:
    """The scores of each sentence of a treebank, which `metrics` pools.

    Attributes:
        task: The name of the task.
        lengths: The number of words in each sentence, of shape (sentences,).
        found: The number of correct answers, of shape (sentences,), or (sentences, k) for a task
            with k accuracies.
        wanted: The number of possible correct answers, of shape (sentences,).
        spearman: Spearman's correlation of predictions and targets, of shape (sentences,). It is 0
            for a sentence that none of the task's correlations covers.
        edges: An array of shape (words,). It is 1 if the edge from a word to its parent was
            predicted, 0 if it was not, and NaN if the word has no edge that is scored.
    """

    task: str
    lengths: Array
    found: Array
    wanted: Array
    spearman: Array
    edges: Array

    def metrics(self, sentences: Array | slice = _ALL) -> Metrics:
        """Pool the scores of some sentences into the task's metrics.

        Args:
            sentences: A mask, a slice, or indices that may repeat. By default all sentences count.

        Returns:
            Each metric by its key, such as `uuas`. A metric that has nothing to measure is None.
        """
        lengths, wanted = self.lengths[sentences], self.wanted[sentences].sum()
        counted = slice(SPEARMAN_LENGTHS.start, SPEARMAN_LENGTHS.stop)
        sums = np.bincount(lengths, self.spearman[sentences])[counted]
        counts = np.bincount(lengths)[counted]
        found = np.atleast_1d(self.found[sentences].sum(0))
        accuracies = [float(correct / wanted) if wanted else None for correct in found]
        spearman = float(np.mean(sums[counts > 0] / counts[counts > 0])) if counts.any() else None
        weights = np.where(lengths > 1, lengths, 0)  # A single word has nothing to be ranked with.
        words = weights.sum()
        pooled = float((weights * self.spearman[sentences]).sum() / words) if words else None
        values = *accuracies, spearman, pooled
        return dict(zip(find_task(self.task).metrics, values, strict=False))

    def by_length(self) -> dict[str, Metrics]:
        """Pool the scores separately for each range of sentence lengths.

        Returns:
            For each range that has sentences, such as "101–200", their number as `sentences`, and
            the task's metrics.
        """
        masks = ((name, mask) for name, mask in bins(self.lengths, LENGTH_BINS) if mask.any())
        return {name: {"sentences": int(mask.sum()), **self.metrics(mask)} for name, mask in masks}


def bins(values: Array, lowest: Sequence[int]) -> Iterator[tuple[str, Array]]:
    """Yield the name and the mask of each bin, given the bins' lowest values."""
    for low, end in pairwise(lowest):
        yield str(low) if end == low + 1 else f"{low}–{end - 1}", (low <= values) & (values < end)
    yield f"{lowest[-1]}+", values >= lowest[-1]


def check_length(words: int, sentence: str) -> None:
    """Raise `InputError` if a sentence is too long to score. The message calls it `sentence`."""
    if words > MOST_WORDS:
        raise InputError(f"{sentence} has {words:,} words, and the limit is {MOST_WORDS:,}")


def score(gold: Gold, task_name: str, task: Task, predict: Predictor) -> Scores:
    """Score the predictions of `predict` against a treebank, in batches of equal length."""
    lengths = np.array(gold.trees.lengths, np.int64)
    truth = task.truth(gold)
    found, wanted, spearman = np.zeros((3, len(lengths)))
    edges = np.full(len(gold.parents), np.nan, np.float32)
    for group in _equal_length_groups(lengths):
        trees, word_indices = gold.trees.select(group.tolist())
        words = word_indices.numpy().reshape(len(group), -1)
        predicted, counts = predict(words), gold.counts[words]
        # Any NaN or infinity shows in the minimum or the maximum, so no mask of all pairs is made.
        axes = tuple(range(1, predicted.ndim))
        if not (is_finite := np.isfinite([predicted.min(axes), predicted.max(axes)]).all(0)).all():
            first = gold.ids[group[is_finite.argmin()]]
            raise InputError(f"sentence {first}: a prediction is not finite")
        verdict = task.judge(task.decode(predicted, counts), truth[words], counts)
        if verdict.found.ndim > found.ndim:
            found = np.zeros((len(lengths), verdict.found.shape[1]))
        found[group], wanted[group] = verdict.found, verdict.wanted
        if verdict.edges is not None:
            edges[words] = verdict.edges
        correlations = len(task.metrics) - found[0].size
        if correlations > 1 or (correlations == 1 and words.shape[1] in SPEARMAN_LENGTHS):
            spearman[group] = _correlations(task, predicted, trees)
        del predicted  # This frees the memory before the next batch's is allocated.
    return Scores(task_name, lengths, found, wanted, spearman, edges)


def score_probe(probe: Probe, vectors: Tensor, sentences: Sequence[Sentence] | Gold) -> Scores:
    """Score a probe on sentences whose word vectors are in memory.

    Args:
        probe: The probe, on any device.
        vectors: The word vectors of all sentences in a row, of shape (words, width).
        sentences: The sentences, with their gold trees.

    Returns:
        The scores of each sentence on the probe's task.

    Raises:
        InputError: If the vectors have the wrong width, or a prediction is not finite.

    Example:
        >>> import torch
        >>> from hyperbolic import probes
        >>> words = [probes.Word("a", "a", "X", "_", {}, parent, "dep") for parent in (1, -1)]
        >>> sentence = probes.Sentence("1", tuple(words))
        >>> probe = probes.StructuralProbe(width=8, rank=2)
        >>> probes.score_probe(probe, torch.eye(2, 8), [sentence]).metrics()
        {'uuas': 1.0, 'dspr': None, 'dspr_all': 1.0}
    """
    gold = sentences if isinstance(sentences, Gold) else Gold(sentences)
    return score(gold, probe.task, probe.get_task(), predictor(probe, vectors))


def predictor(probe: Probe, vectors: Tensor) -> Predictor:
    """Return a `Predictor` that applies the probe to rows of `vectors` (words, width)."""
    probe.check_width(vectors.shape[-1])
    return lambda words: probe.answer(vectors[torch.tensor(words)]).numpy()


def score_chain(sentences: Sequence[Sentence] | Gold, task: Named | Probe) -> Scores:
    """Score the baseline that attaches each word to the word before it.

    Args:
        sentences: The sentences, with their gold trees.
        task: A task's name or class, or a probe whose task is to be used.

    Returns:
        The baseline's scores for each sentence.

    Example:
        >>> from hyperbolic import probes
        >>> words = [probes.Word("a", "a", "X", "_", {}, parent, "dep") for parent in (-1, 0, 0)]
        >>> sentence = probes.Sentence("1", tuple(words))
        >>> probes.score_chain([sentence], "distance").metrics()["uuas"]
        0.5
    """
    name = task.task if isinstance(task, Probe) else name_of(task)
    resolved_task = task.get_task() if isinstance(task, Probe) else find_task(name)

    def predict(words: Array) -> Array:
        prediction = resolved_task.chain_prediction(words.shape[1])
        return np.broadcast_to(prediction, (len(words), *prediction.shape))

    gold = sentences if isinstance(sentences, Gold) else Gold(sentences)
    return score(gold, name, resolved_task, predict)


def _equal_length_groups(lengths: Array) -> Iterator[Array]:
    """Yield the indices of sentences that have the same length, in groups of bounded memory."""
    for length in np.unique(lengths).tolist():
        indices = np.flatnonzero(lengths == length)
        step = max(_MAX_PAIRS_PER_GROUP // (length * max(length, 256)), 1)
        yield from (indices[start : start + step] for start in range(0, len(indices), step))


def _correlations(task: Task, predicted: Array, trees: Trees) -> Array:
    """Return Spearman's correlation with the targets, for each of some trees of equal length.

    A matrix gets the mean over its rows. The sample of a long sentence's rows depends only on its
    length, so every probe and the chain are scored on the same rows.
    """
    length = trees.lengths[0]
    if predicted.ndim == 3 and length >= SPEARMAN_LENGTHS.stop:
        rows = np.random.default_rng(length).permutation(length)[:SAMPLED_ROWS]
        targets = [task.target_rows(tree, torch.from_numpy(rows)) for tree in trees.split(1)]
        predicted = predicted[:, rows]
    else:
        targets = [task.targets(tree) for tree in trees.split(1)]
    means: Array = _spearman(predicted, np.stack(targets)).reshape(len(trees), -1).mean(-1)
    return means


def _spearman(a: Array, b: Array) -> Array:
    """Return Spearman's correlation along the last axis. A constant input has the correlation 0."""
    a, b = _centred_ranks(a), _centred_ranks(b)
    scale = np.sqrt((a * a).sum(-1) * (b * b).sum(-1))
    correlation: Array = (a * b).sum(-1) / np.where(scale == 0, 1, scale)
    return correlation


def _centred_ranks(array: Array) -> Array:
    """Return the ranks along the last axis, less their mean. Ties get their average rank.

    SciPy's `rankdata` is not used, because importing it takes longer than scoring a test set.
    """
    order = array.argsort(-1)
    ordered = torch.from_numpy(np.array(np.take_along_axis(array, order, -1), float, order="C"))
    below, up_to = (torch.searchsorted(ordered, ordered, right=right) for right in (False, True))
    ranks = np.empty(array.shape)
    np.put_along_axis(ranks, order, (below + up_to - array.shape[-1]).numpy() / 2, -1)
    return ranks
