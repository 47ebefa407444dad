"""The control task of Hewitt and Liang (2019): heads that only a word's spelling decides."""

import copy
import hashlib
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, ClassVar

import numpy as np
import torch
from torch import Tensor

from hyperbolic.probes.data.gold import TYPE, Gold
from hyperbolic.probes.data.sentences import Sentence
from hyperbolic.probes.store import Array
from hyperbolic.probes.structural.tasks.base import Task, Verdict
from hyperbolic.probes.structural.tasks.head import Head

if TYPE_CHECKING:
    from hyperbolic.probes.report.page import Picture

CONTROL_TASK_NAME = "head-control"
_PRIME = 2**32 + 15  # It is above every hash of a form.


class ControlTask(Head):
    """A word type hangs from the root, the first word or the last, by a seeded hash of its form.

    Those heads make no tree, so each word takes its likeliest. A probe can only learn them by rote.
    """

    metrics: ClassVar[Mapping[str, str]] = {"accuracy": "control accuracy"}

    _factor, _offset = 1, 0
    tree = Task.tree  # The heads make no tree, so there is nothing to parse with.

    def with_seed(self, seed: int | None) -> "ControlTask":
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

    def pictures(self, sentence: Sentence, predicted: Array) -> Iterator["Picture"]:
        """Yield a picture with the control task's heads above the words and the probe's below."""
        from hyperbolic.probes.report import arcs, page

        labels = torch.from_numpy(self.truth(Gold([sentence])))[None]
        wanted = self.parents(labels, torch.tensor(len(sentence)))[0].tolist()
        found = self.decode(predicted[None], np.ones((1, len(sentence)), bool))[0].tolist()
        above, below = (sentence.with_tree(heads, [""] * len(heads)) for heads in (wanted, found))
        yield page.Picture("", f"Sentence {sentence.id}.", arcs.labelled(above, below, "control"))
