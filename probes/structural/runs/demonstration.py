"""Implements `hyperbolic demo`, a whole run that needs no input from the user."""

import timeit
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

import hyperbolic
from hyperbolic.probes.data.synthetic import NOTE, cached_synthetic_treebank
from hyperbolic.probes.store.devices import AUTO
from hyperbolic.probes.store.output_folder import new_run_folder
from hyperbolic.probes.structural.runs.experiment import train
from hyperbolic.probes.structural.runs.folder import Run
from hyperbolic.probes.structural.runs.settings import RunSettings

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
LAYER = 3
SPEED_SHAPE = 4, 512, 64  # The loss is timed on this shape: (sentences, words, rank).


@dataclass(frozen=True)
class Demo:
    """The result of `demo`.

    The times are the best of 20 for the loss and its gradient on the CPU, on 4 sentences of 512
    words at rank 64.

    Attributes:
        run: The run that was trained.
        kernel_seconds: The time with the fused kernel.
        pytorch_seconds: The time with the same formula in plain PyTorch.
    """

    run: Run
    kernel_seconds: float
    pytorch_seconds: float


def demo(out: str | Path | None = None, *, device: str = AUTO, overwrite: bool = False) -> Demo:
    """Train a Poincaré probe on the synthetic treebank, and time the fused loss.

    The word vectors are those of layer 3 of `sentence-transformers/all-MiniLM-L6-v2`, which is
    downloaded on first use.

    Args:
        out: The run folder to write. By default it is a new folder under `runs/`.
        device: "auto", "cpu", "cuda" or "cuda:N".
        overwrite: Whether to replace the results that `out` already holds.

    Returns:
        The run and the two times.
    """
    out = new_run_folder("demo") if out is None else Path(out)
    files = cached_synthetic_treebank()
    copies = {path.name: path.read_bytes() for path in files.values()}
    options: dict[str, Any] = {"device": device, "overwrite": overwrite, "note": NOTE}
    run = train(RunSettings(MODEL, LAYER), files, out, other_files=copies, **options)
    return Demo(run, *_time_losses())


def _time_losses() -> tuple[float, float]:
    """Return the best times in seconds of the fused and the plain loss, with their gradients."""
    batch, words, width = SPEED_SHAPE
    generator = torch.Generator().manual_seed(0)
    x = hyperbolic.expmap0(torch.randn(SPEED_SHAPE, generator=generator) / width**0.5)
    x.requires_grad_()
    trees = hyperbolic.Trees([(word - 1) // 2 for word in range(words)] * batch, [words] * batch)
    target = trees.path_lengths().float()

    def fused() -> Tensor:
        return hyperbolic.tree_loss(x.flatten(0, 1), trees)

    def plain() -> Tensor:
        norm2 = (x * x).sum(-1, keepdim=True)
        ratio = (norm2 + norm2.mT - 2 * x @ x.mT) / ((1 - norm2) * (1 - norm2.mT))
        return ((1 + 2 * ratio).clamp_min(1 + 1e-7).acosh().square() - target).abs().mean()

    def best(loss: Callable[[], Tensor]) -> float:
        return min(timeit.repeat(lambda: torch.autograd.grad(loss(), x), number=1, repeat=20))

    torch.testing.assert_close(fused(), plain(), rtol=1e-4, atol=0)
    return best(fused), best(plain)
