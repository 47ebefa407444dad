"""Pools a language model's word vectors into one vector for each sentence."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from hyperbolic.probes.errors import InputError
from hyperbolic.probes.store import Array
from hyperbolic.probes.structural.runs.parsing import load_for, predicted_roots
from hyperbolic.probes.tense.sentences import Record
from hyperbolic.probes.tense.settings import GOLD_POOLINGS, TenseSettings

_WORD: dict[str, Callable[[Record], int | None]] = {
    "first": lambda record: 0,
    "last": lambda record: len(record.words) - 1,
    "carrier": lambda record: record.carrier_index,
    "root": lambda record: record.root_index,
}


def positions(
    records: Sequence[Record], settings: TenseSettings, device: str
) -> dict[str, Array | None]:
    """Return the index of the word that each pooling takes per sentence, or None for the mean."""

    def of(pooling: str) -> list[int | None]:
        if pooling in GOLD_POOLINGS and records[0].tree is None:
            raise InputError(f"the pooling {pooling} needs a treebank: a table has no trees")
        if pooling == "predicted-root":
            return [*_predicted_roots(records, settings, device)]
        return list(map(_WORD[pooling], records))

    return {name: None if name == "mean" else np.array(of(name)) for name in settings.pooling}


def _predicted_roots(records: Sequence[Record], settings: TenseSettings, device: str) -> list[int]:
    """Return the root that the depth probe predicts for each sentence.

    If that probe reads one of the study's models, one pass of the model serves both.
    """
    assert settings.depth is not None
    model = load_for(settings.depth, ["depth"]).results["config"]["model"]
    layers = [layer for layer in settings.all_layers if layer is not None]
    shared = layers if model in settings.encoders else []
    sentences = [record.words for record in records]
    return predicted_roots(settings.depth, sentences, device, shared, settings.trust_remote_code)


def pool(packed: Tensor, lengths: list[int], position: Array | None) -> Array:
    """Pool (words, width) into (sentences, width), by the word at `position` or by the mean."""
    if position is None:
        return torch.stack([rows.mean(0) for rows in packed.split(lengths)]).numpy()
    return packed[torch.from_numpy(np.cumsum([0, *lengths[:-1]]) + position)].numpy()
