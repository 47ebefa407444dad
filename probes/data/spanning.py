"""Decodes predicted distances into minimum spanning trees.

It uses Prim's algorithm, which needs no copy of the distances, on all sentences of a batch at once.
"""

import numpy as np

from hyperbolic.probes.store import Array


def spanning_trees(distances: Array, is_scored: Array, roots: Array | None = None) -> Array:
    """Return each word's parent in the minimum spanning tree of its sentence's scored words.

    Args:
        distances: The distances between words: (sentences, n, n).
        is_scored: Whether each word belongs in the tree: (sentences, n).
        roots: Each sentence's root: (sentences,). The default is its first scored word.

    Returns:
        An array (sentences, n), which has -1 for the root and for each word that is not scored.
    """
    size = is_scored.shape[1]
    sentences, words = np.arange(len(is_scored)), np.arange(size)
    parents, is_outside = np.full(is_scored.shape, -1), is_scored.copy()
    latest = is_scored.argmax(1) if roots is None else roots
    # An edge is encoded as a complex number, whose real part is its length and whose imaginary part
    # is its index among all pairs. NumPy orders complex numbers lexicographically, so a tie goes to
    # the earlier pair, and the tree does not depend on its root.
    shortest = np.full(is_scored.shape, np.inf, complex)
    for _ in range(is_scored.sum(1).max() - 1):
        is_outside[sentences, latest] = False
        places = np.minimum(words, latest[:, None]) * size + np.maximum(words, latest[:, None])
        edges = distances[sentences, latest] + 1j * places
        shortest = np.where(is_outside, np.minimum(shortest, edges), np.inf)
        latest = shortest.argmin(1)
        other_end = sum(np.divmod(shortest[sentences, latest].imag.astype(int), size)) - latest
        grows = is_outside[sentences, latest]
        parents[sentences[grows], latest[grows]] = other_end[grows]
    return parents
