"""Autoencoders that earlier releases trained and cached, which may have taken hours."""

import sys

from torch import Tensor

from hyperbolic.probes.tense.encoders.autoencoder import SentenceEncoder
from hyperbolic.probes.tense.stages import Arrays, group, read_arrays, stage_path


class _ForwardEncoder(SentenceEncoder):
    def encode(self, sentences: Tensor) -> Tensor:
        states: Tensor = self.encoder(self.embedding(sentences))[0]
        return states[:, -1]


def stored(cell: str, key: object) -> tuple[SentenceEncoder, Arrays] | None:
    """Its encoder and all that was stored, if the cache has one for these settings."""
    path = stage_path("autoencoder", key)
    if (arrays := read_arrays(path)) is None:
        return None
    print(
        f"this {cell} is an earlier release's, and learnt less than one would now: "
        f"delete {path} to train it again",
        file=sys.stderr,
    )
    weights = group(arrays, "best")
    rows, size = weights["embedding.weight"].shape
    model = _ForwardEncoder(cell, rows - 1, size)
    model.load_state_dict({name: weights[name] for name in model.state_dict()})
    return model, arrays
