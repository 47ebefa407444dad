"""An epoch of the Poincaré probe on English EWT, beside the two products that no probe avoids."""

import math
import os
from pathlib import Path

import pytest
import torch

from bench.conftest import Measure
from hyperbolic import probes
from hyperbolic.probes.training import train_epoch

MODEL, LAYER, RANK, BATCH = "google-bert/bert-base-cased", 7, 64, 32


@pytest.fixture(scope="module")
def examples() -> probes.Examples:
    data = os.environ.get("HYPERBOLIC_TEST_DATA")
    if not data:
        pytest.skip("HYPERBOLIC_TEST_DATA does not name a folder with ud/UD_English-EWT")
    sentences = probes.read_treebank(
        probes.find_splits(Path(data, "ud/UD_English-EWT"))["train"]
    ).sentences
    vectors = probes.word_vectors([s.forms for s in sentences], probes.Encoder(MODEL), [LAYER])
    return probes.Examples(vectors[LAYER], [s.parents for s in sentences])


def test_epoch(measure: Measure, examples: probes.Examples) -> None:
    probe = probes.StructuralProbe(examples.vectors.shape[1], RANK)
    optimizer = torch.optim.Adam(probe.parameters(), fused=True)

    def epoch() -> float:
        return train_epoch([probe], optimizer, examples, torch.randperm(len(examples)), BATCH)[0]

    assert epoch() > epoch()
    measure(epoch, "training epoch", "EWT", "float32", "hyperbolic", math.nan)


def test_projection_floor(measure: Measure, examples: probes.Examples) -> None:
    batches = examples.vectors.split([len(trees.order) for trees in examples.trees.split(BATCH)])
    projection = torch.randn(examples.vectors.shape[1], RANK)

    def products() -> None:
        for vectors in batches:
            vectors.T @ (vectors @ projection)

    measure(products, "training epoch", "EWT", "float32", "euclidean", math.nan)
