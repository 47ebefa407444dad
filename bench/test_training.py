"""An epoch of the Poincaré probe on English EWT, beside the two products that no probe avoids."""

import math
import os
from collections.abc import Callable, Sequence
from pathlib import Path

import pytest
import torch
from torch import Tensor

from bench.conftest import TURNS, Measure
from hyperbolic import probes
from hyperbolic.probes.structural.training import train_epoch

MODEL, LAYER, RANK, BATCH = "google-bert/bert-base-cased", 7, 64, 32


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
    probe = probes.StructuralProbe(examples.vectors.shape[1], RANK)
    optimizer = torch.optim.Adam(probe.parameters(), fused=True)

    def run() -> float:
        return train_epoch([probe], optimizer, examples, torch.randperm(len(examples)), BATCH)[0]

    assert run() > run()
    return run


def projection_floor(examples: probes.Examples) -> Callable[[], object]:
    batches = examples.vectors.split([len(batch.order) for batch in examples.trees.split(BATCH)])
    projection = torch.randn(examples.vectors.shape[1], RANK)

    def run() -> None:
        for batch in batches:
            batch.T @ (batch @ projection)

    return run


@pytest.mark.parametrize("kind", [*("hyperbolic", "euclidean") * TURNS, "ten times"])
def test_epoch(measure: Measure, vectors: Tensor, parents: list[Sequence[int]], kind: str) -> None:
    if kind == "ten times":
        vectors, parents = vectors.repeat(10, 1), parents * 10
    run = (projection_floor if kind == "euclidean" else epoch)(probes.Examples(vectors, parents))
    measure(run, "training epoch", "EWT", "float32", kind, math.nan)
