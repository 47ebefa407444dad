"""Word vectors with their trees, cut into batches."""

import copy
import math
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

import hyperbolic
from hyperbolic.probes.errors import InputError
from hyperbolic.probes.structural.recipe import MOST_TIMES_THE_MEDIAN, typical_length

_GPU_SHARE = 0.5  # One split's vectors may take this share of a GPU's free memory.
_SAMPLE_WORDS = 4096

Batch = tuple[Tensor, hyperbolic.Trees]


class Examples:
    """Word vectors (words, width) with their trees, served in batches on a device.

    On a GPU the vectors stay there if they fit, and are streamed if not. A vector that is far
    longer than the median is served shortened. The tensor that is given never changes.
    """

    _served: Tensor | None = None
    _longest: float | None = None  # Vectors are shortened to this, if any are longer.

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
        if (lengths > (longest := MOST_TIMES_THE_MEDIAN * typical_length(lengths))).any():
            self._longest = longest

    def __len__(self) -> int:
        return len(self.trees if self._served is None else self._served)

    def only(self, sentences: Tensor) -> "Examples":
        """Return examples that serve just those sentences. No vector is copied."""
        part = copy.copy(self)
        part._served = self._numbers(sentences)
        return part

    def lengths(self, order: Tensor) -> list[int]:
        """Return the number of words in each of these sentences."""
        return [self.trees.lengths[number] for number in self._numbers(order).tolist()]

    def sample(self) -> Batch:
        """Return a few thousand words in whole sentences, taken evenly from all that are served."""
        order = torch.arange(len(self))
        step = math.ceil(sum(self.lengths(order)) / _SAMPLE_WORDS)
        order = order[::step]
        return next(self.batches(order, [len(order)]))

    def batches(self, order: Tensor, sizes: Sequence[int]) -> Iterator[Batch]:
        """Serve the sentences in `order`, as many to a batch as `sizes` says.

        All indices go to the device first, so that no step waits for a copy.
        """
        trees, words = self.trees.select(self._numbers(order))
        batches = trees.to(self.device).split(sizes)
        words = words.to(self.vectors.device, non_blocking=True)
        is_streamed = self.vectors.is_cpu and self.device.type == "cuda"
        for batch, rows in zip(batches, words.split([len(b.order) for b in batches]), strict=True):
            vectors = self.vectors.index_select(0, rows).float()
            if is_streamed:
                vectors = vectors.pin_memory()
            vectors = vectors.to(self.device, non_blocking=True)
            yield (vectors if self._longest is None else _shortened(vectors, self._longest)), batch

    def _numbers(self, order: Tensor) -> Tensor:
        return order if self._served is None else self._served[order]


def _shortened(vectors: Tensor, longest: float) -> Tensor:
    lengths: Tensor = vectors.norm(dim=1, keepdim=True)
    return vectors * (longest / lengths).clamp(max=1)


def sizes_by_words(lengths: Sequence[int], words: int) -> list[int]:
    """Cut sentences of these lengths into batches of about `words` words, and count each one's.

    The batches are as even as whole sentences allow, so that no small one is left at the end.
    """
    ends = np.cumsum(lengths)
    marks = np.linspace(0, ends[-1], math.ceil(ends[-1] / words) + 1)[1:-1]
    cuts = np.searchsorted(ends, marks) + 1
    sizes: list[int] = np.diff(np.unique([0, *cuts, len(ends)])).tolist()
    return sizes
