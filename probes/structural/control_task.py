"""The control task of Hewitt and Liang (2019): heads that only a word's spelling decides."""

import copy
import hashlib
from collections.abc import Mapping
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from hyperbolic.probes.data.gold import TYPE, Gold
from hyperbolic.probes.store import Array
from hyperbolic.probes.structural.head import Head
from hyperbolic.probes.structural.task import Verdict

NAME = "head-control"
_PRIME = 2**32 + 15  # It is above every hash of a form.


class ControlTask(Head):
    """A word type hangs from the root, the first word or the last, by a seeded hash of its form.

    Those heads make no tree, so each word takes its likeliest. A probe can only learn them by rote.
    """

    metrics: ClassVar[Mapping[str, str]] = {"accuracy": "control accuracy"}

    _factor, _offset = 1, 0

    def drawn_by(self, seed: int | None) -> "ControlTask":
        """Return the task with that seed's draw of heads. Runs that record no seed have None's."""
        task = copy.copy(self)
        if seed is not None:
            bits = int.from_bytes(hashlib.sha256(str(seed).encode()).digest(), "little")
            task._factor, task._offset = 1 + bits % 2**30, (bits >> 30) % _PRIME
        return task

    def parents(self, labels: Tensor, lengths: Tensor) -> Tensor:
        draw = (labels[..., TYPE] * self._factor + self._offset) % _PRIME % 3
        parents = torch.where(draw == 2, lengths - 1, draw - 1)
        return parents.masked_fill(parents == torch.arange(draw.shape[1], device=draw.device), -1)

    def relations_loss(self, logits: Tensor, relations: Tensor) -> Tensor:
        return logits.sum() * 0

    def decode(self, predicted: Array, counts: Array) -> Array:
        size = predicted.shape[1]
        heads = predicted[..., :size].argmax(-1)
        return np.where(heads == np.arange(size), -1, heads)

    def truth(self, gold: Gold) -> Array:
        return gold.labels(())

    def judge(self, answers: Array, parents: Array, counts: Array) -> Verdict:
        size = answers.shape[1]
        right = self.parents(torch.from_numpy(parents), torch.tensor(size)).numpy()
        return Verdict((answers == right).sum(1), np.full(len(answers), size))
