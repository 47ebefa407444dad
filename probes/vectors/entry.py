"""Reads and writes one entry of the cache, which holds one layer's vectors for one text.

An entry is a folder with two files. `vectors.f32` or `vectors.bf16` has a little-endian row for
each word, in the order of the text. `entry.json` counts the sentences that are safely on disk, and
has their checksum. The count is updated only after the vectors are synced, so a killed extraction
resumes from it and is never mistaken for a complete one.
"""

import json
import logging
import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import reduce
from operator import xor
from typing import Any

import numpy as np
import torch
import xxhash
from torch import Tensor

from hyperbolic.probes.errors import InputError
from hyperbolic.probes.store import Array
from hyperbolic.probes.store.atomic import json_bytes, write_bytes
from hyperbolic.probes.store.disk import cache_folder
from hyperbolic.probes.store.hashes import content_hash

logger = logging.getLogger(__name__)

FORMAT = 1
_FILES = {torch.float32: "vectors.f32", torch.bfloat16: "vectors.bf16"}


def _checksum(sentences: Iterable[tuple[int, Array]]) -> int:
    """Return the XOR of the sentences' hashes, which can be updated as more sentences are written.

    Each hash is seeded with its sentence's index, so that swapping two sentences changes the sum.
    """
    return reduce(xor, (xxhash.xxh3_64_intdigest(rows.data, i) for i, rows in sentences), 0)


class Entry:
    """A handle on one cache entry. It can be sent to another process that sees the same cache."""

    def __init__(
        self, model: str, key: Mapping[str, Any], offsets: list[int], queue: list[int]
    ) -> None:
        """Locate the entry, without touching the disk.

        Args:
            model: The name of the vectors' source, which `hyperbolic cache` shows.
            key: Everything that the vectors depend on. Its hash names the folder.
            offsets: The index of each sentence's first word, followed by the total number of words.
            queue: The sentences' indices, in the order in which they are written.
        """
        self.model, self.key = model, {"format": FORMAT, **key}
        self.dtype: torch.dtype = getattr(torch, key.get("cache_dtype", "float32"))
        self.folder = cache_folder().absolute() / "features" / content_hash(self.key)[:32]
        self.vectors = self.folder / _FILES[self.dtype]
        self.offsets, self.queue = offsets, queue
        self._checked: dict[tuple[int, ...], bool] = {}
        self._written = 0, 0  # This holds the number of sentences written, and their checksum.

    def state(self) -> dict[str, Any]:
        """Return the content of `entry.json`, or `{}` if the entry is missing or damaged."""
        with suppress(FileNotFoundError, ValueError, KeyError, TypeError):
            state = dict(json.loads((self.folder / "entry.json").read_text(encoding="utf-8")))
            file = self.vectors.stat()
            has_size = file.st_size == self.bytes_at(state["width"])
            if has_size and self._checksum_matches(state, file.st_mtime_ns):
                return state
        return {}

    def is_temporary(self) -> bool:
        """Return whether a sweep that is short of disk space may evict the entry."""
        return bool(self.state().get("is_temporary"))

    def is_debris(self) -> bool:
        """Return whether the folder exists but cannot be resumed, as after a killed eviction."""
        return self.folder.exists() and not self.state()

    def bytes_at(self, width: int) -> int:
        """Return the size of the complete file for vectors of this width."""
        return self.offsets[-1] * width * self.dtype.itemsize

    def sentences_done(self) -> int:
        return int(self.state().get("sentences_done", 0))

    def is_complete(self) -> bool:
        return self.sentences_done() == len(self.queue)

    def write(self, vectors: dict[int, Tensor], done: int, is_temporary: bool) -> None:
        """Write more sentences, and then record the progress in `entry.json`.

        Args:
            vectors: The new sentences' vectors (words, width), by the index of the sentence.
            done: How many sentences of the queue are finished, including these.
            is_temporary: Whether a sweep may evict the entry.
        """
        width, before = next(iter(vectors.values())).shape[1], done - len(vectors)
        if before == 0:  # On a fresh start, the old count must go before its vectors do.
            (self.folder / "entry.json").unlink(missing_ok=True)
        if self._written[0] != before:
            self._written = before, self._checksum_on_disk(before)
        arrays = {
            sentence: rows.to(self.dtype).contiguous().view(torch.uint8).numpy()
            for sentence, rows in vectors.items()
        }
        self.vectors.touch()
        with self.vectors.open("r+b") as file:
            file.truncate(self.bytes_at(width))
            for sentence, rows in arrays.items():
                file.seek(self.offsets[sentence] * rows.shape[1])
                file.write(rows.data)
            file.flush()
            os.fsync(file.fileno())
        self._written = done, self._written[1] ^ _checksum(arrays.items())
        state = {"model": self.model, "words": self.offsets[-1], "width": width}
        state |= {"sentences_done": done, "checksum": f"{self._written[1]:016x}"}
        state["is_temporary"] = is_temporary
        write_bytes(self.folder / "entry.json", json_bytes(self.key | state))

    def read(self) -> Tensor:
        """Map the complete entry into memory, as a tensor (words, width)."""
        if not self.is_complete():
            raise InputError(f"{self.vectors} was cleared or damaged, or is not on shared storage")
        size = self.vectors.stat().st_size // self.dtype.itemsize
        mapped = torch.from_file(str(self.vectors), False, size, dtype=self.dtype)
        return mapped.view(self.offsets[-1], -1)

    def _checksum_matches(self, state: dict[str, Any], modified: int) -> bool:
        """Verify the checksum. The result is remembered until either of the two files changes."""
        done = state["sentences_done"]
        if (key := (done, expected := int(state["checksum"], 16), modified)) not in self._checked:
            self._checked[key] = self._checksum_on_disk(done) == expected
            if not self._checked[key]:
                logger.warning(f"{self.vectors} is damaged: it fails its checksum")
        return self._checked[key]

    def _checksum_on_disk(self, done: int) -> int:
        """Compute the checksum of the first `done` sentences of the queue from the file."""
        if done == 0:
            return 0
        words = np.asarray(np.memmap(self.vectors, np.uint8, "r")).reshape(self.offsets[-1], -1)
        starts = self.offsets
        return _checksum((i, words[starts[i] : starts[i + 1]]) for i in sorted(self.queue[:done]))
