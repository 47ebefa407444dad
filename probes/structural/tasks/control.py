"""Defines the control task of Hewitt and Liang (2019), in which a word's form decides its head."""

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
_PRIME = 2**32 + 15  # This prime is larger than any 32-bit hash of a word's form.


class ControlTask(Head):
    """A task that attaches each word type to the root, the first word or the last word.

    A seeded hash of the word's form makes the choice, so a probe can only memorise it. These heads
    do not form a tree, so the decoder takes each word's most likely head independently.
    """

    metrics: ClassVar[Mapping[str, str]] = {"accuracy": "control accuracy"}

    _factor, _offset = 1, 0  # The seed sets these coefficients of the hash in `parents`.
    tree = Task.tree  # The heads make no tree, so there is nothing to parse with.

    def with_seed(self, seed: int | None) -> "ControlTask":
        """Return a copy whose heads this seed draws. A stored run with no seed passes None."""
        task = copy.copy(self)
        if seed is not None:
            bits = int.from_bytes(hashlib.sha256(str(seed).encode()).digest(), "little")
            task._factor, task._offset = 1 + bits % 2**30, (bits >> 30) % _PRIME
        return task

    def parents(self, labels: Tensor, lengths: Tensor) -> Tensor:
        """Return each word's control head (sentences, n), which is -1 for the root.

        A first or last word that would be its own head is attached to the root instead.
        """
        draw = (labels[..., TYPE] * self._factor + self._offset) % _PRIME % 3
        parents = torch.where(draw == 2, lengths - 1, draw - 1)
        return parents.masked_fill(parents == torch.arange(draw.shape[1], device=draw.device), -1)

    def relations_loss(self, logits: Tensor, relations: Tensor) -> Tensor:
        """Return a zero that depends on the logits, so that the classifier still has a gradient."""
        return logits.sum() * 0

    def decode(self, predicted: Array, counts: Array) -> Array:
        """Return each word's most likely head (sentences, n), which is -1 for the root."""
        size = predicted.shape[1]
        heads = predicted[..., :size].argmax(-1)
        return np.where(heads == np.arange(size), -1, heads)

    def truth(self, gold: Gold) -> Array:
        """Return the labels (words, 3), of which this task uses only the hash of the form."""
        return gold.labels(())

    def judge(self, answers: Array, parents: Array, counts: Array) -> Verdict:
        """Count the words that got their control head. `parents` holds the labels of `truth`."""
        size = answers.shape[1]
        expected = self.parents(torch.from_numpy(parents), torch.tensor(size)).numpy()
        return Verdict((answers == expected).sum(1), np.full(len(answers), size))

    def pictures(self, sentence: Sentence, predicted: Array) -> Iterator["Picture"]:
        """Yield a picture with the control task's heads above the words and the probe's below."""
        from hyperbolic.probes.report import arcs, page

        labels = torch.from_numpy(self.truth(Gold([sentence])))[None]
        expected = self.parents(labels, torch.tensor(len(sentence)))[0].tolist()
        decoded = self.decode(predicted[None], np.ones((1, len(sentence)), bool))[0].tolist()
        above, below = (
            sentence.with_tree(heads, [""] * len(heads)) for heads in (expected, decoded)
        )
        yield page.Picture("", f"Sentence {sentence.id}.", arcs.labelled(above, below, "control"))
