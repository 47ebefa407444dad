"""The protocol of a probe: a map from word vectors to points in a space."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor, nn

from hyperbolic import Trees
from hyperbolic.probes.errors import InputError
from hyperbolic.probes.structural import defaults
from hyperbolic.probes.structural.names import find_task
from hyperbolic.probes.structural.spaces import Space


class Probe(nn.Module, ABC):
    """Yours needs `space` and `forward`. It is built as `Class(width, rank)`, with the keywords
    `curvature` and `generator` if it takes them, and is then given its `task` and `width`.
    """

    space: Space
    task: str = defaults.TASK
    width: int | None = None

    @abstractmethod
    def forward(self, vectors: Tensor) -> Tensor:
        """(..., width) -> (..., rank)"""

    def check_width(self, width: int) -> None:
        if self.width not in {None, width}:
            raise InputError(
                f"the probe reads vectors of width {self.width}, but these have {width}"
            )

    def predict(self, points: Tensor) -> Tensor:
        """From a sentence's points (..., n, rank): its task's targets, such as path lengths."""
        return find_task(self.task).predict(self.space, points)

    @torch.no_grad()
    def answer(self, vectors: Tensor) -> Tensor:
        """`predict` from word vectors of any type and device, to the CPU."""
        return self.predict(self(vectors.to(next(self.parameters())))).cpu()

    def loss(self, vectors: Tensor, trees: Trees) -> Tensor:
        """Its task's, for packed sentences."""
        return find_task(self.task).loss(self.space, self(vectors), trees)
