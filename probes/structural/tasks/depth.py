"""The depth task of Hewitt and Manning (2019), and its loss."""

from collections.abc import Mapping
from typing import ClassVar

import numpy as np
from torch import Tensor

from hyperbolic import Trees
from hyperbolic.probes.store import Array
from hyperbolic.probes.structural.recipe import TaskRecipe
from hyperbolic.probes.structural.spaces import Space
from hyperbolic.probes.structural.tasks.base import Task, Verdict


class Depth(Task):
    """Squared distances from the origin are depths. The answer is the root."""

    metrics: ClassVar[Mapping[str, str]] = {"root": "root accuracy", "nspr": "NSpr"}
    # With one target a word, P overfits sooner. And the depth of a clipped word comes from Q alone.
    recipe = TaskRecipe(rate_factor=0.75, decay=1.0, transform_rate=2e-3)

    def targets(self, tree: Trees) -> Tensor:
        return tree.depths

    def predict(self, space: Space, points: Tensor) -> Tensor:
        return space.squared_norms(points)

    def decode(self, predicted: Array, counts: Array) -> Array:
        """The shallowest of the words that count, or of all if none does."""
        is_eligible = counts | ~counts.any(-1, keepdims=True)
        roots: Array = np.where(is_eligible, predicted, np.inf).argmin(-1)
        return roots

    def judge(self, answers: Array, parents: Array, counts: Array) -> Verdict:
        return Verdict(answers == parents.argmin(-1), np.ones(len(answers)))

    def loss(self, space: Space, points: Tensor, trees: Trees) -> Tensor:
        if type(self) is not Depth:
            return super().loss(space, points, trees)
        lengths = trees.offsets.diff()
        errors = (self.predict(space, points) - trees.depths).abs()
        per_word = lengths.repeat_interleave(lengths, output_size=len(points))
        return (errors / per_word).sum() / max(trees.nonempty, 1)
