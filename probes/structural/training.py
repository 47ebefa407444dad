"""Fits structural probes to packed sentences."""

import copy
import math
import operator
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor
from tqdm import tqdm

import hyperbolic
from hyperbolic.probes.errors import InputError
from hyperbolic.probes.structural import defaults
from hyperbolic.probes.structural.kernel_check import check_kernels
from hyperbolic.probes.structural.probe import Probe

LEAST_LEARNING_RATE = 5e-8
_EVALUATION_BATCH = 256
_GPU_SHARE = 0.5  # of the free memory, that one split's vectors may take


@dataclass(frozen=True)
class Epoch:
    """`train_seconds` is a probe's share of the pass, without the dev loss. `lr` is its rate."""

    train_seconds: float
    train_loss: float
    dev_loss: float
    lr: float


class Examples:
    """Word vectors (words, width) with their trees, served in batches on a device.

    On a GPU the vectors stay there if they fit, and are streamed if not.
    """

    _served: Tensor | None = None

    def __init__(
        self,
        vectors: Tensor,
        parents: Sequence[Sequence[int]] | hyperbolic.Trees,
        device: torch.device | str = "cpu",
    ) -> None:
        if not isinstance(parents, hyperbolic.Trees):
            parents = hyperbolic.Trees(
                [p for tree in parents for p in tree], list(map(len, parents))
            )
        self.trees = parents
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
        return len(self.trees if self._served is None else self._served)

    def only(self, sentences: Tensor) -> "Examples":
        """Serves just those, which may repeat. No vector is copied."""
        part = copy.copy(self)
        part._served = sentences
        return part

    def batches(self, order: Tensor, size: int) -> Iterator[tuple[Tensor, hyperbolic.Trees]]:
        """All indices go to the device first, so that no step waits for a copy."""
        trees, words = self.trees.select(order if self._served is None else self._served[order])
        batches = trees.to(self.device).split(size)
        words = words.to(self.vectors.device, non_blocking=True)
        is_streamed = self.vectors.is_cpu and self.device.type == "cuda"
        for batch, rows in zip(batches, words.split([len(b.order) for b in batches]), strict=True):
            vectors = self.vectors.index_select(0, rows).float()
            if is_streamed:
                vectors = vectors.pin_memory()
            yield vectors.to(self.device, non_blocking=True), batch


@torch.no_grad()
def mean_losses(probes: Sequence[Probe], examples: Examples) -> list[float]:
    losses, sizes = [], []
    for vectors, trees in examples.batches(torch.arange(len(examples)), _EVALUATION_BATCH):
        losses += [probe.loss(vectors, trees) for probe in probes]
        sizes.append(len(trees))
    return _per_sentence(losses, sizes)


def train_epoch(
    probes: Sequence[Probe],
    optimizer: torch.optim.Optimizer,
    examples: Examples,
    order: Tensor,
    batch_size: int,
) -> list[float]:
    """One pass; each probe's mean loss is all that is read back from the device."""
    losses, sizes = [], []
    for vectors, trees in examples.batches(order, batch_size):
        step = [probe.loss(vectors, trees) for probe in probes]
        torch.autograd.backward(step)
        optimizer.step()
        for probe in probes:
            probe.zero_grad()
        losses += [loss.detach() for loss in step]
        sizes.append(len(trees))
    return _per_sentence(losses, sizes)


def _per_sentence(losses: list[Tensor], sizes: list[int]) -> list[float]:
    """From each batch's losses in a row, each probe's mean."""
    by_probe = torch.stack(losses).view(len(sizes), -1).T.tolist()
    return [math.fsum(map(operator.mul, own, sizes)) / sum(sizes) for own in by_probe]


@dataclass
class Training:
    """One probe's course. `fault` says why it has no result."""

    probe: Probe
    rate: float
    history: list[Epoch] = field(default_factory=list)
    fault: str | None = None
    _best_loss: float = math.inf
    _best_weights: dict[str, Tensor] = field(default_factory=dict)

    def is_running(self) -> bool:
        return self.fault is None and self.rate >= LEAST_LEARNING_RATE

    def record(self, epoch: Epoch) -> None:
        self.history.append(epoch)
        if not math.isfinite(epoch.train_loss + epoch.dev_loss):
            self.fault = (
                f"the loss is not finite in epoch {len(self.history)}: "
                "the word vectors hold NaN or infinity, or they, the initial scale or the learning "
                "rate are too large"
            )
        elif epoch.dev_loss < self._best_loss:
            self._best_loss = epoch.dev_loss
            self._best_weights = copy.deepcopy(self.probe.state_dict())
        else:
            self.rate /= 10

    def keep_best(self) -> None:
        if self._best_weights:
            self.probe.load_state_dict(self._best_weights)


def fit_together(
    probes: Sequence[Probe],
    train: Examples,
    dev: Examples,
    *,
    epochs: int,
    batch_size: int,
    learning_rate: float,
    generator: torch.Generator | None,
    quiet: bool = False,
) -> list[Training]:
    """`fit` for several probes, with one pass over the vectors. Each ends as it would alone."""
    optimizer = torch.optim.Adam([{"params": probe.parameters()} for probe in probes], fused=True)
    trainings = [Training(probe, learning_rate) for probe in probes]
    with tqdm(range(epochs), "training", unit="epoch", disable=quiet) as bar:
        for epoch in bar:
            if not (running := [training for training in trainings if training.is_running()]):
                break
            for training, group in zip(trainings, optimizer.param_groups, strict=True):
                group["lr"] = training.rate
            active = [training.probe for training in running]
            order = torch.randperm(len(train), generator=generator)
            if epoch == 0 and train.device.type != "cpu":
                batch = next(train.batches(order[:batch_size], batch_size))
                for probe in active:
                    check_kernels(probe.eval(), *batch)
            start = time.perf_counter()
            train_losses = train_epoch(
                [probe.train() for probe in active], optimizer, train, order, batch_size
            )
            seconds = (time.perf_counter() - start) / len(active)
            dev_losses = mean_losses([probe.eval() for probe in active], dev)
            for training, *losses in zip(running, train_losses, dev_losses, strict=True):
                training.record(Epoch(seconds, losses[0], losses[1], training.rate))
            bar.set_postfix(dev_loss=f"{dev_losses[0]:.4f}", refresh=False)
    for training in trainings:
        training.keep_best()
    return trainings


def fit(
    probe: Probe,
    train: Examples,
    dev: Examples,
    *,
    epochs: int = defaults.EPOCHS,
    batch_size: int = defaults.BATCH_SIZE,
    learning_rate: float = defaults.LEARNING_RATE,
    generator: torch.Generator | None = None,
) -> list[Epoch]:
    """Train with Adam, and leave `probe` with the weights that were best on `dev`.

    The rate falls tenfold after an epoch with no gain, until it is below `LEAST_LEARNING_RATE`.
    On a GPU, the first batch is compared with the reference.
    """
    (training,) = fit_together(
        [probe],
        train,
        dev,
        epochs=epochs,
        batch_size=batch_size,
        learning_rate=learning_rate,
        generator=generator,
    )
    if training.fault:
        raise InputError(training.fault)
    return training.history
