"""Computes the path lengths from a few words of a tree, without the matrix of all pairs."""

import torch
from torch import Tensor

from hyperbolic import Trees


def path_lengths_from(tree: Trees, words: Tensor) -> Tensor:
    """Return the number of edges from each of k words to all n words of one tree, as (k, n).

    In depth-first preorder, the lowest common ancestor of the words i < j lies one level above the
    shallowest of the words i + 1 to j.
    """
    depth, positions = tree.preorder_depths, tree.order.argsort()
    count, start = len(depth), positions[words, None]
    position = torch.arange(count, device=tree.device)
    later = torch.where(position > start, depth, count).cummin(-1).values
    earlier = torch.where(position < start, depth.roll(-1), count).flip(-1).cummin(-1).values
    ancestor_depth = torch.minimum(later, earlier.flip(-1)) - 1
    # A word's entry for itself comes out at or below zero.
    return (depth[start] + depth - 2 * ancestor_depth).clamp(min=0)[:, positions]
