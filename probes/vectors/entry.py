"""One layer of one text in the cache.

An entry is a folder with `vectors.f32` or `vectors.bf16`, little-endian rows in sentence order, and
`entry.json`, which counts the sentences that are safely on disk. The count only moves after
the vectors are synced, so a killed extraction resumes from it and is never read as complete.
Its checksum covers those sentences.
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
    """The XOR of their hashes, each seeded with its number, so that it grows a step at a time."""
    return reduce(xor, (xxhash.xxh3_64_intdigest(rows.data, i) for i, rows in sentences), 0)


class Entry:
    """Another process that sees the cache can `read` a copy of it."""

    def __init__(
        self, model: str, key: Mapping[str, Any], offsets: list[int], queue: list[int]
    ) -> None:
        """`key` is all that the vectors depend on, and `queue` the order of writing sentences."""
        self.model, self.key = model, {"format": FORMAT, **key}
        self.dtype: torch.dtype = getattr(torch, key.get("cache_dtype", "float32"))
        self.folder = cache_folder().absolute() / "features" / content_hash(self.key)[:32]
        self.vectors = self.folder / _FILES[self.dtype]
        self.offsets, self.queue = offsets, queue
        self._verdicts: dict[tuple[int, ...], bool] = {}
        self._written = 0, 0  # how many sentences, and their checksum

    def state(self) -> dict[str, Any]:
        """What `entry.json` says; nothing if the entry is missing or damaged."""
        with suppress(FileNotFoundError, ValueError, KeyError, TypeError):
            state = dict(json.loads((self.folder / "entry.json").read_text(encoding="utf-8")))
            file = self.vectors.stat()
            is_sound = file.st_size == self.bytes_at(state["width"])
            if is_sound and self._agrees(state, file.st_mtime_ns):
                return state
        return {}

    def is_temporary(self) -> bool:
        """Whether a sweep that is short of room may evict it."""
        return bool(self.state().get("is_temporary"))

    def is_debris(self) -> bool:
        """Whether it has files, yet no sentence to go on from, as a kill during eviction leaves."""
        return self.folder.exists() and not self.state()

    def bytes_at(self, width: int) -> int:
        return self.offsets[-1] * width * self.dtype.itemsize

    def sentences_done(self) -> int:
        return int(self.state().get("sentences_done", 0))

    def is_complete(self) -> bool:
        return self.sentences_done() == len(self.queue)

    def write(self, vectors: dict[int, Tensor], done: int, is_temporary: bool) -> None:
        """`vectors` are the last of the `done` first sentences of the queue."""
        width, before = next(iter(vectors.values())).shape[1], done - len(vectors)
        if before == 0:  # Starting afresh: an older count must not outlive its vectors.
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
        if not self.is_complete():
            raise InputError(f"{self.vectors} was cleared or damaged, or is not on shared storage")
        size = self.vectors.stat().st_size // self.dtype.itemsize
        mapped = torch.from_file(str(self.vectors), False, size, dtype=self.dtype)
        return mapped.view(self.offsets[-1], -1)

    def _agrees(self, state: dict[str, Any], modified: int) -> bool:
        """The vectors are read once for each state of the two files."""
        done = state["sentences_done"]
        if (key := (done, expected := int(state["checksum"], 16), modified)) not in self._verdicts:
            self._verdicts[key] = self._checksum_on_disk(done) == expected
            if not self._verdicts[key]:
                logger.warning(f"{self.vectors} is damaged: it fails its checksum")
        return self._verdicts[key]

    def _checksum_on_disk(self, done: int) -> int:
        if done == 0:
            return 0
        words = np.asarray(np.memmap(self.vectors, np.uint8, "r")).reshape(self.offsets[-1], -1)
        starts = self.offsets
        return _checksum((i, words[starts[i] : starts[i + 1]]) for i in sorted(self.queue[:done]))
