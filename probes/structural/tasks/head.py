"""Defines the head task, in which a probe predicts each word's head and dependency relation."""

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

# The loss pads sentences in groups. These bound a group's padded pairs of words, and put all the
# sentences of under 2^6 words into one bucket.
_MAX_PAIRS_PER_GROUP, _MIN_LENGTH_BITS = 1 << 24, 6


class Roles(NamedTuple):
    """The output of a head probe for n words.

    Attributes:
        dependents: Each word's point as a dependent, of shape (..., n, rank).
        heads: Each word's point as a head, of shape (..., n, rank).
        root: The point that the sentence's root word takes as its head, of shape (1, rank).
        temperature: The scalar temperature of the softmax over the heads.
        relations: The logits of all k relations except the root's, of shape (..., n, k).
    """

    dependents: Tensor
    heads: Tensor
    root: Tensor
    temperature: Tensor
    relations: Tensor


class Head(Task):
    """The task in which each word chooses its head and its relation.

    The distribution of a word's head is a softmax over the negative squared distances to the
    candidates. In an (n, n) array, row i is the dependent i and column j is the head j. The
    diagonal entry stands for the word being the root.

    The metrics are the attachment scores `uas` and `las`. The task needs a probe with two maps,
    which `train` and `sweep` build. `Task` describes the arguments of the methods.
    """

    metrics: ClassVar[Mapping[str, str]] = {"uas": "UAS", "las": "LAS"}
    has_likelihood = True
    recipe = TaskRecipe(rate_factor=0.75, decay=1.0)  # Its two maps overfit sooner than one.

    def targets(self, tree: Trees) -> Tensor:
        """Return an (n, n) matrix whose rows are one-hot at each word's head."""
        paths, depths = tree.path_lengths(), tree.depths
        return ((paths == 1) & (depths < depths[:, None]) | torch.diag(depths == 0)).float()

    def predict(self, space: Space, points: Roles) -> Tensor:  # type: ignore[override]
        """Return the heads' log-probabilities and then k relations' logits, as (..., n, n + k)."""
        return torch.cat([_logits(space, points).log_softmax(-1), points.relations], -1)

    def decode(self, predicted: Array, counts: Array) -> Array:
        """Return the most likely trees, of shape (sentences, n, 2).

        The last axis holds a word's parent, and the index of its relation in `relations`.
        """
        heads, relations = np.split(predicted, [predicted.shape[1]], -1)
        parents = np.array(list(map(best_tree, heads)))
        likeliest = 1 + relations.argmax(-1) if relations.size else -1  # The chain has no logits.
        return np.stack([parents, np.where(parents < 0, 0, likeliest)], -1)

    def truth(self, gold: Gold) -> Array:
        """Return each word's parent, relation index and hashed form, of shape (words, 3)."""
        return gold.labels(self.relations or gold.relations())

    def judge(self, answers: Array, parents: Array, counts: Array) -> Verdict:
        """Count the words with the right head, and those that also have the right relation.

        Punctuation is included, as in the CoNLL 2018 shared task.
        """
        is_attached = answers[..., PARENT] == parents[..., PARENT]
        is_labelled = is_attached & (answers[..., RELATION] == parents[..., RELATION])
        found = np.stack([is_attached.sum(1), is_labelled.sum(1)], 1)
        return Verdict(found, np.full(len(answers), answers.shape[1]), is_attached)

    def loss(self, space: Space, points: Roles, trees: Trees) -> Tensor:  # type: ignore[override]
        """Return the mean over the packed sentences of each one's negative log-likelihood."""
        if not isinstance(trees, LabelledTrees):
            raise InputError("the head task needs a treebank's relations: use `train` or `sweep`")
        total = self.relations_loss(points.relations, trees.labels[:, RELATION])
        for sentences, longest in _length_buckets(trees.lengths):
            columns = torch.arange(longest, device=trees.device)
            starts, lengths = trees.offsets[sentences, None], trees.offsets.diff()[sentences, None]
            words, is_word = starts + columns.minimum(lengths - 1), columns < lengths
            padded = points._replace(dependents=points.dependents[words], heads=points.heads[words])
            logits = _logits(space, padded).masked_fill(~is_word[:, None], -math.inf)
            parents = self.parents(trees.labels[words], lengths)
            target = torch.where(parents < 0, columns, parents).masked_fill(~is_word, UNKNOWN)
            total = total + cross_entropy(logits.flatten(0, 1), target.flatten(), reduction="sum")
        return total / max(trees.nonempty, 1)

    def parents(self, labels: Tensor, lengths: Tensor) -> Tensor:
        """Select the heads that the probe should learn. The control task overrides this.

        Args:
            labels: The labels of `truth`, of shape (sentences, n, 3).
            lengths: The number of words in each sentence, of shape (sentences, 1).

        Returns:
            The index of each word's head, or -1 for the root, of shape (sentences, n).
        """
        return labels[..., PARENT]

    def relations_loss(self, logits: Tensor, relations: Tensor) -> Tensor:
        """Compute the cross-entropy of the relations.

        A root's relation follows from its head, so it adds nothing. Neither does a relation that
        the training set lacks.

        Args:
            logits: The logits of all k relations except the root's, of shape (words, k).
            relations: The index of each word's gold relation, of shape (words,). The root's is 0.

        Returns:
            The sum over the words, as a scalar.
        """
        if not logits.shape[1]:
            return logits.sum()
        target = torch.where(relations > 0, relations - 1, UNKNOWN)
        return cross_entropy(logits, target, ignore_index=UNKNOWN, reduction="sum")

    def uniform_loss(self, lengths: Sequence[int]) -> float:
        """Compute the loss of guessing every head and relation uniformly at random.

        Args:
            lengths: The number of words in each sentence.

        Returns:
            The sum over the sentences, in nats.
        """
        relation = math.log(max(len(self.relations) - 1, 1))
        return math.fsum(n * math.log(n) + (n - 1) * relation for n in lengths)

    def tree(self, sentence: Sentence, predicted: Array, counts: Array) -> Sentence:
        """Return a copy of the sentence with the most likely heads and relations."""
        parents, indices = self.decode(predicted[None], counts[None])[0].T.tolist()
        return sentence.with_tree(
            parents, [self.relations[index] if index >= 0 else "dep" for index in indices]
        )

    def without_added_root(self, predicted: Array) -> Array:
        """Turn the prediction for a sentence and the added root of joined documents into its own.

        A word that takes the added root as its head becomes the root. In joined documents such
        words have the root's relation, which is therefore ruled out for all the others.

        Args:
            predicted: The result of `predict` for n words and then the added root.

        Returns:
            The prediction for the n words, of shape (n, n + k).
        """
        heads, added, relations = np.split(predicted[:-1], [len(predicted) - 1, len(predicted)], 1)
        is_allowed = np.array(self.relations[1:]) != self.relations[0]
        heads = np.where(np.eye(len(heads), dtype=bool), added, heads)
        if not is_allowed.any():
            return heads
        return np.hstack([heads, np.where(is_allowed, relations, -np.inf)])

    def pictures(self, sentence: Sentence, predicted: Array) -> Iterator["Picture"]:
        """Yield a picture of the gold and the predicted tree, with their relations."""
        from hyperbolic.probes.report import arcs, page

        found = self.tree(sentence, predicted, np.ones(len(sentence), bool))
        yield page.Picture("", f"Sentence {sentence.id}.", arcs.labelled(sentence, found))


def _logits(space: Space, points: Roles) -> Tensor:
    """Return the logits (..., n, n) of each word's head, with the root's on the diagonal."""
    dependents, root = points.dependents, points.root
    to_words = space.distance_matrix(dependents, points.heads)
    to_root = space.squared_distances(dependents, root.expand(*dependents.shape[:-2], 1, -1))
    return to_words.diagonal_scatter(to_root[..., 0], 0, -2, -1) / -points.temperature


def _length_buckets(lengths: Sequence[int]) -> Iterator[tuple[list[int], int]]:
    """Yield the indices of sentences to pad together, and the length of the longest of them.

    Sentences are grouped by the bit length of their lengths, so that one long sentence does not
    force much padding on all the others.
    """
    groups = defaultdict(list)
    for index, length in enumerate(lengths):
        groups[max(length.bit_length(), _MIN_LENGTH_BITS)].append(index)
    for bits, indices in groups.items():
        step = max(_MAX_PAIRS_PER_GROUP >> 2 * bits, 1)
        for group in (indices[start : start + step] for start in range(0, len(indices), step)):
            yield group, max(lengths[index] for index in group)
