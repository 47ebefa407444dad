"""`hyperbolic demo`: a whole run that needs nothing from the user."""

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
SPEED_SHAPE = 4, 512, 64


@dataclass(frozen=True)
class Demo:
    """The run, and the best times of the loss and its gradient at `SPEED_SHAPE` on the CPU."""

    run: Run
    kernel_seconds: float
    pytorch_seconds: float


def demo(out: str | Path | None = None, *, device: str = AUTO, overwrite: bool = False) -> Demo:
    """Train a Poincaré probe on the synthetic treebank; by default in a new folder under runs/."""
    out = new_run_folder("demo") if out is None else Path(out)
    files = cached_synthetic_treebank()
    copies = {path.name: path.read_bytes() for path in files.values()}
    options: dict[str, Any] = {"device": device, "overwrite": overwrite, "note": NOTE}
    run = train(RunSettings(MODEL, LAYER), files, out, other_files=copies, **options)
    return Demo(run, *_time_losses())


def _time_losses() -> tuple[float, float]:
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
