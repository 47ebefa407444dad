"""Batches of trees, prepared for `tree_loss`."""

import copy
from collections.abc import Sequence
from itertools import accumulate, pairwise

import torch
from torch import Tensor

from hyperbolic._core import checks
from hyperbolic.kernels.reference.losses import paths_to_later_words


class Trees:
    """A checked, prepared batch of trees.

    `parents` holds, for the words of all sentences in a row, each word's parent as an index within
    its own sentence, or -1 for the root. `lengths` gives the words per sentence; None means one
    tree. A cycle, a second root or an index out of range is a `ValueError` that names the sentence.

    Preparation is linear in the words. To reuse it, prepare a corpus once and `select` from it.
    """

    lengths: tuple[int, ...]
    nonempty: int  # how many sentences have words
    offsets: Tensor  # (sentences + 1,) where each sentence starts
    order: Tensor  # (words,) the word at each position of a depth-first preorder
    preorder_depths: Tensor  # (words,) the depth at each of those positions

    def __init__(
        self, parents: Tensor | Sequence[int], lengths: Tensor | Sequence[int] | None = None
    ) -> None:
        parents = checks.integers("parents", parents)
        words = parents.tolist()
        counts = [len(words)] if lengths is None else checks.integers("lengths", lengths).tolist()
        for sentence, count in enumerate(counts):
            if count < 0:
                raise ValueError(f"sentence {sentence} has a negative length, {count}")
        if sum(counts) != len(words):
            raise ValueError(f"lengths sum to {sum(counts)}, but there are {len(words)} parents")
        order: list[int] = []
        depths: list[int] = []
        for sentence, (start, end) in enumerate(pairwise(accumulate(counts, initial=0))):
            for word, depth in _preorder(words[start:end], sentence):
                order.append(start + word)
                depths.append(depth)
        self._set_lengths(counts, parents.device)
        self.order = parents.new_tensor(order)
        self.preorder_depths = parents.new_tensor(depths)

    def _set_lengths(self, lengths: Sequence[int], device: torch.device) -> None:
        self.lengths = tuple(lengths)
        self.nonempty = len(lengths) - self.lengths.count(0)
        self.offsets = torch.tensor([0, *accumulate(lengths)], device=device)

    def __len__(self) -> int:
        return len(self.lengths)

    def __repr__(self) -> str:
        return f"Trees(sentences={len(self)}, words={len(self.order)}, device={self.device})"

    @property
    def device(self) -> torch.device:
        return self.order.device

    @property
    def depths(self) -> Tensor:
        """Each word's number of edges from its root."""
        return torch.empty_like(self.order).index_copy_(0, self.order, self.preorder_depths)

    def to(self, device: torch.device | str) -> "Trees":
        moved = copy.copy(self)
        is_upload = torch.device(device).type == "cuda"  # which need not wait for the device
        moved.offsets, moved.order, moved.preorder_depths = (
            array.to(device, non_blocking=is_upload)
            for array in (self.offsets, self.order, self.preorder_depths)
        )
        return moved

    def select(self, sentences: Tensor | Sequence[int]) -> tuple["Trees", Tensor]:
        """Those sentences as a batch, and the indices of their words in this one."""
        chosen = checks.integers("sentences", sentences)
        numbers = chosen.tolist()
        if numbers and not 0 <= min(numbers) <= max(numbers) < len(self):
            raise IndexError(f"sentences must be from 0 to {len(self) - 1}")
        batch = copy.copy(self)
        batch._set_lengths([self.lengths[number] for number in numbers], self.device)
        count = sum(batch.lengths)
        shifts = self.offsets[chosen] - batch.offsets[:-1]
        shifts = shifts.repeat_interleave(batch.offsets.diff(), output_size=count)
        words = torch.arange(count, device=self.device) + shifts
        batch.order = self.order[words] - shifts
        batch.preorder_depths = self.preorder_depths[words]
        return batch, words

    def split(self, size: int | Sequence[int]) -> list["Trees"]:
        """Cut the trees into consecutive batches of `size` sentences, or of each size in a list.

        Nothing moves between host and device.
        """
        if isinstance(size, Sequence):
            if sum(size) != len(self) or min(size, default=1) < 1:
                raise ValueError(f"sizes must be at least 1, and sum to the {len(self)} sentences")
            cuts = [*accumulate(size, initial=0)]
        elif size < 1:
            raise ValueError(f"size must be at least 1, got {size}")
        else:
            cuts = [*range(0, len(self), size), len(self)]
        batches, start = [], 0
        for first, last in pairwise(cuts):
            batch = copy.copy(self)
            batch.lengths = self.lengths[first:last]
            batch.nonempty = len(batch.lengths) - batch.lengths.count(0)
            end = start + sum(batch.lengths)
            batch.offsets = self.offsets[first : last + 1] - start
            batch.order = self.order[start:end] - start
            batch.preorder_depths = self.preorder_depths[start:end]
            batches.append(batch)
            start = end
        return batches

    def path_lengths(self, sentence: int = 0) -> Tensor:
        """The (n, n) path lengths of one sentence: the target that `tree_loss` never stores."""
        sentence = range(len(self))[sentence]
        start, end = self.offsets[sentence : sentence + 2].tolist()
        depth = self.preorder_depths[start:end]
        position = (self.order[start:end] - start).argsort()
        paths = paths_to_later_words(depth, slice(None)).clamp(min=0)
        return (paths + paths.T)[position][:, position]


def _preorder(parents: list[int], sentence: int) -> list[tuple[int, int]]:
    """Each word with its depth, depth first and without recursion."""
    children: list[list[int]] = [[] for _ in range(len(parents) + 1)]  # the last is for the roots
    for word, parent in enumerate(parents):
        if not -1 <= parent < len(parents):
            raise ValueError(
                f"sentence {sentence}: the parent of word {word} is {parent}, "
                f"out of range for {len(parents)} words"
            )
        children[parent].append(word)
    roots = children[-1]
    if len(roots) > 1:
        raise ValueError(f"sentence {sentence}: word {roots[1]} is a second root, after {roots[0]}")
    visited, stack = [], [(root, 0) for root in roots]
    while stack:
        word, depth = entry = stack.pop()
        visited.append(entry)
        for child in children[word]:
            stack.append((child, depth + 1))
    if len(visited) < len(parents):
        lost = min(set(range(len(parents))) - {word for word, _ in visited})
        fault = f"word {lost} is in or below a cycle" if roots else "there is a cycle and no root"
        raise ValueError(f"sentence {sentence}: {fault}")
    return visited
