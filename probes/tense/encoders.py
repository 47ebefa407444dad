"""Sentence vectors from each encoder of a study, at each of its sizes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from hyperbolic.probes.encoder import Encoder
from hyperbolic.probes.errors import InputError
from hyperbolic.probes.features import word_vectors
from hyperbolic.probes.tense import autoencoder_training, vectors
from hyperbolic.probes.tense.corpus import Corpus
from hyperbolic.probes.tense.settings import BAGS, RECURRENT, CustomEncoder, Settings, name_of
from hyperbolic.probes.tense.stages import Array


class Encoded(NamedTuple):
    name: str
    vectors: Array
    details: dict[str, Any]


def open_models(settings: Settings, device: torch.device) -> dict[str, Encoder]:
    """The Hugging Face models among the encoders, so that a wrong name fails before long work."""
    models = {}
    for name in settings.encoders:
        if isinstance(name, str) and name not in BAGS + RECURRENT:
            try:
                models[name] = Encoder(name, device)
            except InputError as error:
                own = ", ".join(BAGS + RECURRENT)
                raise InputError(f"the encoder {name!r} is none of {own}; {error}") from error
            models[name].check_layers([settings.layer or 0])
    return models


@dataclass
class Encoders:
    settings: Settings
    models: dict[str, Encoder]
    corpus: Corpus | None
    words: list[list[str]]
    numbers: Sequence[list[int]]  # the same sentences, in the corpus's vocabulary
    is_train: Array
    device: torch.device

    def count(self) -> int:
        settings = self.settings
        sizes = dict.fromkeys(BAGS, len(settings.vectors or settings.dims))
        sizes |= dict.fromkeys(RECURRENT, len(settings.recurrent_dims or settings.dims))
        return sum(sizes.get(name, 1) if isinstance(name, str) else 1 for name in settings.encoders)

    def __iter__(self) -> Iterator[Encoded]:
        if kinds := [name for name in self.settings.encoders if name in BAGS]:
            yield from self._bags(list(map(str, kinds)))
        for name in self.settings.encoders:
            if not isinstance(name, str):
                yield self._custom(name)
            elif name in RECURRENT:
                yield from self._recurrent(name)
            elif name in self.models:
                yield self._pooled(name)

    def _bags(self, kinds: list[str]) -> Iterator[Encoded]:
        corpus, settings = self.corpus, self.settings
        assert corpus is not None
        if not settings.vectors:
            vectors.train_skipgrams(corpus, settings.dims, settings.seed)
        for source in settings.vectors or settings.dims:
            if isinstance(source, int):
                table, details = vectors.skipgram(corpus, source, settings.seed), {}
            else:
                table, details = (
                    vectors.load_word2vec(Path(source), corpus),
                    {"vectors": str(source)},
                )
            for kind in kinds:
                found = vectors.bag_of_vectors(
                    kind, self.numbers, table, corpus.counts, self.is_train
                )
                yield Encoded(kind, found, details)

    def _recurrent(self, name: str) -> Iterator[Encoded]:
        corpus, settings = self.corpus, self.settings
        assert corpus is not None
        for size in settings.recurrent_dims or settings.dims:
            if name == "untrained-lstm":
                model = autoencoder_training.untrained("lstm", corpus, size, settings.seed)
                details = {}
            else:
                limits = settings.seed, settings.epochs, settings.minutes, self.device
                model, report = autoencoder_training.trained(name, corpus, size, *limits)
                details = {"reconstruction": report}
            yield Encoded(name, model.to(self.device).sentence_vectors(self.numbers), details)

    def _pooled(self, name: str) -> Encoded:
        model = self.models.pop(name)  # and with it, afterwards, its weights
        layer = model.last_layer if self.settings.layer is None else self.settings.layer
        packed = word_vectors(self.words, model, [layer])[layer]
        means = torch.stack([rows.mean(0) for rows in packed.split(list(map(len, self.words)))])
        return Encoded(name, means.numpy(), {"layer": layer, "model_revision": model.revision})

    def _custom(self, encoder: CustomEncoder) -> Encoded:
        found = encoder([list(words) for words in self.words])
        if isinstance(found, torch.Tensor):
            found = found.detach().float().cpu()
        found = np.asarray(found, np.float32)
        if found.ndim != 2 or len(found) != len(self.words) or not found.size:
            raise InputError(
                f"the encoder {name_of(encoder)} must return ({len(self.words)}, width), "
                f"but returned {found.shape}"
            )
        return Encoded(name_of(encoder), found, {})
