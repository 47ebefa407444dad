"""Trains or loads word vectors, and combines them into bag-of-words sentence vectors."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module
from pathlib import Path
from threading import Event
from typing import Any, NoReturn

import numpy as np
import torch
from scipy.sparse import csr_array
from tqdm import tqdm

from hyperbolic.probes.data.word2vec import read_word_vectors
from hyperbolic.probes.errors import InputError
from hyperbolic.probes.store import Array
from hyperbolic.probes.tense.encoders.corpus import Corpus
from hyperbolic.probes.tense.stages import Arrays, cached

_EPOCHS, _WINDOW, _SIF_A = 5, 5, 1e-3


class _AbandonedError(Exception):
    """Stops a training thread at the end of its epoch, once the caller has stopped waiting."""


def import_gensim(user: str = "this") -> Any:
    """Import `gensim.models`. If it is missing, the error says that `user` needs it."""
    try:
        return import_module("gensim.models")
    except ImportError as error:
        raise InputError(
            f"{user} needs gensim, which is missing ({error}). It has no build for Python 3.14 "
            "or later: use an earlier Python, or choose other encoders"
        ) from error


class _Progress:
    """A callback for gensim, which advances the progress bar and can cancel the training."""

    def __init__(self, bar: "tqdm[NoReturn]") -> None:
        self.bar, self.abandoned = bar, Event()

    def on_epoch_end(self, model: object) -> None:
        if self.abandoned.is_set():
            raise _AbandonedError
        self.bar.update()

    def on_epoch_begin(self, model: object) -> None:
        pass

    on_train_begin = on_train_end = on_epoch_begin


def train_skipgrams(corpus: Corpus, tables: Sequence[tuple[int, int]]) -> None:
    """Train and cache word vectors for several (size, seed) pairs in parallel.

    Each training has one thread, because gensim's results are not reproducible with more.
    """
    with (
        tqdm(desc="word vectors", total=_EPOCHS * len(tables), unit="epoch") as bar,
        ThreadPoolExecutor(torch.get_num_threads()) as pool,
    ):
        progress = _Progress(bar)

        def train(table: tuple[int, int]) -> None:
            skipgram(corpus, *table, [progress])

        try:
            list(pool.map(train, sorted(tables, reverse=True)))
        finally:
            progress.abandoned.set()
        bar.update(_EPOCHS * len(tables) - bar.n)  # Cached tables ran no epochs.


def skipgram(corpus: Corpus, size: int, seed: int, callbacks: Sequence[_Progress] = ()) -> Array:
    """Return word vectors (words, size), trained by skip-gram with hierarchical softmax."""

    def train() -> Arrays:
        if np.count_nonzero(corpus.counts) < 2:
            raise InputError("the corpus has only one word")
        options = {"sg": 1, "hs": 1, "negative": 0, "window": _WINDOW, "min_count": 1, "workers": 1}
        model = import_gensim().Word2Vec(vector_size=size, seed=seed % 2**32, **options)
        counts = zip(corpus.words, corpus.counts.tolist(), strict=True)
        model.build_vocab_from_freq({word: count for word, count in counts if count})
        model.train(corpus, total_examples=len(corpus), epochs=_EPOCHS, callbacks=callbacks)
        return {"vectors": _table(model.wv, corpus.words, size)}

    return cached("skipgram", [corpus.fingerprint, size, seed], train)["vectors"]


def load_word2vec(path: Path, corpus: Corpus) -> Array:
    """Return word vectors (words, size) from a file, with zeros for a word that it lacks."""
    known = read_word_vectors(path, {*corpus.words, *map(str.capitalize, corpus.words)})
    if not (table := _table(known, corpus.words, len(next(iter(known.values()), ())))).any():
        raise InputError(f"{path} has none of the corpus's words")
    return table


def _table(known: Any, words: list[str], size: int) -> Array:
    """Stack the vectors of `words`, trying each word as it is and then capitalised."""
    table = np.zeros((len(words), size), np.float32)
    for number, word in enumerate(words[1:], 1):  # The unknown word stays zero.
        if found := [form for form in (word, word.capitalize()) if form in known]:
            table[number] = known[found[0]]
    return table


def bag_of_vectors(
    kind: str, sentences: Sequence[Sequence[int]], table: Array, counts: Array, is_train: Array
) -> Array:
    """Return each sentence's sum, mean or SIF (Arora et al., 2017) of its known words' vectors."""
    words = np.concatenate(sentences).astype(np.int64)
    weights = np.asarray(table.any(1), np.float32)
    offsets = np.cumsum([0, *map(len, sentences)])
    bags = csr_array((weights[words], words, offsets), (len(sentences), len(table)))
    if kind == "sif":
        unigram = np.reshape(counts / counts.sum(), (-1, 1))
        table = (table * _SIF_A / (_SIF_A + unigram)).astype(np.float32)
    vectors: Array = bags @ table
    if kind != "sum":
        vectors /= np.reshape(bags.sum(1), (-1, 1)).clip(min=1)
    if kind == "sif":
        train = vectors[is_train].astype(np.float64)
        common = np.linalg.eigh(np.dot(train.T, train))[1][:, -1]
        vectors -= np.outer(vectors @ common, common)
    return vectors
