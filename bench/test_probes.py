"""What a first run spends on encoding, and an epoch over whole documents."""

import math
import os
from collections.abc import Callable
from functools import partial
from pathlib import Path

import pytest
import torch
import transformers
from torch import Tensor, nn

from bench import baselines
from bench.conftest import TURNS, Measure
from bench.test_training import LAYER, MODEL, RANK
from hyperbolic import probes
from hyperbolic.probes.data import documents
from hyperbolic.probes.structural.probes.classic import CLIP_RADIUS
from hyperbolic.probes.structural.training.loop import Training, train_epoch
from hyperbolic.probes.structural.training.schedule import Overrides, Schedule
from hyperbolic.probes.vectors.products import onednn_linear

EVERY_NTH_SENTENCE, BARE_PIECES = 40, 512


def training_sentences(treebank: str) -> list[probes.Sentence]:
    if not (data := os.environ.get("HYPERBOLIC_TEST_DATA")):
        pytest.skip(f"HYPERBOLIC_TEST_DATA does not name a folder with ud/{treebank}")
    return probes.read_treebank(probes.find_splits(Path(data, "ud", treebank))["train"]).sentences


class PackedLinear(nn.Module):
    """A linear layer on oneDNN, whose weight is put into that library's layout once."""

    def __init__(self, layer: nn.Linear) -> None:
        super().__init__()
        self.packed = torch.ops.mkldnn._reorder_linear_weight(layer.weight.detach(), BARE_PIECES)
        self.bias = layer.bias

    def forward(self, x: Tensor) -> Tensor:
        return onednn_linear(x, self.packed, self.bias)


def bare_model(text: list[list[str]], dtype: str, library: str) -> Callable[[], object]:
    """The model's first blocks alone, on batches of like lengths that are tokenised beforehand."""
    options = {"num_hidden_layers": LAYER, "add_pooling_layer": False, "dtype": dtype}
    model = transformers.AutoModel.from_pretrained(MODEL, **options).eval()
    for parent in list(model.modules()) if library == "onednn" else ():
        for name, child in parent.named_children():
            if isinstance(child, nn.Linear):
                setattr(parent, name, PackedLinear(child))
    tokenizer, batches = transformers.AutoTokenizer.from_pretrained(MODEL), []
    waiting = sorted(tokenizer(list(map(" ".join, text)))["input_ids"], key=len, reverse=True)
    while waiting:
        count = max(BARE_PIECES // len(waiting[0]), 1)
        batches.append(tokenizer.pad({"input_ids": waiting[:count]}, return_tensors="pt"))
        del waiting[:count]

    @torch.no_grad()
    def run() -> None:
        for batch in batches:
            model(**batch)

    return run


@pytest.mark.benchmark(min_rounds=2)
@pytest.mark.parametrize("kind", ["hyperbolic", "mm", "onednn"] * TURNS)
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_encoding(measure: Measure, dtype: str, kind: str) -> None:
    if dtype == "bfloat16" and not torch.ops.mkldnn._is_mkldnn_bf16_supported():
        pytest.skip("this processor has no bfloat16")
    text = [own.forms for own in training_sentences("UD_English-EWT")[::EVERY_NTH_SENTENCE]]
    if kind == "hyperbolic":
        encoder = probes.Encoder(MODEL, encoding=probes.Encoding(dtype=dtype))
        encoder.encode(text[:2], [LAYER])  # Loading and the trials happen once.
        run: Callable[[], object] = partial(encoder.encode, text, [LAYER])
    else:
        run = bare_model(text, dtype, kind)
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
    """A document a step, with the L1 loss and random vectors. PyTorch has its targets ready."""
    found = map(documents.joined, documents.documents(training_sentences("UD_English-GUM")))
    parents = [tree.parents for tree in found]
    examples = probes.Examples(torch.randn(sum(map(len, parents)), 768) / 2, parents)
    probe, trees = probes.StructuralProbe(768, RANK, loss="l1"), examples.trees
    schedule = Schedule(examples, Overrides(batch_size=1))
    training, plan = Training(probe, examples.sample(), schedule), next(schedule.plans(None))
    vectors = examples.vectors.split(trees.lengths)
    paths = [trees.path_lengths(n).float() for n in range(len(trees) * (kind != "hyperbolic"))]
    loss = torch.compile(plain_loss, dynamic=True) if kind == "compiled" else plain_loss

    def run() -> None:
        if kind == "hyperbolic":
            train_epoch([training], examples, plan)
        for own, target, share in zip(vectors, paths, plan.lr_multipliers, strict=False):
            loss(probe, own, target).backward()
            training.step(share)

    if paths:
        expected = probe.loss(vectors[0], trees.split(1)[0])
        torch.testing.assert_close(loss(probe, vectors[0], paths[0]), expected, rtol=1e-3, atol=0)
    measure(run, "epoch of joined documents", "GUM", "float32", kind, math.nan)
