"""Serves word vectors from a memory-mapped cache, and computes those that the cache lacks."""

import os
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import accumulate
from typing import Protocol

from torch import Tensor
from tqdm import tqdm

from hyperbolic.probes.data.passages import Passage
from hyperbolic.probes.errors import InputError
from hyperbolic.probes.store.atomic import remove_partials
from hyperbolic.probes.store.cache import USERS, WRITER
from hyperbolic.probes.store.disk import cache_folder, check_space, explaining_full_disk
from hyperbolic.probes.store.hashes import content_hash
from hyperbolic.probes.store.locks import locked
from hyperbolic.probes.vectors.encoder import Encoder, Text
from hyperbolic.probes.vectors.entry import Entry

# Vectors are encoded and written in steps. A larger step has more sentences of similar length to
# batch together, but all its vectors are held in memory.
_WORDS_PER_STEP, _NUMBERS_PER_STEP = 16_384, 1 << 26


class Source(Protocol):
    """A source of word vectors: a model, a file or arrays."""

    name: str

    @property
    def revision(self) -> str:
        """A string that changes whenever the vectors would change."""

    @property
    def width(self) -> int: ...

    def check_layers(self, layers: Sequence[int]) -> None: ...

    def vectors_of(
        self, text: Text, numbers: Sequence[int], layers: Sequence[int]
    ) -> Sequence[Tensor | Sequence[Tensor]]:
        """Return the vectors (words, width) of each sentence `text[number]`, at each layer."""


class Features:
    """The cache entries for some layers of a text. `cache_dtype` defaults to the encoder's."""

    def __init__(
        self, text: Text, source: Source, layers: Sequence[int], cache_dtype: str | None = None
    ) -> None:
        if not text:
            raise InputError("there are no sentences to encode")
        self.text, self.source = text, source
        content = [vars(part) if isinstance(part, Passage) else list(part) for part in text]
        key = {"text": content_hash(content), "revision": source.revision}
        if isinstance(source, Encoder):
            key, cache_dtype = key | source.variant, cache_dtype or source.encoding.cache_dtype
            key |= {"encoder": str(source.version)}
        if isinstance(text[0], Passage):
            key["spacing"] = "written"
        if cache_dtype and cache_dtype != "float32":
            key["cache_dtype"] = cache_dtype
        offsets = [0, *accumulate(map(len, text))]
        self._queue = sorted(range(len(text)), key=lambda i: -len(text[i]))
        self.entries = {
            layer: Entry(source.name, key | {"layer": layer}, offsets, self._queue)
            for layer in sorted(layers)
        }
        self._words_before = [0, *accumulate(len(text[i]) for i in self._queue)]
        if missing := self._missing():  # If all layers are cached, the source is never loaded.
            source.check_layers(list(missing))

    def bytes_needed(self) -> int:
        """Return the disk space that the vectors which are still missing will take."""
        words = self._words_before
        return sum(
            (words[-1] - words[entry.sentences_done()]) * self.source.width * entry.dtype.itemsize
            for entry in self._missing().values()
        )

    def read(self) -> dict[int, Tensor]:
        """Return each layer's vectors. They are memory-mapped, so they survive an eviction."""
        with self.filled() as entries:
            return {layer: entry.read() for layer, entry in entries.items()}

    @contextmanager
    def filled(self, is_temporary: bool = False) -> Iterator[dict[int, Entry]]:
        """Compute the missing layers in one pass, and yield the entries by layer.

        No process can evict them during the `with` block. If `is_temporary` is true, a sweep that
        is short of disk space may evict the new entries afterwards.
        """
        with ExitStack() as stack:
            locks = {entry: stack.enter_context(ExitStack()) for entry in self.entries.values()}
            with explaining_full_disk(cache_folder()):
                for entry in filter(_may_be_evicted, locks):
                    locks[entry].enter_context(locked(entry.folder / USERS, shared=True))
                self._fill(is_temporary)
            for entry, lock in locks.items():
                # Release needless locks, as each uses a file descriptor.
                if not entry.is_temporary():
                    lock.close()
            yield self.entries

    def _fill(self, is_temporary: bool) -> None:
        """Take the write lock of each incomplete entry, and complete those entries."""
        check_space(cache_folder(), self.bytes_needed())
        with ExitStack() as locks:
            for entry in self._missing().values():
                locks.enter_context(locked(entry.folder / WRITER))
                remove_partials([entry.folder / "entry.json"])
            # Another process may have finished while this one waited for a lock.
            if missing := self._missing():
                self._extract(missing, is_temporary)

    def _missing(self) -> dict[int, Entry]:
        return {layer: entry for layer, entry in self.entries.items() if not entry.is_complete()}

    def _extract(self, entries: dict[int, Entry], is_temporary: bool) -> None:
        """Encode the remaining sentences, longest first, and write them after each step."""
        queue, words, source = self._queue, self._words_before, self.source
        done = min(entry.sentences_done() for entry in entries.values())
        size = min(_WORDS_PER_STEP, _NUMBERS_PER_STEP // (len(entries) * source.width) + 1)
        with tqdm(desc="encoding", unit="word", total=words[-1], initial=words[done]) as progress:
            while done < len(queue):
                stop = min(bisect_left(words, words[done] + size), len(queue))
                step = queue[done:stop]
                found = source.vectors_of(self.text, step, list(entries))
                for k, entry in enumerate(entries.values()):
                    vectors = {i: layers[k] for i, layers in zip(step, found, strict=True)}
                    entry.write(vectors, stop, is_temporary)
                progress.update(words[stop] - words[done])
                done = stop


def _may_be_evicted(entry: Entry) -> bool:
    """Return whether an entry needs a lock against eviction.

    A complete entry needs none if it is permanent, or if the cache is read-only.
    """
    state = entry.state()
    if state.get("sentences_done") != len(entry.queue):
        return True
    is_read_only = not os.access(entry.folder.parent, os.W_OK)
    return bool(state.get("is_temporary")) and not is_read_only


def word_vectors(sentences: Text, encoder: Source, layers: Sequence[int]) -> dict[int, Tensor]:
    """Return the vectors of all words in a text, and encode only what the cache lacks.

    Args:
        sentences: The words or the `passage` of each sentence, as for `Encoder.encode`.
        encoder: The `Encoder` that computes the vectors.
        layers: The layers to return, where 0 is the embeddings. All are computed in one pass.

    Returns:
        A dict from each layer to a CPU tensor (words, width), in which the words of all sentences
        are concatenated. The tensor is memory-mapped, and has the encoder's `cache_dtype`.

    Raises:
        InputError: If there are no sentences, a layer does not exist, or the disk is too full.
    """
    return Features(sentences, encoder, layers).read()
