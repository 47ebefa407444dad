"""Runs the training loop, for one probe or for several that share their batches."""

import copy
import math
import operator
import time
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from tqdm import tqdm

from hyperbolic.probes.errors import InputError
from hyperbolic.probes.structural import recipe
from hyperbolic.probes.structural.probes.base import Probe
from hyperbolic.probes.structural.tasks.losses import LOSSES
from hyperbolic.probes.structural.training.examples import (
    Batch,
    Examples,
    parts_by_pairs,
    sizes_by_words,
)
from hyperbolic.probes.structural.training.kernel_check import check_kernels
from hyperbolic.probes.structural.training.schedule import EpochPlan, Overrides, Schedule
from hyperbolic.probes.vectors.products import fast_projections

_EVALUATION_WORDS = 4096
# A probe keeps its last weights unless an earlier epoch's dev loss was lower by this fraction of
# its excess over the loss's floor. The epochs before the last are noisy, so a smaller gain is luck,
# and those weights score worse.
_OVERFITTING_THRESHOLD = 0.05
_ADAM_EPS = 1e-12  # torch's 1e-8 would slow the training on very short word vectors.


@dataclass(frozen=True)
class Epoch:
    """The record of one probe's training in one epoch.

    Attributes:
        train_seconds: The time of the epoch's steps, without computing the dev loss. Probes that
            are trained together divide that time equally.
        train_loss: The mean loss per training sentence during the epoch.
        dev_loss: The mean loss per dev sentence after the epoch.
        lr: The mean learning rate of the first parameter group, which is P's in a built-in probe.
    """

    train_seconds: float
    train_loss: float
    dev_loss: float
    lr: float


class Training:
    """The state of one probe's training.

    Attributes:
        probe: The probe, which is trained in place.
        optimizer: Its AdamW. Each parameter group also holds its `peak` learning rate.
        history: The epochs so far.
        fault: The message that says why the training failed, or None.
        kept_epoch: The epoch with the lowest dev loss so far, counted from 1. After `finish`, it is
            the epoch whose weights the probe holds.
        blind_loss: The initial loss on all-zero vectors, which is a baseline for divergence.
        dev_loss_floor: The dev loss of perfect predictions. It is 0, except that the softmax loss
            cannot fall below the entropy of its target.
    """

    def __init__(
        self, probe: Probe, sample: Batch, schedule: Schedule, dev_loss_floor: float = 0.0
    ) -> None:
        """Scale the probe's initial weights and learning rates to a sample of the training set."""
        vectors, trees = sample
        probe.check_width(vectors.shape[-1])
        with torch.no_grad():
            vectors = probe.eval().as_received(vectors)
            if not probe.is_trained:
                probe.scale_start(vectors)
            groups = schedule.parameter_groups(probe, vectors)
            # A training loss far above this loss on all-zero vectors means that training diverged.
            self.blind_loss = _loss_in_parts(probe, (torch.zeros_like(vectors), trees)).item()
        self.probe, self.dev_loss_floor = probe, dev_loss_floor
        self.optimizer = torch.optim.AdamW(groups, eps=_ADAM_EPS, fused=True)
        self.history: list[Epoch] = []
        self.fault: str | None = None
        self.kept_epoch = 0
        self._best_weights: dict[str, Tensor] = {}
        decaying = [w for group in groups if group["weight_decay"] for w in group["params"]]
        self._starts = [(w, w.detach().to(torch.float64, copy=True)) for w in decaying]

    def step(self, lr_multiplier: float) -> None:
        """Take an optimiser step at this fraction of the peak rates, and clear the gradients."""
        for group in self.optimizer.param_groups:
            group["lr"] = group["peak"] * lr_multiplier
        self.optimizer.step()
        for group in self.optimizer.param_groups:
            for weight in group["params"]:
                weight.grad = None

    def record(self, epoch: Epoch) -> None:
        """Add an epoch to the history, and copy the weights if its dev loss is the lowest yet."""
        is_best = all(epoch.dev_loss < earlier.dev_loss for earlier in self.history)
        self.history.append(epoch)
        if not math.isfinite(epoch.train_loss + epoch.dev_loss):
            self.fault = (
                f"the loss is not finite in epoch {len(self.history)}: the word vectors hold NaN "
                "or infinity, or they, the initial scale or the learning rate are too large"
            )
        elif is_best:
            self.kept_epoch = len(self.history)
            self._best_weights = copy.deepcopy(self.probe.state_dict())

    def finish(self) -> None:
        """Leave the probe with its last weights, or with its best if it has clearly overfitted."""
        self.probe.is_trained = True
        if not self.kept_epoch:
            return
        best = self.history[self.kept_epoch - 1].dev_loss
        tolerated = _OVERFITTING_THRESHOLD * abs(best - self.dev_loss_floor)
        if self.fault or self.history[-1].dev_loss - best > tolerated:
            self.probe.load_state_dict(self._best_weights)
        else:
            self.kept_epoch = len(self.history)

    @torch.no_grad()
    def start_similarity(self) -> float | None:
        """Return the largest cosine between a weight that has decay and its initial value."""
        cosines = (
            torch.cosine_similarity(weight.double().flatten(), start.flatten(), 0, eps=0).item()
            for weight, start in self._starts
        )
        return max(filter(math.isfinite, cosines), default=None)


def _loss_in_parts(probe: Probe, batch: Batch) -> Tensor:
    """Return a batch's loss, holding the pairs of only one of its parts at a time.

    If gradients are enabled, the loss's gradients are added to the probe's.
    """
    losses = []
    for part, fraction in parts_by_pairs(batch):
        loss = probe.loss(*part) * fraction
        if torch.is_grad_enabled():
            torch.autograd.backward(loss)
        losses.append(loss.detach())
    return torch.stack(losses).sum()


def _backward(probes: Sequence[Probe], batch: Batch) -> list[Tensor]:
    """Compute each probe's gradients on a batch, and return the losses."""
    if len(probes) * sum(length**2 for length in batch[1].lengths) > recipe.BATCH_PAIRS:
        return [_loss_in_parts(probe, batch) for probe in probes]
    losses = [probe.loss(*batch) for probe in probes]
    torch.autograd.backward(losses)  # One pass for all the probes is quicker than one for each.
    return [loss.detach() for loss in losses]


@torch.no_grad()
def mean_losses(probes: Sequence[Probe], examples: Examples) -> list[float]:
    """Return each probe's loss, as a mean over the sentences."""
    order = torch.arange(len(examples))
    sizes = sizes_by_words(examples.lengths(order), _EVALUATION_WORDS)
    with fast_projections():
        batches = examples.batches(order, sizes)
        losses = [_loss_in_parts(probe, batch) for batch in batches for probe in probes]
    return _mean_per_sentence(losses, sizes)


def train_epoch(trainings: Sequence[Training], examples: Examples, plan: EpochPlan) -> list[float]:
    """Take one epoch's steps for all the probes, and return each probe's mean loss.

    The losses stay on the device until the epoch ends, so that no step waits for a copy.
    """
    losses, batches = [], examples.batches(plan.order, plan.sizes)
    with fast_projections():
        for batch, lr_multiplier in zip(batches, plan.lr_multipliers, strict=True):
            losses += _backward([training.probe for training in trainings], batch)
            for training in trainings:
                training.step(lr_multiplier)
    return _mean_per_sentence(losses, plan.sizes)


def _mean_per_sentence(losses: list[Tensor], sizes: list[int]) -> list[float]:
    """Average each probe's losses over the batches, weighted by their numbers of sentences.

    `losses` holds every probe's loss on the first batch, then on the second batch, and so on.
    """
    by_probe = torch.stack(losses).view(len(sizes), -1).T.tolist()
    return [math.fsum(map(operator.mul, row, sizes)) / sum(sizes) for row in by_probe]


def fit_together(
    probes: Sequence[Probe],
    train: Examples,
    dev: Examples,
    overrides: Overrides,
    generator: torch.Generator | None,
    quiet: bool = False,
) -> list[Training]:
    """Train several probes on the same batches. Each gets the weights that it would get alone.

    A probe whose loss is not finite stops with its `Training.fault` set, and the others go on.
    """
    for name, examples in ("train", train), ("dev", dev):
        if not any(examples.lengths(torch.arange(len(examples)))):
            raise InputError(f"the {name} examples have no words")
    schedule, sample = Schedule(train, overrides), train.sample()
    names = {probe.loss_name for probe in probes}
    floors = {name: LOSSES[name].floor(dev.selected_trees()) for name in names}
    trainings = [Training(probe, sample, schedule, floors[probe.loss_name]) for probe in probes]
    plans = schedule.plans(generator)
    with tqdm(plans, "training", schedule.epochs, unit="epoch", disable=quiet) as progress:
        for number, plan in enumerate(progress):
            if not (running := [training for training in trainings if not training.fault]):
                break
            if number == 0 and train.device.type != "cpu":
                first_batch = next(train.batches(plan.order, plan.sizes))
                for probe in probes:
                    check_kernels(probe, *first_batch)
            _run_epoch(running, train, dev, plan)
            name, dev_loss = running[0].probe.loss_name, running[0].history[-1].dev_loss
            progress.set_postfix_str(f"{name} loss on dev {dev_loss:.4f}", refresh=False)
    for training in trainings:
        training.finish()
    return trainings


def _run_epoch(
    trainings: Sequence[Training], train: Examples, dev: Examples, plan: EpochPlan
) -> None:
    """Train the probes for one epoch, compute their dev losses, and record the epoch."""
    for training in trainings:
        training.probe.train()
    start = time.perf_counter()
    train_losses = train_epoch(trainings, train, plan)
    seconds = (time.perf_counter() - start) / len(trainings)
    dev_losses = mean_losses([training.probe.eval() for training in trainings], dev)
    mean_multiplier = sum(plan.lr_multipliers) / len(plan.lr_multipliers)
    for training, train_loss, dev_loss in zip(trainings, train_losses, dev_losses, strict=True):
        rate = training.optimizer.param_groups[0]["peak"] * mean_multiplier
        training.record(Epoch(seconds, train_loss, dev_loss, rate))


def fit(
    probe: Probe,
    train: Examples,
    dev: Examples,
    *,
    loss: str | None = None,
    epochs: int | None = None,
    batch_size: int | None = None,
    learning_rate: float | None = None,
    generator: torch.Generator | None = None,
) -> list[Epoch]:
    """Train a probe in place, by the recipe that `train` uses.

    A new probe's initial weights are first scaled to the training vectors. A probe that was fitted
    before, or that has loaded weights, continues from its weights. On a GPU, the kernels are
    checked against the reference back end on the first batch.

    Args:
        probe: The probe, on the device of the examples.
        train: The examples to learn from.
        dev: The examples whose loss shows whether the probe overfits.
        loss: For the distance task, "softmax" or "l1". By default the probe keeps its `loss_name`,
            which for a new probe is "softmax".
        epochs: The number of passes. By default there are 8, or enough for 500 steps.
        batch_size: The number of sentences in a step. By default a step has about 512 words.
        learning_rate: One peak rate for every weight. By default the probe states its rates.
        generator: The source of the shuffling. By default it is torch's global one.

    Returns:
        The losses of each epoch.

    Raises:
        InputError: If an option or the examples are invalid, or the loss is not finite.

    Example:
        >>> import torch
        >>> from hyperbolic import probes
        >>> examples = probes.Examples(torch.eye(5, 32), [[1, -1, 1], [-1, 0]])
        >>> probe = probes.StructuralProbe(width=32, rank=8)
        >>> len(probes.fit(probe, train=examples, dev=examples, epochs=3))
        3
    """
    overrides = Overrides(epochs=epochs, batch_size=batch_size, learning_rate=learning_rate)
    probe.set_loss(loss)
    (training,) = fit_together([probe], train, dev, overrides, generator)
    if training.fault:
        raise InputError(training.fault)
    return training.history
