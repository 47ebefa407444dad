"""What a first run spends on encoding, and an epoch over whole documents."""

import math
import os
from collections.abc import Callable
from pathlib import Path

import pytest
import torch
from torch import Tensor, nn

from bench import baselines
from bench.conftest import Measure
from bench.test_training import LAYER, MODEL, RANK
from hyperbolic import probes
from hyperbolic.probes.data import documents
from hyperbolic.probes.structural.classic import CLIP_RADIUS
from hyperbolic.probes.structural.training import train_epoch

EVERY_NTH_SENTENCE, PRODUCT_ROWS = 40, 2048


def training_sentences(treebank: str) -> list[probes.Sentence]:
    if not (data := os.environ.get("HYPERBOLIC_TEST_DATA")):
        pytest.skip(f"HYPERBOLIC_TEST_DATA does not name a folder with ud/{treebank}")
    return probes.read_treebank(probes.find_splits(Path(data, "ud", treebank))["train"]).sentences


def products(encoder: probes.Encoder, text: list[list[str]], library: str) -> Callable[[], object]:
    """As many operations as the blocks' linear maps take on the text's pieces, with no padding."""
    blocks = encoder._layers.blocks[:LAYER]
    maps = [module for block in blocks for module in block.modules() if type(module) is nn.Linear]
    pieces = sum(2 + sum(encoder.piece_counts(words, is_running_text=True)) for words in text)
    weight = max((own.weight.detach() for own in maps), key=len)
    count = math.ceil(
        pieces * sum(own.weight.numel() for own in maps) / weight.numel() / PRODUCT_ROWS
    )
    rows = torch.randn(PRODUCT_ROWS, weight.shape[1], dtype=weight.dtype)
    if library == "onednn":
        rows, weight = rows.to_mkldnn(), weight.to_mkldnn()

    def run() -> None:
        for _ in range(count):
            nn.functional.linear(rows, weight)

    return run


@pytest.mark.benchmark(min_rounds=2)
@pytest.mark.parametrize("kind", ["hyperbolic", "mm", "onednn"])
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_encoding(measure: Measure, dtype: str, kind: str) -> None:
    if dtype == "bfloat16" and not torch.ops.mkldnn._is_mkldnn_bf16_supported():
        pytest.skip("this processor has no bfloat16")
    text = [own.forms for own in training_sentences("UD_English-EWT")[::EVERY_NTH_SENTENCE]]
    encoder = probes.Encoder(MODEL, encoding=probes.Encoding(dtype=dtype))
    encoder.encode(text[:2], [LAYER])  # Loading and the trials happen once.
    ours = kind == "hyperbolic"
    run = (lambda: encoder.encode(text, [LAYER])) if ours else products(encoder, text, kind)
    measure(run, "encoding", str(sum(map(len, text))), dtype, kind, math.nan)


def plain_loss(probe: probes.StructuralProbe, vectors: Tensor, paths: Tensor) -> Tensor:
    def clip(v: Tensor) -> Tensor:
        return v * CLIP_RADIUS / v.norm(dim=-1, keepdim=True).clamp_min(CLIP_RADIUS)

    assert probe.transform is not None
    tangents = clip(clip(vectors @ probe.projection) @ probe.transform.T)
    lengths = tangents.norm(dim=-1, keepdim=True)
    return baselines.gram_loss(tangents * (lengths.tanh() / lengths), paths)


@pytest.mark.benchmark(min_rounds=2)
@pytest.mark.parametrize("kind", ["hyperbolic", "eager", "compiled"])
def test_an_epoch_of_documents(measure: Measure, kind: str) -> None:
    """A document a step. The vectors are random, and plain PyTorch has its targets ready."""
    found = map(documents.joined, documents.documents(training_sentences("UD_English-GUM")))
    parents = [tree.parents for tree in found]
    examples = probes.Examples(torch.randn(sum(map(len, parents)), 768) / 2, parents)
    probe, trees = probes.StructuralProbe(768, RANK), examples.trees
    optimizer = torch.optim.Adam(probe.parameters(), fused=True)
    vectors = examples.vectors.split(trees.lengths)
    paths = [trees.path_lengths(n).float() for n in range(len(trees) * (kind != "hyperbolic"))]
    loss = torch.compile(plain_loss, dynamic=True) if kind == "compiled" else plain_loss

    def run() -> None:
        if kind == "hyperbolic":
            train_epoch([probe], optimizer, examples, torch.arange(len(trees)), 1)
        for own, target in zip(vectors, paths, strict=False):
            loss(probe, own, target).backward()
            optimizer.step()
            probe.zero_grad()

    if paths:
        expected = probe.loss(vectors[0], trees.split(1)[0])
        torch.testing.assert_close(loss(probe, vectors[0], paths[0]), expected, rtol=1e-3, atol=0)
    measure(run, "epoch of joined documents", "GUM", "float32", kind, math.nan)
