"""The distance task of Hewitt and Manning (2019), and its loss."""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, ClassVar

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from torch import Tensor

from hyperbolic import Trees
from hyperbolic.probes.data.sentences import Sentence
from hyperbolic.probes.data.spanning import spanning_trees
from hyperbolic.probes.store import Array
from hyperbolic.probes.structural.spaces import FusedSpace, Space
from hyperbolic.probes.structural.tasks.base import Task, Verdict
from hyperbolic.probes.structural.tasks.depth import Depth

if TYPE_CHECKING:
    from hyperbolic.probes.report.page import Picture


class Distance(Task):
    """Squared distances are path lengths. The answer is their minimum spanning tree."""

    metrics: ClassVar[Mapping[str, str]] = {"uuas": "UUAS", "dspr": "DSpr"}

    def targets(self, tree: Trees) -> Tensor:
        return tree.path_lengths()

    def predict(self, space: Space, points: Tensor) -> Tensor:
        return space.all_pairs(points)

    def decode(self, predicted: Array, counts: Array) -> Array:
        return spanning_trees(predicted, counts)

    def judge(self, answers: Array, parents: Array, counts: Array) -> Verdict:
        is_reversed = np.take_along_axis(answers, parents, -1) == np.arange(parents.shape[1])
        has_edge = counts & (parents >= 0) & np.take_along_axis(counts, parents, -1)
        is_found = has_edge & ((answers == parents) | is_reversed)
        return Verdict(is_found.sum(-1), has_edge.sum(-1), np.where(has_edge, is_found, np.nan))

    def loss(self, space: Space, points: Tensor, trees: Trees) -> Tensor:
        # A subclass may have other targets.
        if type(self) is Distance and isinstance(space, FusedSpace):
            return space.tree_loss(points, trees)
        return super().loss(space, points, trees)

    def chain_prediction(self, words: int) -> Array:
        if type(self) is not Distance:
            return super().chain_prediction(words)
        return sliding_window_view(abs(np.arange(1 - words, words)), words)[::-1]  # in 2n numbers

    def tree(
        self, sentence: Sentence, predicted: Array, counts: Array, depths: Array | None = None
    ) -> Sentence:
        """The spanning tree that UUAS scores, from its shallowest word, or else from its centre.

        Each punctuation mark hangs from its nearest word.
        """
        is_mark, counts = ~counts, counts | ~counts.any()
        root = Depth().decode(predicted.sum(1, where=counts) if depths is None else depths, counts)
        parents = spanning_trees(predicted[None], counts[None], root[None])[0]
        for at in np.flatnonzero(~counts):
            parents[at] = np.where(counts, predicted[at], np.inf).argmin()
        relations = np.where(parents < 0, "root", np.where(is_mark, "punct", "dep"))
        return sentence.with_tree(parents.tolist(), relations.tolist())

    def pictures(self, sentence: Sentence, predicted: Array) -> Iterator["Picture"]:
        from hyperbolic.probes.report import arcs, page, trees

        yield page.Picture("", f"Sentence {sentence.id}.", arcs.unlabelled(sentence, predicted))
        maps = trees.heat_maps(sentence, trees.path_lengths(sentence), predicted, "path length")
        yield page.Picture("-distances", "Its path lengths.", maps)

    def layout(self, sentence: Sentence, space: Space, points: Tensor) -> "Picture | None":
        from hyperbolic.probes.report import disc, page

        if not (isinstance(space, FusedSpace) and space.c):
            return None
        caption = "The sentence in the Poincaré disc, with each edge as a geodesic."
        if points.shape[1] > 2:
            caption += " The layout only approximates the probe's distances."
        return page.Picture("-disc", caption, disc.draw(sentence, space.in_ball(points), space.c))
