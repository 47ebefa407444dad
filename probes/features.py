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

import torch
from filelock import FileLock
from torch import Tensor
from tqdm import tqdm

from hyperbolic.probes.encoder import Encoder
from hyperbolic.probes.errors import InputError
from hyperbolic.probes.storage import cache_folder, content_hash, write_json

FORMAT = 1
_WORDS_PER_STEP = 4096
_ITEM_BYTES = 4


class _Entry:
    def __init__(self, encoder: Encoder, layer: int, text_hash: str, lengths: list[int]) -> None:
        self.key = {
            "format": FORMAT,
            "text": text_hash,
            "revision": encoder.revision,
            "layer": layer,
        }
        self.model = encoder.name
        self.folder = cache_folder() / "features" / content_hash(self.key)[:32]
        self.vectors = self.folder / "vectors.f32"
        self.offsets = [0, *accumulate(lengths)]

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
        words, width = self.offsets[-1], self.progress()[1]
        mapped = torch.from_file(str(self.vectors), False, words * width, dtype=torch.float32)
        return mapped.view(words, width)


def word_vectors(
    sentences: Sequence[Sequence[str]], encoder: Encoder, layers: Sequence[int]
) -> dict[int, Tensor]:
    """Map each layer to the packed (words, width) vectors, encoding only what the cache lacks."""
    encoder.check_layers(layers)
    if not sentences:
        raise InputError("there are no sentences to encode")
    text_hash = content_hash([list(words) for words in sentences])
    lengths = [len(words) for words in sentences]
    entries = {layer: _Entry(encoder, layer, text_hash, lengths) for layer in sorted(layers)}
    with ExitStack() as locks:
        for entry in entries.values():
            if not entry.is_complete():
                entry.folder.mkdir(parents=True, exist_ok=True)
                locks.enter_context(FileLock(entry.folder / "lock"))
        # Another process may have finished while this one waited for a lock.
        if missing := {layer: entry for layer, entry in entries.items() if not entry.is_complete()}:
            _extract(sentences, encoder, missing)
    return {layer: entry.read() for layer, entry in entries.items()}


def _extract(
    sentences: Sequence[Sequence[str]], encoder: Encoder, entries: dict[int, _Entry]
) -> None:
    queue = sorted(range(len(sentences)), key=lambda i: -len(sentences[i]))
    done = min(entry.progress()[0] for entry in entries.values())
    words = [0, *accumulate(len(sentences[i]) for i in queue)]
    with tqdm(desc="encoding", unit="word", total=words[-1], initial=words[done]) as bar:
        while done < len(queue):
            stop = min(bisect_left(words, words[done] + _WORDS_PER_STEP), len(queue))
            step = queue[done:stop]
            encoded = encoder.encode([sentences[i] for i in step], list(entries))
            for k, entry in enumerate(entries.values()):
                entry.write({i: vectors[k] for i, vectors in zip(step, encoded, strict=True)}, stop)
            bar.update(words[stop] - words[done])
            done = stop
