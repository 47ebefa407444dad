"""Computes the word vectors that initialise an autoencoder, from co-occurrence counts.

Skip-gram factorises a similar matrix (Levy and Goldberg, 2014), but it takes minutes and needs
gensim.
"""

import numpy as np
from scipy import sparse
from sklearn.preprocessing import normalize
from sklearn.utils.extmath import randomized_svd

from hyperbolic.probes.store import Array
from hyperbolic.probes.tense.encoders.corpus import Corpus

_DISTANCES = (-2, -1, 1, 2)
_COMMON_WORDS = 4000  # All rarer words count as one neighbour.
_SMOOTHING = 0.75  # Without it, rare neighbours would decide the vectors.


def word_vectors(corpus: Corpus, size: int, seed: int) -> Array:
    """Return unit vectors (words, size), with zeros for a word that does not occur."""
    information = normalize(_positive_mutual_information(_neighbour_counts(corpus)))
    rank = min(size + 1, *information.shape)
    left, weights, _ = randomized_svd(information, rank, n_iter=3, random_state=seed % 2**32)
    vectors = np.zeros((len(corpus.words), size), np.float32)
    # The first singular vector is common to all words, so it is dropped.
    vectors[:, : rank - 1] = (left * np.sqrt(weights))[:, 1:]
    return np.asarray(normalize(vectors))


def _neighbour_counts(corpus: Corpus) -> sparse.coo_array:
    """Count neighbours, with a row for each word and a column for each neighbour and offset.

    The window also reaches across the ends of sentences.
    """
    neighbours = corpus.tokens.clip(max=_COMMON_WORDS)
    ones, shape = np.ones(len(neighbours), np.float32), (len(corpus.words), neighbours.max() + 1)
    blocks = [
        sparse.csr_array((ones, (corpus.tokens, np.roll(neighbours, distance))), shape)
        for distance in _DISTANCES
    ]
    return sparse.coo_array(sparse.hstack(blocks))


def _positive_mutual_information(counts: sparse.coo_array) -> sparse.csr_array:
    smoothed = counts.sum(0) ** _SMOOTHING
    expected = counts.sum(1)[counts.row] * smoothed[counts.col] / smoothed.sum()
    values = np.log(counts.data / expected).clip(min=0)
    return sparse.csr_array((values, (counts.row, counts.col)), counts.shape)
