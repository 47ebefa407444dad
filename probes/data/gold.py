"""What training and scoring need of a treebank, as arrays, which are quick to send to a worker."""

import zlib
from collections import Counter
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

import hyperbolic
from hyperbolic.probes.data.sentences import Sentence
from hyperbolic.probes.store import Array

PARENT, RELATION, TYPE = range(3)  # the columns of the labels
UNKNOWN = -100  # a relation that a probe was not trained on


class LabelledTrees(hyperbolic.Trees):
    """With the `labels` of their words, which follow them into each batch."""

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
    """`parents` and `counts` have an entry per word. All words count but punctuation.

    If the trees `are_joined` documents, the last word of each is an added root.
    """

    def __init__(self, sentences: Sequence[Sentence], are_joined: bool = False) -> None:
        words = [word for sentence in sentences for word in sentence.words]
        self.ids, self.are_joined = [sentence.id for sentence in sentences], are_joined
        self.parents = np.array([word.parent for word in words], np.int64)
        self.counts = np.array([not word.is_punctuation for word in words], bool)
        self.trees = hyperbolic.Trees(self.parents.tolist(), list(map(len, sentences)))
        numbers: dict[tuple[bool, str], int] = {}  # by whether it is a root's, and by name
        kinds = ((word.parent < 0, word.relation.partition(":")[0]) for word in words)
        self._kinds = np.array([numbers.setdefault(kind, len(numbers)) for kind in kinds], np.int32)
        self._names = list(numbers)
        forms = (word.form.encode(errors="replace") for word in words)
        self._types = np.array(list(map(zlib.crc32, forms)), np.uint32)

    def relations(self) -> list[str]:
        """Without subtypes: the commonest of the roots, and then all those of other words."""
        ((commonest, _),) = Counter(self._kinds[self.parents < 0].tolist()).most_common(1)
        others = sorted(name for is_root, name in self._names if not is_root)
        return [self._names[commonest][1], *others]

    def labels(self, relations: Sequence[str]) -> Array:
        """(words, 3): the parent, the relation's place in that list, and a hash of the form."""
        places = {(at == 0, name): at for at, name in enumerate(relations)}
        known = np.array([places.get(kind, UNKNOWN) for kind in self._names])
        return np.stack([self.parents, known[self._kinds], self._types], 1)

    def trees_for(self, relations: Sequence[str]) -> hyperbolic.Trees:
        if not relations:
            return self.trees
        return LabelledTrees(self.trees, torch.from_numpy(self.labels(relations)))

    def with_added_roots(self, vectors: Tensor) -> Tensor:
        """The vectors of the text's words, with zeros for the roots that are no part of it."""
        if not self.are_joined:
            return vectors
        whole = vectors.new_zeros(len(self.parents), vectors.shape[1])
        return whole.index_copy_(0, torch.from_numpy(np.flatnonzero(self.parents >= 0)), vectors)
