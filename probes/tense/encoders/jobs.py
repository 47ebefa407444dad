"""Divides a study into jobs, and computes each job's sentence vectors."""

import copy
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from hyperbolic.probes.errors import InputError
from hyperbolic.probes.store import Array
from hyperbolic.probes.store.devices import model_device
from hyperbolic.probes.tense.encoders import autoencoder_training, bags, pooling
from hyperbolic.probes.tense.encoders.corpus import Corpus
from hyperbolic.probes.tense.sentences import Record, TakesRecords
from hyperbolic.probes.tense.settings import (
    BAGS,
    GOLD_POOLINGS,
    RECURRENT,
    CustomEncoder,
    TenseSettings,
    name_of,
)
from hyperbolic.probes.tense.splits import Split
from hyperbolic.probes.vectors.encoder import Encoder
from hyperbolic.probes.vectors.encoding import Encoding
from hyperbolic.probes.vectors.features import Features


class Encoded(NamedTuple):
    """One encoder's vectors (sentences, width), with the details that its results will record."""

    name: str
    vectors: Array
    details: dict[str, Any]
    seeds: Sequence[int]  # The vectors are probed on the splits of these seeds.


class Job(NamedTuple):
    """One encoder at one size or layer, or the bags that share a table of word vectors."""

    encoders: tuple[str | CustomEncoder, ...]
    seeds: Sequence[int]
    size: int | str | Path | None = None  # a vector size, or a file of word vectors
    training_seed: int = 0
    layer: int | None = None

    @property
    def name(self) -> str:
        return ", ".join(map(name_of, self.encoders)) + (f" ({self.size})" if self.size else "")


def jobs_of(settings: TenseSettings) -> list[Job]:
    """List the jobs that cover every encoder, size, layer and seed in the settings."""
    seeds = settings.all_seeds

    def trained(encoders: tuple[str | CustomEncoder, ...], sizes: Sequence[int]) -> list[Job]:
        if settings.encoder_seed is not None:
            return [Job(encoders, seeds, size, settings.encoder_seed) for size in sizes]
        return [Job(encoders, [seed], size, seed) for size in sizes for seed in seeds]

    jobs = []
    if kinds := tuple(name for name in settings.encoders if name in BAGS):
        jobs += [Job(kinds, seeds, f) for f in settings.vectors] or trained(kinds, settings.dims)
    for name in settings.encoders:
        if name in RECURRENT:
            jobs += trained((name,), settings.recurrent_dims or settings.dims)
        elif callable(name):
            jobs.append(Job((name,), seeds))
        elif name not in BAGS:
            jobs += [Job((name,), seeds, layer=layer) for layer in settings.all_layers]
    return jobs


def open_models(settings: TenseSettings) -> dict[str, Encoder]:
    """Open the Hugging Face models among the encoders, so that a wrong name fails early."""
    models, encoding = {}, Encoding(trust_remote_code=settings.trust_remote_code)
    for name in settings.encoders:
        if isinstance(name, str) and name not in BAGS + RECURRENT:
            try:
                models[name] = Encoder(name, encoding=encoding)
            except InputError as error:
                builtin = ", ".join(BAGS + RECURRENT)
                raise InputError(f"the encoder {name!r} is none of {builtin}; {error}") from error
            models[name].check_layers([layer or 0 for layer in settings.all_layers])
    return models


@dataclass
class Encoders:
    """Everything that a worker needs in order to encode the study's sentences."""

    settings: TenseSettings
    models: dict[str, Encoder]
    corpus: Corpus | None
    places: Mapping[Path, Path]  # where each file of word vectors can be read
    words: list[list[str]]
    numbers: Sequence[list[int]]  # the same sentences, in the corpus's vocabulary
    splits: Mapping[int, Split]  # by seed
    positions: Mapping[str, Array | None]  # by pooling
    records: Sequence[Record]  # Empty unless an encoder takes them, since trees are slow to send.
    device: str  # The worker that runs the job resolves this name.

    def encode(self, job: Job) -> Iterator[Encoded]:
        name = job.encoders[0]
        if not isinstance(name, str):
            yield Encoded(name_of(name), self._custom(name), {}, job.seeds)
        elif job.size is None:
            yield from self._pooled(name, job)
        elif name in RECURRENT and isinstance(job.size, int):
            yield Encoded(name, *self._recurrent(name, job.size, job.training_seed), job.seeds)
        else:
            yield from self._bags(job.size, job)

    def _bags(self, source: int | str | Path, job: Job) -> Iterator[Encoded]:
        corpus = self.corpus
        assert corpus is not None
        if isinstance(source, int):
            table, details = bags.skipgram(corpus, source, job.training_seed), {}
        else:
            table = bags.load_word2vec(self.places[Path(source)], corpus)
            details = {"vectors": str(source)}
        for kind, seed in product(map(str, job.encoders), job.seeds):
            is_train = self.splits[seed].is_train  # SIF learns from these.
            found = bags.bag_of_vectors(kind, self.numbers, table, corpus.counts, is_train)
            yield Encoded(kind, found, details, [seed])

    def _recurrent(self, name: str, size: int, seed: int) -> tuple[Array, dict[str, Any]]:
        corpus, settings, device = self.corpus, self.settings, model_device(self.device)
        assert corpus is not None
        if name == "untrained-lstm":
            model, details = autoencoder_training.untrained("lstm", corpus, size, seed), {}
        else:
            limits = autoencoder_training.Limits(settings.steps, settings.epochs, settings.minutes)
            model, report = autoencoder_training.trained(name, corpus, size, seed, limits, device)
            details = {"reconstruction": report}
        return model.to(device).sentence_vectors(self.numbers), details

    def _pooled(self, name: str, job: Job) -> Iterator[Encoded]:
        """Yield a Hugging Face model's sentence vectors at one layer, for each pooling."""
        model = copy.copy(self.models[name])  # The copy's weights are freed when the job ends.
        model.device = model_device(self.device)
        layer = model.last_layer if job.layer is None else job.layer
        features = Features(self.words, model, [layer])
        if features.bytes_needed():  # One pass serves the jobs of the other layers too.
            Features(self.words, model, self.settings.layers or [layer]).read()
        packed, lengths = features.read()[layer], list(map(len, self.words))
        for kind, position in self.positions.items():
            details = {"layer": layer, "model_revision": model.revision, "pooling": kind}
            details["is_upper_bound"] = kind in GOLD_POOLINGS
            yield Encoded(name, pooling.pool(packed, lengths, position), details, job.seeds)

    def _custom(self, encoder: CustomEncoder) -> Array:
        """Call a user's encoder on a copy of the sentences, and check the shape of its result."""
        if isinstance(encoder, TakesRecords):
            found = encoder([replace(r, distractors=dict(r.distractors)) for r in self.records])
        else:
            found = encoder([list(words) for words in self.words])
        if isinstance(found, torch.Tensor):
            found = found.detach().float().cpu()
        found = np.asarray(found, np.float32)
        if found.ndim != 2 or len(found) != len(self.words) or not found.size:
            raise InputError(
                f"the encoder {name_of(encoder)} must return ({len(self.words)}, width), "
                f"but returned {found.shape}"
            )
        return np.asarray(found)
