"""The protocol of a task: what a probe's points are to show of a sentence's tree."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, ClassVar, NamedTuple

import torch
from torch import Tensor

from hyperbolic import Trees
from hyperbolic.probes.data.gold import Gold
from hyperbolic.probes.data.sentences import Sentence
from hyperbolic.probes.store import Array
from hyperbolic.probes.structural.recipe import TaskRecipe
from hyperbolic.probes.structural.spaces import Space

if TYPE_CHECKING:  # Training must not need matplotlib.
    from hyperbolic.probes.report.page import Picture


class Verdict(NamedTuple):
    """Each sentence has `found` of its `wanted`. For k accuracies, `found` is (sentences, k)."""

    found: Array
    wanted: Array
    edges: Array | None = None  # per word: 1 if its edge was found, 0 if not, NaN if none counts


class Task(ABC):
    """It is built with no arguments. Arrays are of sentences of one length n, the sentence first.

    `metrics` maps keys to titles: the verdict's accuracies, of which the first chooses the best
    setting, and then perhaps Spearman's correlation of predictions and targets.
    """

    metrics: ClassVar[Mapping[str, str]]
    # Such a task learns the treebank's `relations`, and its loss is a sentence's code length.
    has_likelihood: ClassVar[bool] = False
    relations: Sequence[str] = ()
    recipe: ClassVar[TaskRecipe] = TaskRecipe()

    @abstractmethod
    def targets(self, tree: Trees) -> Tensor:
        """Of one sentence: (n, n) or (n,)."""

    @abstractmethod
    def predict(self, space: Space, points: Tensor) -> Tensor:
        """(..., n, rank) -> the targets' shape."""

    @abstractmethod
    def decode(self, predicted: Array, counts: Array) -> Array:
        """The answers that `judge` takes. All words count but punctuation."""

    @abstractmethod
    def judge(self, answers: Array, parents: Array, counts: Array) -> Verdict:
        """Against the `truth`: the treebank's parents, in which the root has -1."""

    def truth(self, gold: Gold) -> Array:
        """With an entry for each word."""
        return gold.parents

    def with_relations(self, relations: Sequence[str]) -> "Task":
        if not relations:
            return self
        task = copy.copy(self)
        task.relations = relations
        return task

    def tree(self, sentence: Sentence, predicted: Array, counts: Array) -> Sentence:
        """The sentence with the heads and relations that a prediction gives it, if it does."""
        raise NotImplementedError

    def loss(self, space: Space, points: Tensor, trees: Trees) -> Tensor:
        """Of packed sentences: the mean of each one's mean L1 error."""
        sentences = zip(points.split(trees.lengths), trees.split(1), strict=True)
        errors = [self.predict(space, own) - self.targets(tree) for own, tree in sentences]
        return torch.stack([error.abs().mean() for error in errors]).mean()

    def chain_prediction(self, words: int) -> Array:
        """The baseline's prediction: the targets if each word hung from the one before it."""
        return self.targets(Trees(list(range(-1, words - 1)))).numpy()

    def pictures(self, sentence: Sentence, predicted: Array) -> Iterator["Picture"]:
        """A prediction beside the treebank's answer. Their names end those of their files."""
        from hyperbolic.probes.report import page, trees

        draw = trees.profile if predicted.ndim == 1 else trees.heat_maps
        gold = self.targets(Trees(sentence.parents)).numpy()
        figure = draw(sentence, gold, predicted, type(self).__name__.lower())
        yield page.Picture("", f"Sentence {sentence.id}.", figure)

    def layout(self, sentence: Sentence, space: Space, points: Tensor) -> "Picture | None":
        """A picture of the points themselves, if there is one for this space."""
        return None
