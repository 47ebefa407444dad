"""The protocol of a probe: a map from word vectors to points in a space."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from hyperbolic import Trees
from hyperbolic.probes.errors import InputError
from hyperbolic.probes.structural import defaults
from hyperbolic.probes.structural.names import find_task
from hyperbolic.probes.structural.spaces import Space
from hyperbolic.probes.structural.task import Task

NORMALIZATIONS = "none", "rms"


class Probe(nn.Module, ABC):
    """Yours needs `space` and `forward`. It is built as `Class(width, rank)`, with the keywords
    `curvature`, `initial_scale` and `generator` if it takes them, and is then given its `task` and
    `width`.
    """

    space: Space
    task: str = defaults.TASK
    width: int | None = None
    relations: Sequence[str] = ()  # those that it was trained on, if its task has any

    @abstractmethod
    def forward(self, vectors: Tensor) -> Tensor:
        """(..., width) -> (..., rank)"""

    def own_task(self) -> Task:
        return find_task(self.task).knowing(self.relations)

    def check_width(self, width: int) -> None:
        if self.width not in {None, width}:
            raise InputError(
                f"the probe reads vectors of width {self.width}, but these have {width}"
            )

    def predict(self, points: Tensor) -> Tensor:
        """From a sentence's points (..., n, rank): its task's targets, such as path lengths."""
        return self.own_task().predict(self.space, points)

    @torch.no_grad()
    def answer(self, vectors: Tensor) -> Tensor:
        """`predict` from word vectors of any type and device, to the CPU."""
        return self.predict(self(vectors.to(next(self.parameters())))).cpu()

    def loss(self, vectors: Tensor, trees: Trees) -> Tensor:
        """Its task's, for packed sentences."""
        return self.own_task().loss(self.space, self(vectors), trees)


def at_unit_rms(probe: nn.Module, arguments: tuple[Tensor]) -> Tensor:
    """As a hook, it goes before any probe's `forward`."""
    return nn.functional.rms_norm(arguments[0], arguments[0].shape[-1:], eps=1e-30)
