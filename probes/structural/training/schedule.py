"""Plans the epochs, batches and learning rates of a training run before it starts."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from hyperbolic.probes.errors import InputError, check_count
from hyperbolic.probes.structural import recipe
from hyperbolic.probes.structural.probes.base import LOG_TEMPERATURE, Probe
from hyperbolic.probes.structural.training.examples import Examples, sizes_by_words


@dataclass(frozen=True, kw_only=True)
class Overrides:
    """The options with which a user overrides the recipe. None leaves a choice to the recipe.

    Attributes:
        epochs: The number of passes over the training set.
        batch_size: The number of sentences in a step.
        learning_rate: The peak rate of every weight.
    """

    epochs: int | None = None
    batch_size: int | None = None
    learning_rate: float | None = None

    def __post_init__(self) -> None:
        for name, count in ("epochs", self.epochs), ("the batch size", self.batch_size):
            if count is not None:
                check_count(name, count)
        if self.learning_rate is not None and not 0 < self.learning_rate < math.inf:
            raise InputError(f"the learning rate must be above 0, got {self.learning_rate}")


class EpochPlan(NamedTuple):
    """The steps of one epoch.

    Attributes:
        order: The indices of the sentences, shuffled. A small training set occurs several times.
        sizes: The number of sentences in each step.
        lr_multipliers: Each step's learning rate, as a fraction of the peak.
    """

    order: Tensor
    sizes: list[int]
    lr_multipliers: list[float]


class Schedule:
    """The recipe's schedule for one training set.

    Attributes:
        epochs: The number of epochs.
        min_passes_per_epoch: The number of passes over the training set that give an epoch the
            recipe's minimum number of steps.
    """

    def __init__(self, train: Examples, overrides: Overrides) -> None:
        self._train, self._overrides = train, overrides
        steps = len(self._batch_sizes(torch.arange(len(train))))
        self._decay_steps = max(steps, recipe.LEAST_STEPS_PER_EPOCH)
        self.min_passes_per_epoch = math.ceil(recipe.LEAST_STEPS_PER_EPOCH / steps)
        self._passes = 1 if overrides.epochs else self.min_passes_per_epoch
        min_epochs = math.ceil(recipe.LEAST_STEPS / (steps * self._passes))
        self.epochs = overrides.epochs or max(recipe.LEAST_EPOCHS, min_epochs)

    def plans(self, generator: torch.Generator | None) -> Iterator[EpochPlan]:
        """Yield the plan of each epoch, with the sentences shuffled anew."""
        count = len(self._train)
        for epoch in range(self.epochs):
            orders = [torch.randperm(count, generator=generator) for _ in range(self._passes)]
            sizes = [size for order in orders for size in self._batch_sizes(order)]
            midpoints = (epoch + (step + 0.5) / len(sizes) for step in range(len(sizes)))
            multipliers = [recipe.lr_multiplier(midpoint / self.epochs) for midpoint in midpoints]
            yield EpochPlan(torch.cat(orders), sizes, multipliers)

    def parameter_groups(self, probe: Probe, vectors: Tensor) -> list[dict[str, Any]]:
        """Return AdamW's groups for a probe, each with its `peak` rate, from a sample of words."""
        rates, weights = probe.learning_rates(vectors), dict(probe.named_parameters())
        if unknown := rates.keys() - weights.keys():
            raise InputError(
                f"{type(probe).__name__}.learning_rates names {min(unknown)!r}, "
                f"but its parameters are {', '.join(weights)}"
            )
        by_rate: dict[recipe.Rate, list[Tensor]] = {}
        # The temperature comes last, since an epoch's record has the first group's learning rate.
        for name in sorted(dict.fromkeys([*rates, *weights]), key=LOG_TEMPERATURE.__eq__):
            usual = recipe.TEMPERATURE_RATE if name == LOG_TEMPERATURE else recipe.DEFAULT_RATE
            rate = rates.get(name, usual)
            if not (isinstance(rate, recipe.Rate) and 0 < rate.peak < math.inf and rate.decay >= 0):
                raise InputError(
                    f"the rate of {name} must be a probes.Rate with a peak above 0 and no negative "
                    f"decay, got {rate!r}"
                )
            by_rate.setdefault(rate, []).append(weights[name])
        return [self._group(rate, members) for rate, members in by_rate.items()]

    def _group(self, rate: recipe.Rate, weights: Sequence[Tensor]) -> dict[str, Any]:
        """Return an AdamW parameter group, with the decay per epoch converted to AdamW's unit."""
        peak = self._overrides.learning_rate or rate.peak
        # AdamW multiplies the decay by the rate. A user's higher rate must not strengthen it.
        decay = rate.decay / self._decay_steps / max(peak, rate.peak)
        return {"params": weights, "peak": peak, "weight_decay": decay}

    def _batch_sizes(self, order: Tensor) -> list[int]:
        """Return the number of sentences in each batch of one pass in this order."""
        if self._overrides.batch_size:
            return list(map(len, order.split(self._overrides.batch_size)))
        return sizes_by_words(self._train.lengths(order), recipe.BATCH_WORDS)
