"""Sentence vectors from each encoder of a study, at each of its sizes."""

import copy
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from hyperbolic.probes.errors import InputError
from hyperbolic.probes.store import Array
from hyperbolic.probes.store.devices import model_device
from hyperbolic.probes.tense.encoders import autoencoder_training, bags
from hyperbolic.probes.tense.encoders.corpus import Corpus
from hyperbolic.probes.tense.settings import BAGS, RECURRENT, CustomEncoder, TenseSettings, name_of
from hyperbolic.probes.vectors.encoder import Encoder
from hyperbolic.probes.vectors.features import word_vectors


class Encoded(NamedTuple):
    name: str
    vectors: Array
    details: dict[str, Any]


class Job(NamedTuple):
    """One encoder at one size, or the bags that share a table of word vectors."""

    encoders: tuple[str | CustomEncoder, ...]
    size: int | str | Path | None = None  # or a word2vec file

    @property
    def name(self) -> str:
        return ", ".join(map(name_of, self.encoders)) + (f" ({self.size})" if self.size else "")


def jobs_of(settings: TenseSettings) -> list[Job]:
    kinds = tuple(name for name in settings.encoders if name in BAGS)
    jobs = [Job(kinds, source) for source in settings.vectors or settings.dims if kinds]
    for name in settings.encoders:
        if name in RECURRENT:
            jobs += [Job((name,), size) for size in settings.recurrent_dims or settings.dims]
        elif name not in BAGS:
            jobs.append(Job((name,)))
    return jobs


def open_models(settings: TenseSettings) -> dict[str, Encoder]:
    """The Hugging Face models among the encoders, so that a wrong name fails before long work."""
    models = {}
    for name in settings.encoders:
        if isinstance(name, str) and name not in BAGS + RECURRENT:
            try:
                models[name] = Encoder(name)
            except InputError as error:
                own = ", ".join(BAGS + RECURRENT)
                raise InputError(f"the encoder {name!r} is none of {own}; {error}") from error
            models[name].check_layers([settings.layer or 0])
    return models


@dataclass
class Encoders:
    settings: TenseSettings
    models: dict[str, Encoder]
    corpus: Corpus | None
    places: Mapping[Path, Path]  # where each file of word vectors can be read
    words: list[list[str]]
    numbers: Sequence[list[int]]  # the same sentences, in the corpus's vocabulary
    is_train: Array
    device: str  # chosen where the job runs

    def encode(self, job: Job) -> Iterator[Encoded]:
        name = job.encoders[0]
        if not isinstance(name, str):
            yield self._custom(name)
        elif job.size is None:
            yield self._pooled(name)
        elif name in RECURRENT and isinstance(job.size, int):
            yield self._recurrent(name, job.size)
        else:
            yield from self._bags(list(map(str, job.encoders)), job.size)

    def _bags(self, kinds: list[str], source: int | str | Path) -> Iterator[Encoded]:
        corpus = self.corpus
        assert corpus is not None
        if isinstance(source, int):
            table, details = bags.skipgram(corpus, source, self.settings.seed), {}
        else:
            table = bags.load_word2vec(self.places[Path(source)], corpus)
            details = {"vectors": str(source)}
        for kind in kinds:
            found = bags.bag_of_vectors(kind, self.numbers, table, corpus.counts, self.is_train)
            yield Encoded(kind, found, details)

    def _recurrent(self, name: str, size: int) -> Encoded:
        corpus, settings, device = self.corpus, self.settings, model_device(self.device)
        assert corpus is not None
        if name == "untrained-lstm":
            model, details = autoencoder_training.untrained("lstm", corpus, size, settings.seed), {}
        else:
            limits = settings.seed, settings.epochs, settings.minutes, device
            model, report = autoencoder_training.trained(name, corpus, size, *limits)
            details = {"reconstruction": report}
        return Encoded(name, model.to(device).sentence_vectors(self.numbers), details)

    def _pooled(self, name: str) -> Encoded:
        model = copy.copy(self.models[name])  # whose weights go when the job ends
        model.device = model_device(self.device)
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
