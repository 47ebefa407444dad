"""Cuts word vectors and their trees into batches, and moves those to the training device."""

import copy
import math
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

import hyperbolic
from hyperbolic.probes.errors import InputError
from hyperbolic.probes.structural import recipe
from hyperbolic.probes.structural.recipe import MAX_LENGTH_OVER_MEDIAN, typical_length

_GPU_SHARE = 0.5  # One split's vectors may take this fraction of a GPU's free memory.
_SAMPLE_WORDS = 4096

Batch = tuple[Tensor, hyperbolic.Trees]


class Examples:
    """A data set of word vectors and their trees, which `fit` reads in batches.

    On a GPU, the vectors are kept in its memory if they fit, and are otherwise copied there batch
    by batch. In a batch, each vector is clipped to 4 times the median length. The tensor that you
    pass is never changed.

    Args:
        vectors: The word vectors of all sentences in a row, of shape (words, width).
        parents: For each sentence, the index of each word's parent, or -1 for the root. It may also
            be a `hyperbolic.Trees`.
        device: The device on which the batches are needed.

    Raises:
        InputError: If there is not exactly one vector for each word.

    Example:
        >>> import torch
        >>> from hyperbolic import probes
        >>> len(probes.Examples(torch.ones(5, 32), [[1, -1, 1], [-1, 0]]))
        2
    """

    _subset: Tensor | None = None  # `only` sets this to the indices of the trees that it keeps.
    _max_length: float | None = None  # This is None if no vector needs to be clipped.

    def __init__(
        self,
        vectors: Tensor,
        parents: Sequence[Sequence[int]] | hyperbolic.Trees,
        device: torch.device | str = "cpu",
    ) -> None:
        if not isinstance(parents, hyperbolic.Trees):
            packed = [parent for tree in parents for parent in tree]
            parents = hyperbolic.Trees(packed, list(map(len, parents)))
        self.trees = parents
        if vectors.ndim != 2 or len(vectors) != sum(self.trees.lengths):
            raise InputError(
                f"the trees have {sum(self.trees.lengths)} words, "
                f"but the vectors have shape {tuple(vectors.shape)}"
            )
        self.device = torch.device(device)
        fits = self.device.type == "cuda" and (
            vectors.nbytes < _GPU_SHARE * torch.cuda.mem_get_info(self.device)[0]
        )
        self.vectors = vectors.detach().to(self.device) if fits else vectors.detach()
        parts = self.vectors.split(_SAMPLE_WORDS)
        lengths = torch.cat([part.float().norm(dim=1, keepdim=True) for part in parts])
        if (lengths > (limit := MAX_LENGTH_OVER_MEDIAN * typical_length(lengths))).any():
            self._max_length = limit

    def __len__(self) -> int:
        return len(self.trees if self._subset is None else self._subset)

    def only(self, sentences: Tensor) -> "Examples":
        """Select some of the sentences, without copying any vector.

        Args:
            sentences: The indices of the sentences, of shape (count,). They may repeat.

        Returns:
            Examples that hold only those sentences, in that order.
        """
        subset = copy.copy(self)
        subset._subset = self._tree_indices(sentences)
        return subset

    def lengths(self, order: Tensor) -> list[int]:
        """Look up the lengths of some sentences.

        Args:
            order: The indices of the sentences, of shape (count,).

        Returns:
            The number of words in each of them.
        """
        return [self.trees.lengths[index] for index in self._tree_indices(order).tolist()]

    def selected_trees(self) -> hyperbolic.Trees:
        """Collect the trees of these examples, which after `only` are not all of `trees`.

        Returns:
            The trees, in order.
        """
        return self.trees if self._subset is None else self.trees.select(self._subset)[0]

    def sample(self) -> Batch:
        """Take evenly spaced sentences that have up to about 4,096 words in all.

        Returns:
            One batch, as its word vectors (words, width) and its trees.
        """
        order = torch.arange(len(self))
        step = math.ceil(sum(self.lengths(order)) / _SAMPLE_WORDS)
        order = order[::step]
        return next(self.batches(order, [len(order)]))

    def batches(self, order: Tensor, sizes: Sequence[int]) -> Iterator[Batch]:
        """Cut sentences into batches on the device.

        The trees of all batches are copied to the device first, so that no step waits for them.

        Args:
            order: The indices of the sentences, of shape (count,).
            sizes: The number of sentences in each batch. They must add up to `count`.

        Yields:
            Each batch, as its word vectors (words, width) in float32 and its trees.
        """
        trees, words = self.trees.select(self._tree_indices(order))
        batches = trees.to(self.device).split(sizes)
        words = words.to(self.vectors.device, non_blocking=True)
        is_streamed = self.vectors.is_cpu and self.device.type == "cuda"
        for batch, rows in zip(batches, words.split([len(b.order) for b in batches]), strict=True):
            vectors = self.vectors.index_select(0, rows).float()
            if is_streamed:
                vectors = vectors.pin_memory()
            vectors = vectors.to(self.device, non_blocking=True)
            yield (
                (vectors if self._max_length is None else _clip_lengths(vectors, self._max_length)),
                batch,
            )

    def _tree_indices(self, order: Tensor) -> Tensor:
        """Convert indices among these examples to indices among all of `trees`."""
        return order if self._subset is None else self._subset[order]


def _clip_lengths(vectors: Tensor, max_length: float) -> Tensor:
    lengths: Tensor = vectors.norm(dim=1, keepdim=True)
    return vectors * (max_length / lengths).clamp(max=1)


def sizes_by_words(lengths: Sequence[int], words: int) -> list[int]:
    """Return the number of sentences in each batch, so that a batch has about `words` words.

    `lengths` are the sentences' lengths in order. The batches are as even as whole sentences allow,
    so that no small one is left at the end.
    """
    ends = np.cumsum(lengths)
    ideal_cuts = np.linspace(0, ends[-1], math.ceil(ends[-1] / words) + 1)[1:-1]
    cuts = np.searchsorted(ends, ideal_cuts) + 1
    sizes: list[int] = np.diff(np.unique([0, *cuts, len(ends)])).tolist()
    return sizes


def parts_by_pairs(batch: Batch) -> list[tuple[Batch, float]]:
    """Cut a batch into parts that have at most `recipe.BATCH_PAIRS` pairs of words, or one tree.

    Each part comes with its fraction of the sentences, which is its weight in the batch's loss.
    """
    vectors, trees = batch
    sizes, pairs = [0], 0
    for length in trees.lengths:
        if pairs and length and pairs + length**2 > recipe.BATCH_PAIRS:
            sizes.append(0)
            pairs = 0
        sizes[-1] += 1
        pairs += length**2
    if len(sizes) == 1:
        return [(batch, 1.0)]
    parts = trees.split(sizes)
    rows = vectors.split([len(part.order) for part in parts])
    return [((x, p), p.nonempty / trees.nonempty) for x, p in zip(rows, parts, strict=True)]
