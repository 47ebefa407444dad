"""Defines the depth task of Hewitt and Manning (2019)."""

from collections.abc import Mapping
from typing import ClassVar

import numpy as np
from torch import Tensor

from hyperbolic import Trees
from hyperbolic.probes.store import Array
from hyperbolic.probes.structural.recipe import TaskRecipe
from hyperbolic.probes.structural.spaces import Space
from hyperbolic.probes.structural.tasks.base import Task, Verdict
from hyperbolic.probes.structural.tasks.losses import L1


class Depth(Task):
    """The task in which a point's squared distance from the origin predicts its word's depth.

    Its metrics are `root`, the accuracy of taking the shallowest word as the root, and `nspr`
    and `nspr_all`, Spearman's correlation of the depths on sentences of 5 to 50 words and of every
    length. `Task` describes the arguments of the methods.
    """

    metrics: ClassVar[Mapping[str, str]] = {
        "root": "root accuracy",
        "nspr": "NSpr",
        "nspr_all": "NSpr (all)",
    }
    # With only one target per word, P overfits sooner than on distances, so it gets more decay.
    # Q learns faster, because the depth of a clipped word comes from Q alone.
    recipe = TaskRecipe(rate_factor=0.75, decay=1.0, transform_rate=2e-3)

    def targets(self, tree: Trees) -> Tensor:
        """Return the depth of each word, of shape (n,). The root has the depth 0."""
        return tree.depths

    def predict(self, space: Space, points: Tensor) -> Tensor:
        """Return the squared distances (..., n) of the points (..., n, rank) from the origin."""
        return space.squared_norms(points)

    def decode(self, predicted: Array, counts: Array) -> Array:
        """Return the index of each sentence's shallowest word, of shape (sentences,).

        Punctuation is left out, unless the sentence has nothing else.
        """
        is_eligible = counts | ~counts.any(-1, keepdims=True)
        roots: Array = np.where(is_eligible, predicted, np.inf).argmin(-1)
        return roots

    def judge(self, answers: Array, parents: Array, counts: Array) -> Verdict:
        """Count one correct answer for each sentence whose root was predicted."""
        return Verdict(answers == parents.argmin(-1), np.ones(len(answers)))

    def loss_names(self) -> tuple[str, ...]:
        """Return "l1" alone, unless a subclass defines another `loss`."""
        return (L1,) if self._inherits(Depth, "loss") else super().loss_names()

    def loss(self, space: Space, points: Tensor, trees: Trees) -> Tensor:
        """Compute the L1 loss of `Task.loss` for all the packed sentences at once."""
        if type(self) is not Depth:  # A subclass may have other targets.
            return super().loss(space, points, trees)
        lengths = trees.offsets.diff()
        errors = (self.predict(space, points) - trees.depths).abs()
        per_word = lengths.repeat_interleave(lengths, output_size=len(points))
        return (errors / per_word).sum() / max(trees.nonempty, 1)
