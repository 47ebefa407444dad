"""A memory-mapped cache of word vectors.

An entry is a folder with `vectors.f32`, little-endian float32 rows in sentence order, and
`entry.json`, which counts the sentences that are safely on disk. The count only moves after
the vectors are synced, so a killed extraction resumes from it and is never read as complete.
Its checksum covers those sentences; entries of earlier releases have none.
"""

import json
import os
import sys
from bisect import bisect_left
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from functools import reduce
from itertools import accumulate
from operator import xor
from typing import Any, Protocol

import numpy as np
import torch
import xxhash
from filelock import FileLock
from torch import Tensor
from tqdm import tqdm

from hyperbolic.probes.errors import InputError
from hyperbolic.probes.store import Array
from hyperbolic.probes.store.atomic import json_bytes, write_bytes
from hyperbolic.probes.store.disk import cache_folder, check_space, explaining_full_disk
from hyperbolic.probes.store.hashes import content_hash

FORMAT = 1
_WORDS_PER_STEP = 4096
_ITEM_BYTES = 4

Text = Sequence[Sequence[str]]  # sentences of words


class Source(Protocol):
    """What gives word vectors: a model, a file or arrays."""

    name: str

    @property
    def revision(self) -> str:
        """Changes whenever the vectors would."""

    @property
    def width(self) -> int: ...

    def check_layers(self, layers: Sequence[int]) -> None: ...

    def vectors_of(self, text: Text, numbers: Sequence[int], layers: Sequence[int]) -> list[Tensor]:
        """(layers, words, width) for each sentence `text[number]`."""


def _checksum(sentences: Iterable[tuple[int, Array]]) -> int:
    """The XOR of their hashes, each seeded with its number, so that it grows a step at a time."""
    return reduce(xor, (xxhash.xxh3_64_intdigest(rows.data, i) for i, rows in sentences), 0)


class Entry:
    """One layer of one text. Another process that sees the cache can `read` a copy of it."""

    def __init__(
        self, source: Source, layer: int, text_hash: str, offsets: list[int], queue: list[int]
    ) -> None:
        """`queue` is the order in which the sentences are written."""
        self.key = {
            "format": FORMAT,
            "text": text_hash,
            "revision": source.revision,
            "layer": layer,
        }
        self.model = source.name
        self.folder = cache_folder().absolute() / "features" / content_hash(self.key)[:32]
        self.vectors = self.folder / "vectors.f32"
        self.offsets, self.queue = offsets, queue
        self._verdicts: dict[tuple[int, ...], bool] = {}
        self._written = 0, 0  # how many sentences, and their checksum

    def progress(self) -> tuple[int, int]:
        """The sentences done and the width; zeros if the entry is missing or damaged."""
        try:
            state = json.loads((self.folder / "entry.json").read_text(encoding="utf-8"))
            done, width, file = state["sentences_done"], state["width"], self.vectors.stat()
            if file.st_size != self.offsets[-1] * width * _ITEM_BYTES:
                return 0, 0
            if "checksum" not in state or self._agrees(state, file.st_mtime_ns):
                return done, width
        except (FileNotFoundError, ValueError, KeyError, TypeError):
            pass
        return 0, 0

    def is_complete(self) -> bool:
        return self.progress()[0] == len(self.queue)

    def write(self, vectors: dict[int, Tensor], done: int) -> None:
        """`vectors` are the last of the `done` first sentences of the queue."""
        width, before = next(iter(vectors.values())).shape[1], done - len(vectors)
        if before == 0:  # Starting afresh: an older count must not outlive its vectors.
            (self.folder / "entry.json").unlink(missing_ok=True)
        if self._written[0] != before:
            self._written = before, self._checksum_on_disk(before)
        arrays = {sentence: rows.numpy().astype("<f4", "C") for sentence, rows in vectors.items()}
        self.vectors.touch()
        with self.vectors.open("r+b") as file:
            file.truncate(self.offsets[-1] * width * _ITEM_BYTES)
            for sentence, rows in arrays.items():
                file.seek(self.offsets[sentence] * width * _ITEM_BYTES)
                file.write(rows.data)
            file.flush()
            os.fsync(file.fileno())
        self._written = done, self._written[1] ^ _checksum(arrays.items())
        state = {"model": self.model, "words": self.offsets[-1], "width": width}
        state |= {"sentences_done": done, "checksum": f"{self._written[1]:016x}"}
        write_bytes(self.folder / "entry.json", json_bytes(self.key | state))

    def _agrees(self, state: dict[str, Any], modified: int) -> bool:
        """The vectors are read once for each state of the two files."""
        done, expected = state["sentences_done"], int(state["checksum"], 16)
        if (key := (done, expected, modified)) not in self._verdicts:
            self._verdicts[key] = self._checksum_on_disk(done) == expected
            if not self._verdicts[key]:
                print(f"{self.vectors} is damaged: it fails its checksum", file=sys.stderr)
        return self._verdicts[key]

    def _checksum_on_disk(self, done: int) -> int:
        if done == 0:
            return 0
        words = np.asarray(np.memmap(self.vectors, "<f4", "r")).reshape(self.offsets[-1], -1)
        starts = self.offsets
        return _checksum((i, words[starts[i] : starts[i + 1]]) for i in sorted(self.queue[:done]))

    def read(self) -> Tensor:
        if not self.is_complete():
            raise InputError(f"{self.vectors} was cleared or damaged, or is not on shared storage")
        words, width = self.offsets[-1], self.progress()[1]
        mapped = torch.from_file(str(self.vectors), False, words * width, dtype=torch.float32)
        return mapped.view(words, width)


class Features:
    """The entries for some layers of a text."""

    def __init__(self, text: Text, source: Source, layers: Sequence[int]) -> None:
        if not text:
            raise InputError("there are no sentences to encode")
        self.text, self.source = text, source
        text_hash = content_hash([list(words) for words in text])
        offsets = [0, *accumulate(map(len, text))]
        self._queue = sorted(range(len(text)), key=lambda i: -len(text[i]))
        self.entries = {
            layer: Entry(source, layer, text_hash, offsets, self._queue) for layer in sorted(layers)
        }
        self._words_before = [0, *accumulate(len(text[i]) for i in self._queue)]
        if missing := self._missing():  # What is cached needs no look at the source.
            source.check_layers(list(missing))

    def bytes_needed(self) -> int:
        words = self._words_before
        return sum(
            (words[-1] - words[entry.progress()[0]]) * self.source.width * _ITEM_BYTES
            for entry in self._missing().values()
        )

    def fill(self) -> dict[int, Entry]:
        """Extract what the cache lacks, all layers in one pass."""
        check_space(cache_folder(), self.bytes_needed())
        with explaining_full_disk(cache_folder()), ExitStack() as locks:
            for entry in self._missing().values():
                entry.folder.mkdir(parents=True, exist_ok=True)
                locks.enter_context(FileLock(entry.folder / "lock"))
            # Another process may have finished while this one waited for a lock.
            if missing := self._missing():
                self._extract(missing)
        return self.entries

    def _missing(self) -> dict[int, Entry]:
        return {layer: entry for layer, entry in self.entries.items() if not entry.is_complete()}

    def _extract(self, entries: dict[int, Entry]) -> None:
        queue, words = self._queue, self._words_before
        done = min(entry.progress()[0] for entry in entries.values())
        with tqdm(desc="encoding", unit="word", total=words[-1], initial=words[done]) as bar:
            while done < len(queue):
                stop = min(bisect_left(words, words[done] + _WORDS_PER_STEP), len(queue))
                step = queue[done:stop]
                found = self.source.vectors_of(self.text, step, list(entries))
                for k, entry in enumerate(entries.values()):
                    entry.write({i: rows[k] for i, rows in zip(step, found, strict=True)}, stop)
                bar.update(words[stop] - words[done])
                done = stop


def word_vectors(sentences: Text, encoder: Source, layers: Sequence[int]) -> dict[int, Tensor]:
    """Map each layer to the packed (words, width) vectors, encoding only what the cache lacks."""
    entries = Features(sentences, encoder, layers).fill()
    return {layer: entry.read() for layer, entry in entries.items()}
