"""The definitions of `pairwise_loss` and `tree_loss`, and of a tree's path lengths."""

from collections.abc import Iterator
from functools import partial
from itertools import pairwise

import torch
from torch import Tensor

from hyperbolic.kernels.interface import working_dtype
from hyperbolic.kernels.reference import pairs
from hyperbolic.kernels.reference.parts import Computation, Part, nan_unless


def _penalty_sum(
    x: Tensor, y: Tensor, target: Tensor, c: Tensor, geometry: str, squared: bool, l2: bool
) -> Tensor:
    """Sum the penalties of x (..., n, D) against y (..., M, D), unless a target is negative."""
    is_kept = ~(target < 0)
    value = pairs.distances_where(is_kept, x, y, c, geometry, squared)
    residual = value - torch.where(is_kept, target, 0)
    return (residual * (residual if l2 else residual.sign())).sum((-1, -2))


def pairwise_loss(
    x: Tensor, target: Tensor, lengths: Tensor | None, c: Tensor,
    geometry: str, squared: bool, l2: bool, divisor: int,
) -> Computation:  # fmt: skip
    batch, padded, width = x.shape
    words = torch.full((batch,), padded) if lengths is None else lengths
    words = words.to(x.device, torch.float64)
    is_word = torch.arange(padded, device=x.device) < words[:, None]
    pair_counts = nan_unless((words >= 0) & (words <= padded), words.clamp(min=1) ** 2)

    def compute(items: slice, rows: slice, x: Tensor, c: Tensor) -> Tensor:
        is_pair = is_word[items, rows, None] & is_word[items, None, :]
        targets, c = (
            torch.where(is_pair, target[items, rows].double(), -1),
            pairs.of_items(c, items),
        )
        return _penalty_sum(x[:, rows], x, targets, c, geometry, squared, l2) / pair_counts[items]

    parts = [
        Part(partial(compute, items, rows), items, items)
        for items, rows in pairs.blocks(batch, padded, padded, width)
    ]
    return Computation((x, c), (batch,), working_dtype(x), parts).reduced(divisor)


def paths_to_later_words(depth: Tensor, rows: slice) -> Tensor:
    """Return the path lengths from some words of a tree to all words, and -1 to earlier ones.

    The words are in depth-first preorder. For i < j, the lowest common ancestor then lies one level
    above the shallowest of the words i + 1 to j.
    """
    position = torch.arange(len(depth), device=depth.device)
    ahead = position - position[rows, None]
    shallowest = torch.where(ahead > 0, depth, len(depth)).cummin(-1).values
    paths = depth[rows, None] + depth - 2 * (shallowest - 1)
    return torch.where(ahead > 0, paths, ahead.clamp(min=-1))


def tree_blocks(offsets: Tensor, width: int) -> Iterator[tuple[slice, slice, slice]]:
    """Cut packed trees into blocks, each given as its tree, that tree's words, and some of those.

    Even no trees give one block.
    """
    bounds = [int(offset) for offset in offsets]
    for tree, (start, end) in enumerate(pairwise(bounds if len(bounds) > 1 else [0, 0])):
        for _, rows in pairs.blocks(1, end - start, end - start, width):
            yield slice(tree, tree + 1), slice(start, end), rows


def tree_loss(
    x: Tensor, order: Tensor, depth: Tensor, offsets: Tensor, c: Tensor,
    geometry: str, squared: bool, l2: bool, divisor: int,
) -> Computation:  # fmt: skip
    trees = len(offsets) - 1

    def compute(tree: slice, words: slice, rows: slice, x: Tensor, c: Tensor) -> Tensor:
        x, c = x[order[words] - words.start], c[tree].sum() if c.ndim else c
        paths = paths_to_later_words(depth[words], rows)
        total = 2 * _penalty_sum(x[rows], x, paths, c, geometry, squared, l2) / max(len(x), 1) ** 2
        return total.expand(min(trees, 1))  # With no trees, the one part has no entry.

    parts = [
        Part(partial(compute, tree, words, rows), words, tree)
        for tree, words, rows in tree_blocks(offsets, x.shape[1])
    ]
    return Computation((x, c), (trees,), working_dtype(x), parts).reduced(divisor)
