"""A task's scores for each sentence, and its metrics as Hewitt and Manning pool them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from hyperbolic.probes.data.gold import Gold
from hyperbolic.probes.data.sentences import Sentence
from hyperbolic.probes.errors import InputError
from hyperbolic.probes.store import Array
from hyperbolic.probes.structural.probes.base import Probe
from hyperbolic.probes.structural.tasks import Task, find_task
from hyperbolic.probes.structural.user_classes import Named, name_of

SPEARMAN_LENGTHS = range(5, 51)
MOST_WORDS = 10_000  # A sentence is scored on a matrix of all its pairs.
_GROUP_PAIRS = 1 << 22
_ALL = slice(None)

# From the places (sentences, n) of some sentences' words among all words, to their predictions.
Predictor = Callable[[Array], Array]
# None stands for a metric with nothing to measure, such as DSpr with no sentence of 5 to 50 words.
Metrics = dict[str, float | None]


@dataclass(frozen=True)
class Scores:
    """One entry per sentence, but `edges` has one per word: see `Verdict`."""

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
        found = np.atleast_1d(self.found[sentences].sum(0))
        accuracies = [float(own / wanted) if wanted else None for own in found]
        spearman = float(np.mean(sums[counts > 0] / counts[counts > 0])) if counts.any() else None
        return dict(zip(find_task(self.task).metrics, (*accuracies, spearman), strict=False))


def check_length(words: int, sentence: str) -> None:
    if words > MOST_WORDS:
        raise InputError(f"{sentence} has {words:,} words, and the limit is {MOST_WORDS:,}")


def score(gold: Gold, task_name: str, task: Task, predict: Predictor) -> Scores:
    lengths = np.array(gold.trees.lengths, np.int64)
    truth = task.truth(gold)
    found, wanted, spearman = np.zeros((3, len(lengths)))
    edges = np.full(len(gold.parents), np.nan, np.float32)
    for group in _equal_lengths(lengths):
        trees, places = gold.trees.select(group.tolist())
        words = places.numpy().reshape(len(group), -1)
        predicted, counts = predict(words), gold.counts[words]
        # NaN and infinity show in the extremes, which need no second array over pairs.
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
        if words.shape[1] in SPEARMAN_LENGTHS and len(task.metrics) > found[0].size:
            targets = np.stack([task.targets(tree).numpy() for tree in trees.split(1)])
            spearman[group] = _spearman(predicted, targets).reshape(len(group), -1).mean(-1)
        del predicted  # before the next is made
    return Scores(task_name, lengths, found, wanted, spearman, edges)


def score_probe(probe: Probe, vectors: Tensor, sentences: Sequence[Sentence] | Gold) -> Scores:
    """`vectors` are those of all the sentences' words, packed."""
    gold = sentences if isinstance(sentences, Gold) else Gold(sentences)
    return score(gold, probe.task, probe.get_task(), predictor(probe, vectors))


def predictor(probe: Probe, vectors: Tensor) -> Predictor:
    probe.check_width(vectors.shape[-1])
    return lambda words: probe.answer(vectors[torch.tensor(words)]).numpy()


def score_chain(sentences: Sequence[Sentence] | Gold, task: Named | Probe) -> Scores:
    """Score the baseline in which each word hangs from the word before it.

    `task` may also be a probe, whose own task is then taken.
    """
    name = task.task if isinstance(task, Probe) else name_of(task)
    resolved_task = task.get_task() if isinstance(task, Probe) else find_task(name)

    def predict(words: Array) -> Array:
        one = resolved_task.chain_prediction(words.shape[1])
        return np.broadcast_to(one, (len(words), *one.shape))

    gold = sentences if isinstance(sentences, Gold) else Gold(sentences)
    return score(gold, name, resolved_task, predict)


def _equal_lengths(lengths: Array) -> Iterator[Array]:
    for length in np.unique(lengths).tolist():
        numbers = np.flatnonzero(lengths == length)
        step = max(_GROUP_PAIRS // (length * max(length, 256)), 1)
        yield from (numbers[start : start + step] for start in range(0, len(numbers), step))


def _spearman(a: Array, b: Array) -> Array:
    """Along the last axis, with average ranks for ties. A constant prediction scores 0."""
    a, b = _centred_ranks(a), _centred_ranks(b)
    scale = np.sqrt((a * a).sum(-1) * (b * b).sum(-1))
    correlation: Array = (a * b).sum(-1) / np.where(scale == 0, 1, scale)
    return correlation


def _centred_ranks(array: Array) -> Array:
    """Importing SciPy's `rankdata` would take longer than scoring a test set does."""
    values = torch.from_numpy(np.array(array, np.float64, order="C"))
    ordered = values.sort().values
    below, up_to = (torch.searchsorted(ordered, values, right=right) for right in (False, True))
    ranks: Array = (below + up_to - values.shape[-1]).numpy() / 2
    return ranks
