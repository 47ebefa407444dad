"""A memory-mapped cache of word vectors.

An entry is a folder with `vectors.f32`, little-endian float32 rows in sentence order, and
`entry.json`, which counts the sentences that are safely on disk. The count only moves after
the vectors are synced, so a killed extraction resumes from it and is never read as complete.
"""

import json
import os
from bisect import bisect_left
from collections.abc import Sequence
from contextlib import ExitStack
from itertools import accumulate
from typing import Protocol

import torch
from filelock import FileLock
from torch import Tensor
from tqdm import tqdm

from hyperbolic.probes.errors import InputError
from hyperbolic.probes.storage import (
    cache_folder,
    check_space,
    content_hash,
    explaining_full_disk,
    write_json,
)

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


class Entry:
    """One layer of one text. Another process that sees the cache can `read` a copy of it."""

    def __init__(self, source: Source, layer: int, text_hash: str, offsets: list[int]) -> None:
        self.key = {
            "format": FORMAT,
            "text": text_hash,
            "revision": source.revision,
            "layer": layer,
        }
        self.model = source.name
        self.folder = cache_folder().absolute() / "features" / content_hash(self.key)[:32]
        self.vectors = self.folder / "vectors.f32"
        self.offsets = offsets

    def progress(self) -> tuple[int, int]:
        """The sentences done and the width; zeros if the entry is missing or damaged."""
        try:
            state = json.loads((self.folder / "entry.json").read_text(encoding="utf-8"))
            if self.vectors.stat().st_size == self.offsets[-1] * state["width"] * _ITEM_BYTES:
                return state["sentences_done"], state["width"]
        except (FileNotFoundError, ValueError, KeyError, TypeError):
            pass
        return 0, 0

    def is_complete(self) -> bool:
        return self.progress()[0] == len(self.offsets) - 1

    def write(self, vectors: dict[int, Tensor], done: int) -> None:
        width = next(iter(vectors.values())).shape[1]
        if done == len(vectors):  # Starting afresh: an older count must not outlive its vectors.
            (self.folder / "entry.json").unlink(missing_ok=True)
        self.vectors.touch()
        with self.vectors.open("r+b") as file:
            file.truncate(self.offsets[-1] * width * _ITEM_BYTES)
            for sentence, rows in vectors.items():
                file.seek(self.offsets[sentence] * width * _ITEM_BYTES)
                file.write(rows.numpy().astype("<f4").tobytes())
            file.flush()
            os.fsync(file.fileno())
        state = {"model": self.model, "words": self.offsets[-1], "width": width}
        write_json(self.folder / "entry.json", self.key | state | {"sentences_done": done})

    def read(self) -> Tensor:
        if not self.is_complete():
            raise InputError(f"{self.folder} was cleared, or is not on storage that is shared")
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
        self.entries = {layer: Entry(source, layer, text_hash, offsets) for layer in sorted(layers)}
        self._queue = sorted(range(len(text)), key=lambda i: -len(text[i]))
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
