"""Defines the distance task of Hewitt and Manning (2019)."""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, ClassVar

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from torch import Tensor

from hyperbolic import Trees
from hyperbolic.probes.data.sentences import Sentence
from hyperbolic.probes.store import Array
from hyperbolic.probes.structural import defaults
from hyperbolic.probes.structural.spaces import FusedSpace, Space
from hyperbolic.probes.structural.tasks.base import Task, Verdict
from hyperbolic.probes.structural.tasks.decoding import minimum_spanning_trees
from hyperbolic.probes.structural.tasks.depth import Depth
from hyperbolic.probes.structural.tasks.losses import DISTANCE_LOSSES, L1
from hyperbolic.probes.structural.tasks.paths import path_lengths_from

if TYPE_CHECKING:
    from hyperbolic.probes.report.page import Picture


class Distance(Task):
    """The task in which the squared distance of two points grows with their words' path length.

    Under the L1 loss the two should be equal. Under the softmax loss, which is the default, the
    distances have no fixed scale. A subclass that overrides `targets`, `predict` or `loss` cannot
    have the softmax loss.

    Its metrics are `uuas`, the fraction of the gold edges that lie in the minimum spanning tree of
    the predictions, and `dspr` and `dspr_all`, Spearman's correlation of the distances on sentences
    of 5 to 50 words and of every length. `Task` describes the arguments of the methods.

    Example:
        >>> from hyperbolic import Trees, probes
        >>> probes.Distance().targets(Trees([1, -1, 1])).tolist()
        [[0, 1, 2], [1, 0, 1], [2, 1, 0]]
    """

    metrics: ClassVar[Mapping[str, str]] = {
        "uuas": "UUAS",
        "dspr": "DSpr",
        "dspr_all": "DSpr (all)",
    }

    def targets(self, tree: Trees) -> Tensor:
        """Return the number of edges between each pair of words, of shape (n, n)."""
        return tree.path_lengths()

    def target_rows(self, tree: Trees, words: Tensor) -> Tensor:
        """Return the number of edges from each of k words to every word, of shape (k, n)."""
        if self._inherits(Distance, "targets"):
            return path_lengths_from(tree, words)
        return super().target_rows(tree, words)

    def predict(self, space: Space, points: Tensor) -> Tensor:
        """Return the squared distances (..., n, n) between the points (..., n, rank)."""
        return space.all_pairs(points)

    def decode(self, predicted: Array, counts: Array) -> Array:
        """Return the parents (sentences, n) in the minimum spanning trees, without punctuation."""
        return minimum_spanning_trees(predicted, counts)

    def judge(self, answers: Array, parents: Array, counts: Array) -> Verdict:
        """Count the gold edges that were predicted in either direction, without punctuation."""
        is_reversed = np.take_along_axis(answers, parents, -1) == np.arange(parents.shape[1])
        has_edge = counts & (parents >= 0) & np.take_along_axis(counts, parents, -1)
        is_found = has_edge & ((answers == parents) | is_reversed)
        return Verdict(is_found.sum(-1), has_edge.sum(-1), np.where(has_edge, is_found, np.nan))

    def loss_names(self) -> tuple[str, ...]:
        """Return "softmax" and "l1", or the one loss of a subclass that changes what is learned."""
        if self._inherits(Distance, "targets", "predict", "loss"):
            return tuple(dict.fromkeys([defaults.LOSS, *DISTANCE_LOSSES]))
        return (L1,) if self._inherits(Distance, "loss") else super().loss_names()

    def loss(self, space: Space, points: Tensor, trees: Trees) -> Tensor:
        """Compute the L1 loss of `Task.loss`, with the fused kernel if the space has one."""
        # A subclass may have other targets.
        if type(self) is Distance and isinstance(space, FusedSpace):
            return space.tree_loss(points, trees)
        return super().loss(space, points, trees)

    def chain_prediction(self, words: int) -> Array:
        """Return the chain's path lengths |i - j|, of shape (words, words)."""
        if not self._inherits(Distance, "targets"):
            return super().chain_prediction(words)
        # The matrix is a view of only 2n - 1 numbers, so a long sentence takes little memory.
        return sliding_window_view(abs(np.arange(1 - words, words)), words)[::-1]

    def tree(
        self, sentence: Sentence, predicted: Array, counts: Array, depths: Array | None = None
    ) -> Sentence:
        """Decode the predicted distances of one sentence into a rooted tree.

        The tree is the minimum spanning tree that UUAS scores, with each punctuation mark attached
        to its nearest word.

        Args:
            sentence: A sentence of n words.
            predicted: The predicted squared distances, of shape (n, n).
            counts: A mask of shape (n,) that is False for punctuation.
            depths: Predicted depths of shape (n,), whose shallowest word becomes the root. By
                default the root is the word with the smallest sum of distances to the others.

        Returns:
            A copy of the sentence with the predicted heads, and the relations `root`, `punct` and
            `dep`.
        """
        is_punctuation, counts = ~counts, counts | ~counts.any()
        root = Depth().decode(predicted.sum(1, where=counts) if depths is None else depths, counts)
        parents = minimum_spanning_trees(predicted[None], counts[None], root[None])[0]
        for index in np.flatnonzero(~counts):
            parents[index] = np.where(counts, predicted[index], np.inf).argmin()
        relations = np.where(parents < 0, "root", np.where(is_punctuation, "punct", "dep"))
        return sentence.with_tree(parents.tolist(), relations.tolist())

    def pictures(self, sentence: Sentence, predicted: Array) -> Iterator["Picture"]:
        """Yield a picture of the gold and predicted edges, and then heat maps of the distances."""
        from hyperbolic.probes.report import arcs, page, trees

        yield page.Picture("", f"Sentence {sentence.id}.", arcs.unlabelled(sentence, predicted))
        gold, label, caption = trees.path_lengths(sentence), "path length", "Its path lengths."
        if not self.is_to_scale:
            predicted = _stretched(predicted[: len(gold), : len(gold)], gold.max())
            label = "path length, or rescaled d²"
            caption += " The probe's squared distances have no fixed scale, so they are shifted and"
            caption += " stretched to the same range."
        yield page.Picture("-distances", caption, trees.heat_maps(sentence, gold, predicted, label))

    def layout(self, sentence: Sentence, space: Space, points: Tensor) -> "Picture | None":
        """Draw the points in the Poincaré disc. Return None for a flat or a custom space."""
        from hyperbolic.probes.report import disc, page

        if not (isinstance(space, FusedSpace) and space.c):
            return None
        caption = "The sentence in the Poincaré disc, with each edge as a geodesic."
        if points.shape[1] > 2:
            caption += " The layout only approximates the probe's distances."
        return page.Picture("-disc", caption, disc.draw(sentence, space.in_ball(points), space.c))


def _stretched(distances: Array, longest: int) -> Array:
    """Map the distances (n, n) between different words linearly onto the range 1 to `longest`."""
    is_pair = ~np.eye(len(distances), dtype=bool)
    if not is_pair.any():
        return distances
    low, spread = distances[is_pair].min(), np.ptp(distances[is_pair])
    return np.where(is_pair, 1 + (distances - low) * (longest - 1) / (spread or 1), 0)
