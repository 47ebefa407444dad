"""An epoch of the Poincaré probe with the L1 loss on English EWT, beside its two products alone."""

import math
import os
from collections.abc import Callable, Sequence
from pathlib import Path

import pytest
import torch
from torch import Tensor

from bench.conftest import TURNS, Measure
from hyperbolic import probes
from hyperbolic.probes.structural.recipe import BATCH_WORDS
from hyperbolic.probes.structural.training.examples import sizes_by_words
from hyperbolic.probes.structural.training.loop import Training, train_epoch
from hyperbolic.probes.structural.training.schedule import Overrides, Schedule
from hyperbolic.probes.vectors.products import onednn_linear

MODEL, LAYER, RANK = "google-bert/bert-base-cased", 7, 64


@pytest.fixture(scope="module")
def sentences() -> list[probes.Sentence]:
    data = os.environ.get("HYPERBOLIC_TEST_DATA")
    if not data:
        pytest.skip("HYPERBOLIC_TEST_DATA does not name a folder with ud/UD_English-EWT")
    return probes.read_treebank(
        probes.find_splits(Path(data, "ud/UD_English-EWT"))["train"]
    ).sentences


@pytest.fixture(scope="module")
def parents(sentences: list[probes.Sentence]) -> list[Sequence[int]]:
    return [sentence.parents for sentence in sentences]


@pytest.fixture(scope="module")
def vectors(sentences: list[probes.Sentence]) -> Tensor:
    return probes.word_vectors([s.forms for s in sentences], probes.Encoder(MODEL), [LAYER])[LAYER]


def epoch(examples: probes.Examples) -> Callable[[], object]:
    schedule = Schedule(examples, Overrides(epochs=40))
    probe = probes.StructuralProbe(examples.vectors.shape[1], RANK, loss="l1")
    training, plans = Training(probe, examples.sample(), schedule), schedule.plans(None)

    def run() -> float:
        return train_epoch([training], examples, next(plans))[0]

    assert run() > run()
    return run


def projection_floor(examples: probes.Examples, library: str) -> Callable[[], object]:
    """The two products alone, on the words in their stored order."""
    sizes = sizes_by_words(examples.trees.lengths, BATCH_WORDS)
    batches = examples.vectors.split([len(batch.order) for batch in examples.trees.split(sizes)])
    projection = torch.randn(examples.vectors.shape[1], RANK)

    def run() -> None:
        for batch in batches:
            if library == "onednn":
                onednn_linear(onednn_linear(batch, projection.T).T, batch.T)
            else:
                batch.T @ (batch @ projection)

    return run


@pytest.mark.parametrize("kind", [*("hyperbolic", "euclidean", "onednn") * TURNS, "ten times"])
def test_epoch(measure: Measure, vectors: Tensor, parents: list[Sequence[int]], kind: str) -> None:
    if kind == "ten times":
        vectors, parents = vectors.repeat(10, 1), parents * 10
    examples = probes.Examples(vectors, parents)
    run = projection_floor(examples, kind) if kind in {"euclidean", "onednn"} else epoch(examples)
    measure(run, "training epoch", "EWT", "float32", kind, math.nan)
