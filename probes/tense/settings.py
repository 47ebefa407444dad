"""The choices that define a study."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from hyperbolic.probes.errors import InputError, check_among, check_count, check_seed, option

# From sentences, each a list of words, to an array or tensor (sentences, width).
CustomEncoder = Callable[[list[list[str]]], Any]

BAGS = ("sum", "mean", "sif")
RECURRENT = ("srn", "lstm", "untrained-lstm")
PROBES = ("logistic", "poincare")
GOLD_POOLINGS = ("carrier", "root")  # They read the treebank's tree, so they are upper bounds.
POOLINGS = ("mean", "first", "last", *GOLD_POOLINGS, "predicted-root")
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


@dataclass(frozen=True)
class TenseSettings:
    """`TenseSettings(**PRESETS["paper"])` makes the paper's choices."""

    encoders: Sequence[str | CustomEncoder] = BAGS  # also RECURRENT, or a Hugging Face model
    dims: Sequence[int] = (100,)
    recurrent_dims: Sequence[int] | None = None  # by default `dims`
    vectors: Sequence[str | Path] = ()  # word2vec files, for the bags in place of `dims`
    layer: int | None = None  # of a Hugging Face model; by default its last
    layers: Sequence[int] | None = None  # in place of `layer`
    pooling: Sequence[str] = ("mean",)  # of a Hugging Face model's words
    depth: str | Path | None = None  # the run folder of the probe for "predicted-root"
    trust_remote_code: bool = False  # This runs the code that a Hugging Face model brings.
    probes: Sequence[str] = PROBES
    standardise: bool = True
    known_words: str = "carrier"  # or "all": the words of a sentence that the corpus must have
    corpus_sentences: int = 1_000_000
    vocabulary: int = 50_000
    epochs: int = 10  # at most, for each autoencoder
    minutes: float | None = None  # likewise
    seed: int = 0
    seeds: Sequence[int] | None = None  # in place of `seed`: each has its own split and training
    encoder_seed: int | None = None  # trains each encoder once, for all seeds

    def __post_init__(self) -> None:
        for name in _LISTS:
            values = getattr(self, name)
            if isinstance(values, str):
                raise InputError(f"{name} must be a list, got the text {values!r}")
            if isinstance(values, int):
                raise InputError(f"{name} must be a list, got the number {values}")
            if values is not None and len(set(map(name_of, values))) < len(values):
                raise InputError(f"{name} has an entry twice")
            if values is not None and not values and name != "vectors":
                raise InputError(f"{name} is empty")
        for name in "corpus_sentences", "vocabulary", "epochs":
            check_count(name, getattr(self, name))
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
        return list(self.seeds or [self.seed])

    @property
    def all_layers(self) -> list[int | None]:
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
        named = {
            "encoders": list(map(name_of, self.encoders)),
            "vectors": list(map(str, self.vectors)),
            "depth": self.depth and str(self.depth),
            **{name: list(own) for name in ("seeds", "layers") if (own := getattr(self, name))},
        }
        return {field.name: getattr(self, field.name) for field in fields(self)} | named


def name_of(value: object) -> str:
    return getattr(value, "__name__", type(value).__name__) if callable(value) else str(value)
