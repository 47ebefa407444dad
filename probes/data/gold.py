"""What training and scoring need of a treebank, as arrays, which are quick to send to a worker."""

from collections.abc import Sequence

import numpy as np

import hyperbolic
from hyperbolic.probes.data.sentences import Sentence


class Gold:
    """`parents` and `counts` have an entry per word. All words count but punctuation."""

    def __init__(self, sentences: Sequence[Sentence]) -> None:
        words = [word for sentence in sentences for word in sentence.words]
        self.ids = [sentence.id for sentence in sentences]
        self.parents = np.array([word.parent for word in words], np.int64)
        self.counts = np.array([not word.is_punctuation for word in words], bool)
        self.trees = hyperbolic.Trees(self.parents.tolist(), list(map(len, sentences)))
