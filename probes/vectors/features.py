"""Word vectors through a memory-mapped cache."""

import os
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import accumulate
from typing import Protocol

from torch import Tensor
from tqdm import tqdm

from hyperbolic.probes.errors import InputError
from hyperbolic.probes.store.atomic import remove_partials
from hyperbolic.probes.store.cache import USERS, WRITER
from hyperbolic.probes.store.disk import cache_folder, check_space, explaining_full_disk
from hyperbolic.probes.store.hashes import content_hash
from hyperbolic.probes.store.locks import locked
from hyperbolic.probes.vectors.encoder import Encoder, Text
from hyperbolic.probes.vectors.entry import Entry

# A long step finds sentences of like lengths for its batches, but is held in memory.
_WORDS_PER_STEP, _NUMBERS_PER_STEP = 16_384, 1 << 26


class Source(Protocol):
    """What gives word vectors: a model, a file or arrays."""

    name: str

    @property
    def revision(self) -> str:
        """Changes whenever the vectors would."""

    @property
    def width(self) -> int: ...

    def check_layers(self, layers: Sequence[int]) -> None: ...

    def vectors_of(
        self, text: Text, numbers: Sequence[int], layers: Sequence[int]
    ) -> Sequence[Tensor | Sequence[Tensor]]:
        """For each sentence `text[number]`, and in it for each layer: (words, width)."""


class Features:
    """The entries for some layers of a text. `cache_dtype` is by default an encoder's own."""

    def __init__(
        self, text: Text, source: Source, layers: Sequence[int], cache_dtype: str | None = None
    ) -> None:
        if not text:
            raise InputError("there are no sentences to encode")
        self.text, self.source = text, source
        key = {"text": content_hash([list(words) for words in text]), "revision": source.revision}
        if isinstance(source, Encoder):
            key, cache_dtype = key | source.variant, cache_dtype or source.encoding.cache_dtype
            key |= {"encoder": str(source.version)}
        if cache_dtype and cache_dtype != "float32":
            key["cache_dtype"] = cache_dtype
        offsets = [0, *accumulate(map(len, text))]
        self._queue = sorted(range(len(text)), key=lambda i: -len(text[i]))
        self.entries = {
            layer: Entry(source.name, key | {"layer": layer}, offsets, self._queue)
            for layer in sorted(layers)
        }
        self._words_before = [0, *accumulate(len(text[i]) for i in self._queue)]
        if missing := self._missing():  # What is cached needs no look at the source.
            source.check_layers(list(missing))

    def bytes_needed(self) -> int:
        words = self._words_before
        return sum(
            (words[-1] - words[entry.sentences_done()]) * self.source.width * entry.dtype.itemsize
            for entry in self._missing().values()
        )

    def read(self) -> dict[int, Tensor]:
        """Each layer's vectors. They are mapped into memory, and so outlast an eviction."""
        with self.filled() as entries:
            return {layer: entry.read() for layer, entry in entries.items()}

    @contextmanager
    def filled(self, is_temporary: bool = False) -> Iterator[dict[int, Entry]]:
        """Extract what the cache lacks, all layers in one pass. None is evicted in the block."""
        with ExitStack() as all_holds:
            holds = {entry: all_holds.enter_context(ExitStack()) for entry in self.entries.values()}
            with explaining_full_disk(cache_folder()):
                for entry in filter(_may_be_evicted, holds):
                    holds[entry].enter_context(locked(entry.folder / USERS, shared=True))
                self._fill(is_temporary)
            for entry, hold in holds.items():
                if not entry.is_temporary():  # Each lock takes one of a limited number of files.
                    hold.close()
            yield self.entries

    def _fill(self, is_temporary: bool) -> None:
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
        queue, words, source = self._queue, self._words_before, self.source
        done = min(entry.sentences_done() for entry in entries.values())
        size = min(_WORDS_PER_STEP, _NUMBERS_PER_STEP // (len(entries) * source.width) + 1)
        with tqdm(desc="encoding", unit="word", total=words[-1], initial=words[done]) as bar:
            while done < len(queue):
                stop = min(bisect_left(words, words[done] + size), len(queue))
                step = queue[done:stop]
                found = source.vectors_of(self.text, step, list(entries))
                for k, entry in enumerate(entries.values()):
                    vectors = {i: layers[k] for i, layers in zip(step, found, strict=True)}
                    entry.write(vectors, stop, is_temporary)
                bar.update(words[stop] - words[done])
                done = stop


def _may_be_evicted(entry: Entry) -> bool:
    """One that is complete for good is not, and nor is one in a cache that is read-only."""
    state = entry.state()
    if state.get("sentences_done") != len(entry.queue):
        return True
    is_read_only = not os.access(entry.folder.parent, os.W_OK)
    return bool(state.get("is_temporary")) and not is_read_only


def word_vectors(sentences: Text, encoder: Source, layers: Sequence[int]) -> dict[int, Tensor]:
    """Map each layer to the packed (words, width) vectors, encoding only what the cache lacks."""
    return Features(sentences, encoder, layers).read()
