"""Minimum spanning trees of dense distances, by Prim's algorithm, which needs no copy of them."""

import numpy as np

from hyperbolic.probes.store import Array


def spanning_trees(distances: Array, counts: Array, roots: Array | None = None) -> Array:
    """From (sentences, n, n), each word's parent in the tree over the words that count.

    The root, by default the first of those, has -1, and so has a word that does not count.
    """
    size = counts.shape[1]
    sentences, words = np.arange(len(counts)), np.arange(size)
    parents, is_outside = np.full(counts.shape, -1), counts.copy()
    latest = counts.argmax(1) if roots is None else roots
    # An edge is a complex number: its length, and its place among all pairs. NumPy orders them by
    # both in turn, so a tie goes to the earlier pair, and the tree does not depend on its root.
    shortest = np.full(counts.shape, np.inf, complex)
    for _ in range(counts.sum(1).max() - 1):
        is_outside[sentences, latest] = False
        places = np.minimum(words, latest[:, None]) * size + np.maximum(words, latest[:, None])
        edges = distances[sentences, latest] + 1j * places
        shortest = np.where(is_outside, np.minimum(shortest, edges), np.inf)
        latest = shortest.argmin(1)
        other_end = sum(np.divmod(shortest[sentences, latest].imag.astype(int), size)) - latest
        grows = is_outside[sentences, latest]
        parents[sentences[grows], latest[grows]] = other_end[grows]
    return parents
