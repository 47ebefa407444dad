"""An epoch of the Poincaré probe on English EWT, beside the two products that no probe avoids."""

import math
import os
from collections.abc import Sequence
from pathlib import Path

import pytest
import torch
from torch import Tensor

from bench.conftest import Measure
from hyperbolic import probes
from hyperbolic.probes.training import train_epoch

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


def time_epoch(measure: Measure, examples: probes.Examples, kind: str) -> None:
    probe = probes.StructuralProbe(examples.vectors.shape[1], RANK)
    optimizer = torch.optim.Adam(probe.parameters(), fused=True)

    def epoch() -> float:
        return train_epoch([probe], optimizer, examples, torch.randperm(len(examples)), BATCH)[0]

    assert epoch() > epoch()
    measure(epoch, "training epoch", "EWT", "float32", kind, math.nan)


def test_epoch(measure: Measure, vectors: Tensor, parents: list[Sequence[int]]) -> None:
    time_epoch(measure, probes.Examples(vectors, parents), "hyperbolic")


def test_projection_floor(measure: Measure, vectors: Tensor, parents: list[Sequence[int]]) -> None:
    trees = probes.Examples(vectors, parents).trees
    batches = vectors.split([len(batch.order) for batch in trees.split(BATCH)])
    projection = torch.randn(vectors.shape[1], RANK)

    def products() -> None:
        for batch in batches:
            batch.T @ (batch @ projection)

    measure(products, "training epoch", "EWT", "float32", "euclidean", math.nan)


def test_ten_times(measure: Measure, vectors: Tensor, parents: list[Sequence[int]]) -> None:
    time_epoch(measure, probes.Examples(vectors.repeat(10, 1), parents * 10), "ten times")
