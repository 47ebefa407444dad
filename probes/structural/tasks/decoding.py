"""Finds the minimum spanning trees of the distance task, by the quicker method for their length."""

import numpy as np

from hyperbolic.probes.data.spanning import spanning_trees
from hyperbolic.probes.store import Array

_LONG_TREE_WORDS = 256  # From this length on, it is quicker to decode one sentence at a time.


def minimum_spanning_trees(distances: Array, is_scored: Array, roots: Array | None = None) -> Array:
    """Return the parents that `spanning_trees` returns for the same arguments."""
    if is_scored.shape[1] < _LONG_TREE_WORDS:
        return spanning_trees(distances, is_scored, roots)
    roots = is_scored.argmax(1) if roots is None else roots
    return np.stack([_one_tree(*one) for one in zip(distances, is_scored, roots, strict=True)])


def _one_tree(distances: Array, is_scored: Array, root: int) -> Array:
    """Run Prim's algorithm on one sentence, updating only the words that each new word is near.

    A tie between two edges goes to the earlier pair of words.
    """
    size, latest = len(is_scored), root
    parents, dtype = np.full(size, -1), np.result_type(distances.dtype, np.float32)
    # Both arrays hold each waiting word's distance from the tree. For any other word, `shortest`
    # is infinite so that it is never chosen, and `bound` is NaN so that it is never updated.
    shortest = np.full(size, np.inf, dtype)
    bound = np.where(is_scored, shortest, np.nan)
    for _ in range(is_scored.sum() - 1):
        shortest[latest], bound[latest] = np.inf, np.nan
        row = distances[latest]
        (near,) = (row <= bound).nonzero()
        near = near[(row[near] < bound[near]) | (parents[near] > latest)]
        shortest[near] = bound[near] = row[near]
        parents[near] = latest
        (tied,) = (shortest == shortest[shortest.argmin()]).nonzero()
        if len(tied) > 1:
            pairs = np.minimum(tied, parents[tied]) * size + np.maximum(tied, parents[tied])
            tied = tied[pairs.argmin() :]
        latest = tied[0]
    return parents
