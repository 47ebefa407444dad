"""The task of directed, labelled trees: each word chooses its head, and has a relation."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from hyperbolic import Trees
from hyperbolic.probes.data.arborescence import best_tree
from hyperbolic.probes.data.gold import PARENT, RELATION, UNKNOWN, Gold, LabelledTrees
from hyperbolic.probes.data.sentences import Sentence
from hyperbolic.probes.errors import InputError
from hyperbolic.probes.store import Array
from hyperbolic.probes.structural.recipe import TaskRecipe
from hyperbolic.probes.structural.spaces import Space
from hyperbolic.probes.structural.tasks.base import Task, Verdict

if TYPE_CHECKING:
    from hyperbolic.probes.report.page import Picture

_GROUP_PAIRS, _SHORT_BITS = 1 << 24, 6


class Roles(NamedTuple):
    """What a probe for this task makes of n words."""

    dependents: Tensor  # (..., n, rank)
    heads: Tensor  # (..., n, rank)
    root: Tensor  # (1, rank)
    temperature: Tensor
    relations: Tensor  # (..., n, all relations but the root's): logits


class Head(Task):
    """A word's head is drawn by a softmax over minus the squared distances to the others.

    In an (n, n) array a row is a dependent, and its own column stands for the root. A prediction
    has the relations' logits after those columns. The loss is a sentence's negative log-likelihood.
    """

    metrics: ClassVar[Mapping[str, str]] = {"uas": "UAS", "las": "LAS"}
    has_likelihood = True
    recipe = TaskRecipe(rate_factor=0.75, decay=1.0)  # Its two maps overfit sooner than one.

    def targets(self, tree: Trees) -> Tensor:
        paths, depths = tree.path_lengths(), tree.depths
        return ((paths == 1) & (depths < depths[:, None]) | torch.diag(depths == 0)).float()

    def predict(self, space: Space, points: Roles) -> Tensor:  # type: ignore[override]
        return torch.cat([_logits(space, points).log_softmax(-1), points.relations], -1)

    def decode(self, predicted: Array, counts: Array) -> Array:
        """(sentences, n, 2): the parent in the likeliest tree, and the place of the relation."""
        heads, relations = np.split(predicted, [predicted.shape[1]], -1)
        parents = np.array(list(map(best_tree, heads)))
        likeliest = 1 + relations.argmax(-1) if relations.size else -1  # The chain gives none.
        return np.stack([parents, np.where(parents < 0, 0, likeliest)], -1)

    def truth(self, gold: Gold) -> Array:
        return gold.labels(self.relations or gold.relations())

    def judge(self, answers: Array, parents: Array, counts: Array) -> Verdict:
        """Over all words, punctuation too, as in the CoNLL 2018 shared task."""
        is_attached = answers[..., PARENT] == parents[..., PARENT]
        is_labelled = is_attached & (answers[..., RELATION] == parents[..., RELATION])
        found = np.stack([is_attached.sum(1), is_labelled.sum(1)], 1)
        return Verdict(found, np.full(len(answers), answers.shape[1]), is_attached)

    def loss(self, space: Space, points: Roles, trees: Trees) -> Tensor:  # type: ignore[override]
        if not isinstance(trees, LabelledTrees):
            raise InputError("the head task needs a treebank's relations: use `train` or `sweep`")
        total = self.relations_loss(points.relations, trees.labels[:, RELATION])
        for sentences, longest in _of_like_lengths(trees.lengths):
            columns = torch.arange(longest, device=trees.device)
            starts, lengths = trees.offsets[sentences, None], trees.offsets.diff()[sentences, None]
            words, is_word = starts + columns.minimum(lengths - 1), columns < lengths
            padded = points._replace(dependents=points.dependents[words], heads=points.heads[words])
            logits = _logits(space, padded).masked_fill(~is_word[:, None], -math.inf)
            parents = self.parents(trees.labels[words], lengths)
            right = torch.where(parents < 0, columns, parents).masked_fill(~is_word, UNKNOWN)
            total = total + cross_entropy(logits.flatten(0, 1), right.flatten(), reduction="sum")
        return total / max(trees.nonempty, 1)

    def parents(self, labels: Tensor, lengths: Tensor) -> Tensor:
        """From (sentences, n, 3) and (sentences, 1): those that are to be learned."""
        return labels[..., PARENT]

    def relations_loss(self, logits: Tensor, relations: Tensor) -> Tensor:
        """The root's relation follows from its head, and so costs nothing."""
        if not logits.shape[1]:
            return logits.sum()
        right = torch.where(relations > 0, relations - 1, UNKNOWN)
        return cross_entropy(logits, right, ignore_index=UNKNOWN, reduction="sum")

    def uniform_loss(self, lengths: Sequence[int]) -> float:
        """That of these sentences together, for a probe that knows nothing."""
        relation = math.log(max(len(self.relations) - 1, 1))
        return math.fsum(n * math.log(n) + (n - 1) * relation for n in lengths)

    def tree(self, sentence: Sentence, predicted: Array, counts: Array) -> Sentence:
        parents, places = self.decode(predicted[None], counts[None])[0].T.tolist()
        return sentence.with_tree(
            parents, [self.relations[at] if at >= 0 else "dep" for at in places]
        )

    def pictures(self, sentence: Sentence, predicted: Array) -> Iterator["Picture"]:
        from hyperbolic.probes.report import arcs, page

        found = self.tree(sentence, predicted, np.ones(len(sentence), bool))
        yield page.Picture("", f"Sentence {sentence.id}.", arcs.labelled(sentence, found))


def _logits(space: Space, points: Roles) -> Tensor:
    dependents, root = points.dependents, points.root
    to_words = space.squared_distances(dependents, points.heads)
    to_root = space.squared_distances(dependents, root.expand(*dependents.shape[:-2], 1, -1))
    return to_words.diagonal_scatter(to_root[..., 0], 0, -2, -1) / -points.temperature


def _of_like_lengths(lengths: Sequence[int]) -> Iterator[tuple[list[int], int]]:
    """Sentences to pad together, and their longest. One long one must not blow up the others."""
    groups = defaultdict(list)
    for number, length in enumerate(lengths):
        groups[max(length.bit_length(), _SHORT_BITS)].append(number)
    for bits, numbers in groups.items():
        step = max(_GROUP_PAIRS >> 2 * bits, 1)
        for group in (numbers[start : start + step] for start in range(0, len(numbers), step)):
            yield group, max(lengths[number] for number in group)
