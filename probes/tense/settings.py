"""Defines and checks `TenseSettings`, the choices that define a tense study."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from hyperbolic.probes.errors import InputError, check_among, check_count, check_seed, option

# A custom encoder maps sentences, each a list of words, to an array or tensor (sentences, width).
CustomEncoder = Callable[[list[list[str]]], Any]

BAGS = ("sum", "mean", "sif")
RECURRENT = ("srn", "lstm", "untrained-lstm")
PROBES = ("logistic", "poincare")
GOLD_POOLINGS = ("carrier", "root")  # They read the treebank's tree, so they are upper bounds.
POOLINGS = ("mean", "first", "last", *GOLD_POOLINGS, "predicted-root")
DEFAULT_STEPS = 20_000  # An autoencoder trains for this long if no limit is given.
_LISTS = "encoders", "dims", "recurrent_dims", "vectors", "probes", "layers", "pooling", "seeds"
_LARGEST_SIZE, _MOST_SEEDS = 65_536, 100
PRESETS: dict[str, dict[str, Any]] = {
    "paper": {
        "encoders": (*BAGS, "srn", "lstm"),
        "dims": tuple(range(20, 1001, 20)),
        "probes": ("logistic",),
        "known_words": "all",
    }
}
"""Keyword arguments for `TenseSettings`, by preset. `"paper"` follows Bacon and Regier (2018)."""


@dataclass(frozen=True)
class TenseSettings:
    """The choices that define a tense study.

    Attributes:
        encoders: The sentence encoders. Each is a bag of words (`"sum"`, `"mean"`, `"sif"`), a
            recurrent encoder (`"srn"`, `"lstm"`, `"untrained-lstm"`), the name or folder of a
            Hugging Face model, or a function from lists of words to an array (sentences, width).
        dims: The vector sizes at which the bags of words and the recurrent encoders are trained.
        recurrent_dims: Other sizes for the recurrent encoders. None means `dims`.
        vectors: Files of word2vec or GloVe vectors, which the bags of words use in place of
            training their vectors.
        layer: The layer of a Hugging Face model. None means its last.
        layers: Several layers, in place of `layer`.
        pooling: The ways to make one vector from a Hugging Face model's word vectors: any of
            `"mean"`, `"first"`, `"last"`, `"carrier"`, `"root"` and `"predicted-root"`.
        depth: The run folder of the depth probe that `"predicted-root"` needs.
        trust_remote_code: Whether to run the code that comes with a Hugging Face model.
        probes: The classifiers to train: `"logistic"`, `"poincare"` or both.
        standardise: Whether to standardise each coordinate. Otherwise one factor scales them all.
        known_words: The words of a sentence that the corpus must have for it to be kept:
            `"carrier"` (the main clause's finite word) or `"all"`.
        corpus_sentences: The largest number of sentences to read from the corpus.
        vocabulary: How many of the corpus's commonest words to keep, besides those of the probed
            sentences.
        epochs: The largest number of epochs for each autoencoder, or None for no limit.
        minutes: The longest training time for each autoencoder, or None for no limit.
        seed: The seed of the split, the encoders and the probes.
        seeds: Several seeds, in place of `seed`. Each one splits and trains anew.
        encoder_seed: A seed with which each encoder is trained only once, for all `seeds`.
        steps: The largest number of training steps for each autoencoder. None means 20,000, unless
            `epochs` or `minutes` sets another limit.

    Raises:
        InputError: A value is out of range, or two values conflict.

    Example:
        >>> from hyperbolic.probes import tense
        >>> settings = tense.TenseSettings(**tense.PRESETS["paper"], seeds=[0, 1, 2])
        >>> settings.encoders, settings.all_seeds
        (('sum', 'mean', 'sif', 'srn', 'lstm'), [0, 1, 2])
    """

    encoders: Sequence[str | CustomEncoder] = BAGS
    dims: Sequence[int] = (100,)
    recurrent_dims: Sequence[int] | None = None
    vectors: Sequence[str | Path] = ()
    layer: int | None = None
    layers: Sequence[int] | None = None
    pooling: Sequence[str] = ("mean",)
    depth: str | Path | None = None
    trust_remote_code: bool = False
    probes: Sequence[str] = PROBES
    standardise: bool = True
    known_words: str = "carrier"
    corpus_sentences: int = 1_000_000
    vocabulary: int = 50_000
    epochs: int | None = None
    minutes: float | None = None
    seed: int = 0
    seeds: Sequence[int] | None = None
    encoder_seed: int | None = None
    steps: int | None = None

    def __post_init__(self) -> None:
        for name in _LISTS:
            values = getattr(self, name)
            if isinstance(values, str):
                raise InputError(f"{name} must be a list, got the text {values!r}")
            if isinstance(values, int):
                raise InputError(f"{name} must be a list, got the number {values}")
            if callable(values):
                raise InputError(f"{name} must be a list, got the function {name_of(values)}")
            if values is not None and len(set(map(name_of, values))) < len(values):
                raise InputError(f"{name} has an entry twice")
            if values is not None and not values and name != "vectors":
                raise InputError(f"{name} is empty")
        for name in "corpus_sentences", "vocabulary":
            check_count(name, getattr(self, name))
        for name in "steps", "epochs":
            if (limit := getattr(self, name)) is not None:
                check_count(name, limit)
        for size in *self.dims, *(self.recurrent_dims or ()):
            check_count("a size", size, _LARGEST_SIZE)
        check_among("a probe", self.probes, PROBES)
        if self.known_words not in {"carrier", "all"}:
            raise InputError(f"known_words must be carrier or all, got {self.known_words!r}")
        if self.minutes is not None and not 0 < self.minutes < math.inf:
            raise InputError(f"minutes must be above 0, got {self.minutes}")
        self._check_seeds()
        self._check_pooling()

    @property
    def all_seeds(self) -> list[int]:
        """The seeds to run, from `seeds` or else from `seed`."""
        return list(self.seeds or [self.seed])

    @property
    def all_layers(self) -> list[int | None]:
        """The layers to probe, from `layers` or else from `layer`. None stands for the last."""
        return [*self.layers] if self.layers else [self.layer]

    def _check_seeds(self) -> None:
        if self.seeds and self.seed:
            raise InputError(f"give either {option('seed')} or {option('seeds')}")
        check_count("the number of seeds", len(self.all_seeds), _MOST_SEEDS)
        for seed in *self.all_seeds, self.encoder_seed or 0:
            check_seed(seed)

    def _check_pooling(self) -> None:
        if self.layers and self.layer is not None:
            raise InputError(f"give either {option('layer')} or {option('layers')}")
        check_among("a pooling", self.pooling, POOLINGS)
        if "predicted-root" in self.pooling and self.depth is None:
            raise InputError(f"predicted-root needs {option('depth')}, the folder of a depth probe")

    def as_json(self) -> dict[str, Any]:
        """Convert the settings for `results.json`.

        Returns:
            Every field by name, with functions given as their names and paths as strings.
        """
        named = {
            "encoders": list(map(name_of, self.encoders)),
            "vectors": list(map(str, self.vectors)),
            "depth": self.depth and str(self.depth),
            **{name: list(v) for name in ("seeds", "layers") if (v := getattr(self, name))},
        }
        return {field.name: getattr(self, field.name) for field in fields(self)} | named


def name_of(value: object) -> str:
    """Return the name under which an encoder, or another entry of a list, appears in results."""
    return getattr(value, "__name__", type(value).__name__) if callable(value) else str(value)
