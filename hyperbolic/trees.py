"""Batches of trees, checked and laid out for the kernels of `tree_loss`."""

import copy
from collections.abc import Sequence
from itertools import accumulate, pairwise

import torch
from torch import Tensor

from hyperbolic._core import checks
from hyperbolic.kernels.reference.losses import paths_to_later_words


class Trees:
    """A batch of trees, prepared for `tree_loss`. Each tree is a sentence, whose nodes are words.

    Preparation takes time linear in the words. To do it only once, prepare a whole corpus, and take
    batches from it with `select` or `split`. `len(trees)` is the number of sentences.

    Args:
        parents: Each word's parent, `(words,)`, for the words of all sentences, one after another.
            A parent is an index within the word's sentence, or -1 for the root.
        lengths: Each sentence's number of words, `(sentences,)`. Without it, there is one tree.

    Attributes:
        lengths: Each sentence's number of words.

    Raises:
        ValueError: A sentence has a cycle, a second root or an index out of range. The message
            names the sentence.

    Example:
        >>> import hyperbolic
        >>> trees = hyperbolic.Trees([1, -1, 1, -1, 0], lengths=[3, 2])
        >>> len(trees), trees.depths
        (2, tensor([1, 0, 1, 0, 1]))
        >>> trees.path_lengths(0).tolist()
        [[0, 1, 2], [1, 0, 1], [2, 1, 0]]
    """

    lengths: tuple[int, ...]
    nonempty: int  # the number of sentences that have words
    offsets: Tensor  # (sentences + 1,) where each sentence starts
    order: Tensor  # (words,) the words in depth-first preorder: each before its descendants
    preorder_depths: Tensor  # (words,) the depth of each word of `order`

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
        """The device that holds the trees."""
        return self.order.device

    @property
    def depths(self) -> Tensor:
        """The number of edges between each word and its root, `(words,)`."""
        return torch.empty_like(self.order).index_copy_(0, self.order, self.preorder_depths)

    def to(self, device: torch.device | str) -> "Trees":
        """Copy the trees to a device. `tree_loss` needs them where its points are.

        Args:
            device: The device to copy them to.

        Returns:
            The same trees, on that device.
        """
        moved = copy.copy(self)
        is_upload = torch.device(device).type == "cuda"  # An upload need not wait for the GPU.
        moved.offsets, moved.order, moved.preorder_depths = (
            array.to(device, non_blocking=is_upload)
            for array in (self.offsets, self.order, self.preorder_depths)
        )
        return moved

    def select(self, sentences: Tensor | Sequence[int]) -> tuple["Trees", Tensor]:
        """Take some sentences as a new batch.

        Args:
            sentences: The indices of the sentences, `(K,)`, in the order that they are to have.

        Returns:
            The new batch, and the indices that its words have in this one, with which to select
            their vectors.

        Raises:
            IndexError: An index is negative or too large.

        Example:
            >>> import hyperbolic
            >>> batch, words = hyperbolic.Trees([1, -1, 1, -1, 0], [3, 2]).select([1])
            >>> batch.lengths, words
            ((2,), tensor([3, 4]))
        """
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
        """Cut the trees into consecutive batches. Nothing moves between the host and the device.

        Args:
            size: The number of sentences in a batch, of which the last may have fewer. It may also
                be a list of each batch's size, which must sum to the number of sentences.

        Returns:
            The batches, in order.
        """
        if isinstance(size, Sequence):
            if sum(size) != len(self) or min(size, default=1) < 1:
                raise ValueError(f"sizes must be at least 1, and sum to the {len(self)} sentences")
            cuts = [*accumulate(size, initial=0)]
        elif getattr(size, "ndim", 0):
            raise TypeError(f"size must be an integer or a list, got {type(size).__name__}")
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
        """Compute one sentence's path lengths, which are the targets that `tree_loss` never stores.

        Args:
            sentence: The index of the sentence. A negative one counts from the end.

        Returns:
            The number of edges between each two of its `n` words, `(n, n)`.

        Raises:
            IndexError: There is no such sentence.
        """
        if not -len(self) <= sentence < len(self):
            raise IndexError(f"there is no sentence {sentence}: the batch has {len(self)}")
        sentence = range(len(self))[sentence]
        start, end = self.offsets[sentence : sentence + 2].tolist()
        depth = self.preorder_depths[start:end]
        position = (self.order[start:end] - start).argsort()
        paths = paths_to_later_words(depth, slice(None)).clamp(min=0)
        return (paths + paths.T)[position][:, position]


def _preorder(parents: list[int], sentence: int) -> list[tuple[int, int]]:
    """Check one tree, and return each word with its depth, in depth-first preorder."""
    children: list[list[int]] = [[] for _ in range(len(parents) + 1)]  # Index -1 holds the roots.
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
        unreached = min(set(range(len(parents))) - {word for word, _ in visited})
        problem = (
            f"word {unreached} is in or below a cycle" if roots else "there is a cycle and no root"
        )
        raise ValueError(f"sentence {sentence}: {problem}")
    return visited
