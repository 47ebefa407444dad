"""Fits a structural probe to packed sentences."""

import copy
import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from tqdm import tqdm

import hyperbolic
from hyperbolic.probes.errors import InputError
from hyperbolic.probes.structural import StructuralProbe

LEAST_LEARNING_RATE = 5e-8
_EVALUATION_BATCH = 256
_GPU_SHARE = 0.5  # of the free memory, that one split's vectors may take


@dataclass(frozen=True)
class Epoch:
    """`train_seconds` leaves out the dev loss; `lr` is the rate that the epoch ran at."""

    train_seconds: float
    train_loss: float
    dev_loss: float
    lr: float


class Examples:
    """Word vectors (words, width) with their trees, served in batches on a device.

    On a GPU the vectors stay there if they fit, and are streamed if not.
    """

    def __init__(
        self, vectors: Tensor, parents: Sequence[Sequence[int]], device: torch.device | str = "cpu"
    ) -> None:
        self.trees = hyperbolic.Trees(
            [p for tree in parents for p in tree], list(map(len, parents))
        )
        if vectors.ndim != 2 or len(vectors) != sum(self.trees.lengths):
            raise InputError(
                f"the trees have {sum(self.trees.lengths)} words, "
                f"but the vectors have shape {tuple(vectors.shape)}"
            )
        self.device = torch.device(device)
        fits = self.device.type == "cuda" and (
            vectors.nbytes < _GPU_SHARE * torch.cuda.mem_get_info(self.device)[0]
        )
        self.vectors = vectors.to(self.device) if fits else vectors

    def __len__(self) -> int:
        return len(self.trees)

    def batches(self, order: Tensor, size: int) -> Iterator[tuple[Tensor, hyperbolic.Trees]]:
        """All indices go to the device first, so that no step waits for a copy."""
        trees, words = self.trees.select(order)
        batches = trees.to(self.device).split(size)
        words = words.to(self.vectors.device, non_blocking=True)
        is_streamed = self.vectors.is_cpu and self.device.type == "cuda"
        for batch, rows in zip(batches, words.split([len(b.order) for b in batches]), strict=True):
            vectors = self.vectors.index_select(0, rows).float()
            if is_streamed:
                vectors = vectors.pin_memory()
            yield vectors.to(self.device, non_blocking=True), batch


@torch.no_grad()
def mean_loss(probe: StructuralProbe, examples: Examples) -> float:
    batches = examples.batches(torch.arange(len(examples)), _EVALUATION_BATCH)
    losses = [probe.loss(vectors, trees).double() * len(trees) for vectors, trees in batches]
    return torch.stack(losses).sum().item() / len(examples)


def train_epoch(
    probe: StructuralProbe,
    optimizer: torch.optim.Optimizer,
    examples: Examples,
    order: Tensor,
    batch_size: int,
) -> float:
    """One pass; the mean loss of its sentences is the only value read back from the device."""
    losses, sizes = [], []
    for vectors, trees in examples.batches(order, batch_size):
        loss = probe.loss(vectors, trees)
        loss.backward()
        optimizer.step()
        probe.zero_grad()
        losses.append(loss.detach())
        sizes.append(len(trees))
    return torch.stack(losses).cpu().double().dot(torch.tensor(sizes).double()).item() / len(order)


def fit(
    probe: StructuralProbe,
    train: Examples,
    dev: Examples,
    *,
    epochs: int = 40,
    batch_size: int = 32,
    learning_rate: float = 1e-3,
    generator: torch.Generator | None = None,
) -> list[Epoch]:
    """Train with Adam, and leave `probe` with the weights that were best on `dev`.

    The rate falls tenfold after an epoch with no gain, until it is below `LEAST_LEARNING_RATE`.
    """
    optimizer = torch.optim.Adam(probe.parameters(), lr=learning_rate, fused=True)
    history: list[Epoch] = []
    best_loss, best_weights = math.inf, probe.state_dict()
    with tqdm(total=epochs, desc="training", unit="epoch") as bar:
        while len(history) < epochs and learning_rate >= LEAST_LEARNING_RATE:
            optimizer.param_groups[0]["lr"] = learning_rate
            start = time.perf_counter()
            order = torch.randperm(len(train), generator=generator)
            train_loss = train_epoch(probe, optimizer, train, order, batch_size)
            seconds = time.perf_counter() - start
            dev_loss = mean_loss(probe, dev)
            if not math.isfinite(train_loss + dev_loss):
                raise InputError(
                    f"the loss is not finite in epoch {len(history) + 1}: "
                    "the word vectors hold NaN or infinity, or the learning rate is too high"
                )
            history.append(Epoch(seconds, train_loss, dev_loss, learning_rate))
            if dev_loss < best_loss:
                best_loss, best_weights = dev_loss, copy.deepcopy(probe.state_dict())
            else:
                learning_rate /= 10
            bar.set_postfix(dev_loss=f"{dev_loss:.4f}", lr=f"{learning_rate:.0e}", refresh=False)
            bar.update()
    probe.load_state_dict(best_weights)
    return history
