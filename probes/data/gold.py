"""Holds a treebank's gold annotations as arrays, which are quick to send to a worker process.

Training and scoring read the trees and their labels from here.
"""

import zlib
from collections import Counter
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

import hyperbolic
from hyperbolic.probes.data.sentences import Sentence
from hyperbolic.probes.store import Array

PARENT, RELATION, TYPE = range(3)  # These index the columns of `Gold.labels`.
UNKNOWN = -100  # This is the label of a relation that a probe was not trained on.


class LabelledTrees(hyperbolic.Trees):
    """Trees with a row of `labels` for each word. Every batch of them keeps its words' labels."""

    def __init__(self, trees: hyperbolic.Trees, labels: Tensor) -> None:
        vars(self).update(vars(trees))
        self.labels = labels

    def to(self, device: torch.device | str) -> "LabelledTrees":
        return LabelledTrees(super().to(device), self.labels.to(device))

    def select(self, sentences: Tensor | Sequence[int]) -> tuple["LabelledTrees", Tensor]:
        batch, words = super().select(sentences)
        return LabelledTrees(batch, self.labels[words]), words

    def split(self, size: int | Sequence[int]) -> list[hyperbolic.Trees]:
        batches = super().split(size)
        labels = self.labels.split([len(batch.order) for batch in batches])
        return list(map(LabelledTrees, batches, labels))


class Gold:
    """The gold trees of one split, with the words of all sentences concatenated.

    Attributes:
        ids: The id of each sentence.
        parents: The index of each word's parent within its sentence, or -1 for a root: (words,).
        counts: Whether each word is scored, which all words but punctuation are: (words,).
        trees: The same trees in the form that the ops take.
        are_joined: Whether each tree is a joined document, whose last word is an added root.
    """

    def __init__(self, sentences: Sequence[Sentence], are_joined: bool = False) -> None:
        words = [word for sentence in sentences for word in sentence.words]
        self.ids, self.are_joined = [sentence.id for sentence in sentences], are_joined
        self.parents = np.array([word.parent for word in words], np.int64)
        self.counts = np.array([not word.is_punctuation for word in words], bool)
        self.trees = hyperbolic.Trees(self.parents.tolist(), list(map(len, sentences)))
        numbers: dict[tuple[bool, str], int] = {}  # The key is (is the word a root, its relation).
        kinds = ((word.parent < 0, word.relation.partition(":")[0]) for word in words)
        self._kinds = np.array([numbers.setdefault(kind, len(numbers)) for kind in kinds], np.int32)
        self._names = list(numbers)
        forms = (word.form.encode(errors="replace") for word in words)
        self._types = np.array(list(map(zlib.crc32, forms)), np.uint32)

    def relations(self) -> list[str]:
        """List the roots' commonest relation, then the other words' ones, without subtypes."""
        ((commonest, _),) = Counter(self._kinds[self.parents < 0].tolist()).most_common(1)
        others = sorted(name for is_root, name in self._names if not is_root)
        return [self._names[commonest][1], *others]

    def labels(self, relations: Sequence[str]) -> Array:
        """Return each word's parent, index in `relations` and hashed form, as (words, 3)."""
        places = {(at == 0, name): at for at, name in enumerate(relations)}
        known = np.array([places.get(kind, UNKNOWN) for kind in self._names])
        return np.stack([self.parents, known[self._kinds], self._types], 1)

    def trees_for(self, relations: Sequence[str]) -> hyperbolic.Trees:
        """Return the trees, with labels if the probe predicts any `relations`."""
        if not relations:
            return self.trees
        return LabelledTrees(self.trees, torch.from_numpy(self.labels(relations)))

    def with_added_roots(self, vectors: Tensor) -> Tensor:
        """Insert a zero vector for the added root of each joined document."""
        if not self.are_joined:
            return vectors
        whole = vectors.new_zeros(len(self.parents), vectors.shape[1])
        return whole.index_copy_(0, torch.from_numpy(np.flatnonzero(self.parents >= 0)), vectors)
