"""Defines `Task`, the base class that says what a probe predicts and how that is scored."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, ClassVar, NamedTuple

import torch
from torch import Tensor

from hyperbolic import Trees
from hyperbolic.probes.data.gold import Gold
from hyperbolic.probes.data.sentences import Sentence
from hyperbolic.probes.errors import InputError, option
from hyperbolic.probes.store import Array
from hyperbolic.probes.structural.recipe import TaskRecipe
from hyperbolic.probes.structural.spaces import Space
from hyperbolic.probes.structural.tasks.losses import CUSTOM, L1, LIKELIHOOD

if TYPE_CHECKING:  # Training must not need matplotlib.
    from hyperbolic.probes.report.page import Picture


class Verdict(NamedTuple):
    """The numbers of correct and possible answers in some sentences, as `Task.judge` returns them.

    An accuracy is the sum of `found` divided by the sum of `wanted`.

    Attributes:
        found: The number of correct answers in each sentence, of shape (sentences,). For a task
            with k accuracies, the shape is (sentences, k).
        wanted: The number of correct answers that each sentence allows, of shape (sentences,).
        edges: An optional array of shape (sentences, n). It is 1 if the edge from a word to its
            parent was predicted, 0 if it was not, and NaN if the word has no edge that is scored.
    """

    found: Array
    wanted: Array
    edges: Array | None = None


class Task(ABC):
    """The base class of all tasks, which define a probe's targets, loss, decoder and metrics.

    A subclass is built with no arguments, and defines `metrics`, `targets`, `predict`, `decode` and
    `judge`. Scoring calls the last three in turn on a batch of sentences that all have n words, so
    their arrays need no padding.

    Attributes:
        metrics: The title of each metric, by its key. The accuracies of `judge` come first, and a
            sweep chooses its best setting by the first of them. Up to two more entries may follow.
            They are Spearman's correlation between predictions and targets, first on sentences of
            5 to 50 words, and then on sentences of every length.
        has_likelihood: Whether the task learns the treebank's relations, and has a sentence's
            negative log-likelihood as its loss.
        relations: The names of the relations that such a task predicts. The root's is first.
        recipe: The task's adjustments to the learning rates and the weight decay.
        is_to_scale: Whether the predictions are on the scale of the targets. `Probe.get_task` sets
            it to False under the softmax loss, which leaves their scale free.
    """

    metrics: ClassVar[Mapping[str, str]]
    has_likelihood: ClassVar[bool] = False
    relations: Sequence[str] = ()
    recipe: ClassVar[TaskRecipe] = TaskRecipe()
    is_to_scale: bool = True

    @abstractmethod
    def targets(self, tree: Trees) -> Tensor:
        """Compute the values that the probe should predict for one sentence.

        Args:
            tree: The tree of one sentence of n words.

        Returns:
            The targets, of shape (n, n) for pairs of words or (n,) for single words.
        """

    @abstractmethod
    def predict(self, space: Space, points: Tensor) -> Tensor:
        """Predict the targets from a probe's points.

        Args:
            space: The space in which the points lie.
            points: The points of sentences of n words, of shape (..., n, rank).

        Returns:
            The predictions, of shape (..., n, n) or (..., n), to match `targets`.
        """

    @abstractmethod
    def decode(self, predicted: Array, counts: Array) -> Array:
        """Turn predictions into discrete answers, such as trees or roots.

        Args:
            predicted: The result of `predict`, of shape (sentences, n, n) or (sentences, n).
            counts: A mask of shape (sentences, n) that is False for punctuation.

        Returns:
            The answers that `judge` takes, with the sentences along the first axis.
        """

    @abstractmethod
    def judge(self, answers: Array, parents: Array, counts: Array) -> Verdict:
        """Count the correct answers in each sentence.

        Args:
            answers: The result of `decode`.
            parents: The entries of `truth` for these sentences. By default that is the index of
                each word's parent, or -1 for the root, in the shape (sentences, n).
            counts: A mask of shape (sentences, n) that is False for punctuation.

        Returns:
            The numbers of correct and possible answers.
        """

    def target_rows(self, tree: Trees, words: Tensor) -> Tensor:
        """Compute some rows of a matrix of `targets`, which is how a long sentence is scored.

        Args:
            tree: The tree of one sentence of n words.
            words: The indices of k of its words.

        Returns:
            Those words' targets, of shape (k, n). By default they are cut from the whole matrix.
        """
        return self.targets(tree)[words]

    def truth(self, gold: Gold) -> Array:
        """Select the gold annotation with which `judge` compares the answers.

        Args:
            gold: The annotation of a treebank, as arrays.

        Returns:
            An array of shape (words, ...). By default it holds the index of each word's parent.
        """
        return gold.parents

    def with_relations(self, relations: Sequence[str]) -> "Task":
        """Give the task its inventory of dependency relations.

        Args:
            relations: The names of the relations, with the root's first.

        Returns:
            A copy of the task with those relations, or the task itself if there are none.
        """
        if not relations:
            return self
        task = copy.copy(self)
        task.relations = relations
        return task

    def tree(self, sentence: Sentence, predicted: Array, counts: Array) -> Sentence:
        """Decode the prediction for one sentence into a dependency tree.

        Args:
            sentence: A sentence of n words.
            predicted: The result of `predict` for that sentence.
            counts: A mask of shape (n,) that is False for punctuation.

        Returns:
            A copy of the sentence with the predicted heads and relations.

        Raises:
            NotImplementedError: If the task predicts no trees, which is the default.
        """
        raise NotImplementedError

    def loss_names(self) -> tuple[str, ...]:
        """List the losses that a probe can be trained with on this task.

        Returns:
            Their names, with the default first. Only the distance task has several. Another task
            has the one that `loss` computes, which is "l1", "likelihood" or "custom".
        """
        if self.has_likelihood:
            return (LIKELIHOOD,)
        return (L1,) if self._inherits(Task, "loss") else (CUSTOM,)

    def _inherits(self, base: type, *methods: str) -> bool:
        """Return whether this task's class has these methods as `base` has them."""
        return all(getattr(type(self), name) is getattr(base, name) for name in methods)

    def loss(self, space: Space, points: Tensor, trees: Trees) -> Tensor:
        """Compute the training loss on a packed batch, unless the probe has the softmax loss.

        Args:
            space: The space in which the points lie.
            points: The points of all sentences in a row, of shape (words, rank).
            trees: The trees of those sentences.

        Returns:
            A scalar. By default it is the mean over the sentences of the mean absolute difference
            between `predict` and `targets`.
        """
        sentences = zip(points.split(trees.lengths), trees.split(1), strict=True)
        errors = [self.predict(space, x) - self.targets(tree) for x, tree in sentences]
        return torch.stack([error.abs().mean() for error in errors]).mean()

    def chain_prediction(self, words: int) -> Array:
        """Predict as the chain baseline does, which attaches each word to the word before it.

        Args:
            words: The number of words in the sentence.

        Returns:
            The `targets` of that chain.
        """
        return self.targets(Trees(list(range(-1, words - 1)))).numpy()

    def pictures(self, sentence: Sentence, predicted: Array) -> Iterator["Picture"]:
        """Draw the prediction for one sentence beside the gold answer.

        Args:
            sentence: A sentence with its gold tree.
            predicted: The result of `predict` for that sentence.

        Yields:
            At least one picture. Each picture's name becomes the suffix of its file's name.
        """
        from hyperbolic.probes.report import page, trees

        draw = trees.profile if predicted.ndim == 1 else trees.heat_maps
        gold = self.targets(Trees(sentence.parents)).numpy()
        figure = draw(sentence, gold, predicted, type(self).__name__.lower())
        yield page.Picture("", f"Sentence {sentence.id}.", figure)

    def layout(self, sentence: Sentence, space: Space, points: Tensor) -> "Picture | None":
        """Draw the points of one sentence in their space.

        Args:
            sentence: A sentence of n words, with its gold tree.
            space: The space in which the points lie.
            points: The sentence's points, of shape (n, rank).

        Returns:
            The picture, or None if the task cannot draw this space, which is the default.
        """
        return None


def check_loss(loss: str | None, task_name: str, task: Task) -> None:
    """Raise `InputError` unless `loss` is None or one of the task's losses."""
    if loss is not None and loss not in (names := task.loss_names()):
        raise InputError(
            f"{option('loss', loss)} does not apply to the {task_name} task, "
            f"whose loss is {' or '.join(names)}"
        )
