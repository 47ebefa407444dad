"""The definition of `tree_cross_entropy`, from all the distances of a few words at a time."""

import math
from functools import partial

import torch
from torch import Tensor

from hyperbolic.kernels.interface import working_dtype
from hyperbolic.kernels.reference import logsumexp, losses, pairs
from hyperbolic.kernels.reference.parts import Computation, Part


def _path_lengths(depth: Tensor, rows: slice) -> Tensor:
    """Return the path lengths from some words of a tree to all of its words, in preorder."""
    later = losses.paths_to_later_words(depth, rows)
    # An earlier word j meets word i one level above the shallowest of the words j + 1 to i.
    position = torch.arange(len(depth), device=depth.device)
    between = torch.where(position < position[rows, None], depth.roll(-1), len(depth))
    shallowest = between.flip(-1).cummin(-1).values.flip(-1)
    return torch.where(later < 0, depth[rows, None] + depth - 2 * (shallowest - 1), later)


def tree_cross_entropy(
    x: Tensor, order: Tensor, depth: Tensor, offsets: Tensor, temperature: Tensor, c: Tensor,
    geometry: str, squared: bool, decay: float, reduction: str,
) -> Computation:  # fmt: skip
    trees = len(offsets) - 1

    def compute(
        tree: slice, words: slice, rows: slice, x: Tensor, temperature: Tensor, c: Tensor
    ) -> Tensor:
        x, c = x[order[words] - words.start], c[tree].sum() if c.ndim else c
        paths = _path_lengths(depth[words], rows)
        is_other = paths > 0
        d = pairs.distances_where(is_other, x[rows], x, c, geometry, squared)
        logits = logsumexp.logits_of(d, temperature)
        if len(x) < 2:  # This is 0, in a form that has derivatives.
            return logits.sum().expand(min(trees, 1))
        q = torch.where(is_other, decay ** (paths - 1).clamp(min=0).double(), 0)
        log_p = logits - torch.where(is_other, logits, -math.inf).logsumexp(-1, keepdim=True)
        return -(q / q.sum(-1, keepdim=True) * log_p).sum().view(1) / len(x)

    parts = [
        Part(partial(compute, tree, words, rows), words, tree)
        for tree, words, rows in losses.tree_blocks(offsets, x.shape[1])
    ]
    of_trees = Computation((x, temperature, c), (trees,), torch.float64, parts)
    count = (offsets.diff() > 1).sum().clamp(min=1)
    return logsumexp.reduced(of_trees, reduction, count, working_dtype(x))
