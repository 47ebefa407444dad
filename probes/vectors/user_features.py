"""Reads word vectors that the user already has, from Hewitt and Manning's HDF5 files or arrays."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from hyperbolic.probes.data.sentences import Sentence
from hyperbolic.probes.errors import InputError, option
from hyperbolic.probes.store import Array
from hyperbolic.probes.store.hashes import array_hash, content_hash, file_hash
from hyperbolic.probes.store.paths import require_file
from hyperbolic.probes.vectors.encoder import Encoder, Text
from hyperbolic.probes.vectors.pieces import pool


@dataclass(frozen=True)
class UserFeatures:
    """Word vectors that you have computed yourself, to be used in place of a model's.

    Each array has the shape (tokens, width) or (layers, tokens, width). The tokens are the
    treebank's words. If you also give the model, a sentence's tokens may instead be its subword
    pieces with one special token at each end, and the pieces of each word are then averaged.

    Attributes:
        vectors: The path of an HDF5 file with a dataset for each sentence, named "0", "1" and so
            on; or a sequence with an array for each sentence; or one array in which the words of
            all sentences are concatenated. Tensors count as arrays.
        first_layer: The number of the arrays' first layer. The default is 1 if a model is given and
            the arrays have one layer for each of its blocks, and otherwise 0.
    """

    vectors: Any
    first_layer: int | None = None


class UserSource:
    """Checks `UserFeatures` against their sentences, and serves them to the cache as a `Source`."""

    def __init__(
        self, features: UserFeatures, sentences: Sequence[Sentence], encoder: Encoder | None
    ) -> None:
        given = features.vectors
        self._path = Path(given) if isinstance(given, str | Path) else None
        self.name = str(self._path.resolve()) if self._path else "arrays"
        self._arrays = _datasets(self._path) if self._path else _arrays(given, sentences)
        if len(self._arrays) != len(sentences):
            problem = f"{len(self._arrays)} sentences, but the treebank has {len(sentences)}"
            raise InputError(f"{self.name}: {problem}")
        shapes = [
            self._shape(array, number, sentences) for number, array in enumerate(self._arrays)
        ]
        layers, _, self.width = shapes[0]
        for number, (depth, _, width) in enumerate(shapes):
            if (depth, width) != (layers, self.width):
                raise InputError(
                    f"{self._where(number, sentences)} has {depth} layers of width {width}, "
                    f"but the first has {layers} of width {self.width}"
                )
        self._pieces = self._align([shape[1] for shape in shapes], sentences, encoder)
        first = features.first_layer
        if first is None:
            first = int(encoder is not None and encoder.last_layer == layers)
        self.layers = range(first, first + layers)

    @cached_property
    def revision(self) -> str:
        content = file_hash([self._path]) if self._path else array_hash(*self._arrays)
        return content_hash([content, self.layers.start, self._pieces])

    def check_layers(self, layers: Sequence[int]) -> None:
        if missing := [layer for layer in layers if layer not in self.layers]:
            raise InputError(
                f"{self.name}: there is no layer {missing[0]}: valid layers are {self.layers[0]} "
                f"to {self.layers[-1]}. {option('first_layer')} sets the number of the first"
            )

    def vectors_of(self, text: Text, numbers: Sequence[int], layers: Sequence[int]) -> list[Tensor]:
        found = []
        for number in numbers:
            array, chosen = self._arrays[number], [self.layers.index(layer) for layer in layers]
            rows = array[chosen] if array.ndim == 3 else array[()][None]
            states = torch.from_numpy(np.array(rows, np.float32))
            if not states.isfinite().all():
                raise InputError(f"{self.name}: sentence {number} holds NaN or infinity")
            found.append(pool(states[:, 1:-1], self._pieces[number]) if self._pieces else states)
        return found

    def _where(self, number: int, sentences: Sequence[Sentence]) -> str:
        """Name a sentence for a message."""
        return f"{self.name}: sentence {number} (sent_id {sentences[number].id})"

    def _shape(self, array: Any, number: int, sentences: Sequence[Sentence]) -> tuple[int, ...]:
        """Check one sentence's array, and return its shape as (layers, tokens, width)."""
        shape = getattr(array, "shape", None) or ()
        if len(shape) not in {2, 3} or 0 in shape or array.dtype.kind not in "fiub":
            raise InputError(
                f"{self._where(number, sentences)} must be numbers shaped (layers, tokens, width), "
                f"but has shape {shape}"
            )
        return (1, *shape)[-3:]

    def _align(
        self, tokens: list[int], sentences: Sequence[Sentence], encoder: Encoder | None
    ) -> list[list[int]] | None:
        """Return the number of pieces of each word, or None if the tokens are already words.

        One tokenisation must explain the number of tokens in every sentence. If none does, the
        error describes the first mismatch of the tokenisation that comes closest.
        """
        expected = {"words": [len(sentence) for sentence in sentences]}
        if tokens == expected["words"]:
            return None
        for what, is_running_text in ("pieces", False), ("pieces as running text", True):
            if encoder is not None:
                pieces = [encoder.piece_counts(s.forms, is_running_text) for s in sentences]
                counts = [sum(words) + 2 for words in pieces]
                if counts == tokens:
                    return pieces
                expected[f"{what}, with [CLS] and [SEP]"] = counts
        misses = {what: np.flatnonzero(np.not_equal(tokens, n)) for what, n in expected.items()}
        what = min(misses, key=lambda what: len(misses[what]))
        number = int(misses[what][0])
        hint = "" if encoder else f"; a file of pieces needs its tokenizer: give {option('model')}"
        if (others := sentences[number].other_rows) and tokens[number] > expected[what][number]:
            hint = (
                f". It also has {others} row(s) for multiword tokens or empty nodes, which are no "
                "words, though Hewitt and Manning's scripts take them for such: make the vectors "
                "from a copy of the treebank without those rows"
            )
        raise InputError(
            f"{self._where(number, sentences)} has {tokens[number]} vectors, "
            f"but {expected[what][number]} {what}{hint}"
        )


def _datasets(path: Path) -> list[Any]:
    """Open an HDF5 file, and return the dataset of each sentence without reading it."""
    import h5py

    require_file(path)
    try:
        file = h5py.File(path, "r")
        # ELMo's files also hold an index of the sentences' text.
        count = sum(name.isdecimal() for name in file)
        if absent := [number for number in range(count) if str(number) not in file]:
            raise InputError(f'{path}: there is no dataset "{absent[0]}"; they count from "0"')
        return [file[str(number)] for number in range(count)]
    except (OSError, KeyError) as error:
        raise InputError(f"{path} is not a readable HDF5 file: {error}") from error


def _arrays(given: Any, sentences: Sequence[Sentence]) -> list[Array]:
    """Return one NumPy array for each sentence, splitting a concatenated array if necessary."""

    def array(values: Any) -> Array:
        return np.asarray(values.detach().float().cpu() if torch.is_tensor(values) else values)

    if isinstance(given, Sequence):
        return list(map(array, given))
    packed, offsets = array(given), [0, *accumulate(map(len, sentences))]
    if packed.ndim not in {2, 3} or packed.shape[-2] != offsets[-1]:
        raise InputError(
            f"the treebank has {offsets[-1]} words, but their array has shape {packed.shape}"
        )
    return [packed[..., start:end, :] for start, end in pairwise(offsets)]
