"""The epochs, batches and learning rates of one training, which are fixed before it starts."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from hyperbolic.probes.errors import InputError, check_count
from hyperbolic.probes.structural import recipe
from hyperbolic.probes.structural.probes.base import Probe
from hyperbolic.probes.structural.training.examples import Examples, sizes_by_words


@dataclass(frozen=True, kw_only=True)
class Overrides:
    """What a user sets in place of the recipe. None leaves a choice to the recipe.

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
    """The sentences in their order, and each step's number of them and share of the peak rate."""

    order: Tensor
    sizes: list[int]
    lr_multipliers: list[float]


class Schedule:
    """The recipe's schedule for one training set."""

    def __init__(self, train: Examples, overrides: Overrides) -> None:
        self._train, self._overrides = train, overrides
        steps = len(self._sizes(torch.arange(len(train))))
        self._steps_of_decay = max(steps, recipe.LEAST_STEPS_PER_EPOCH)
        self.enough_passes = math.ceil(recipe.LEAST_STEPS_PER_EPOCH / steps)  # for one epoch
        self._passes = 1 if overrides.epochs else self.enough_passes
        enough = math.ceil(recipe.LEAST_STEPS / (steps * self._passes))
        self.epochs = overrides.epochs or max(recipe.LEAST_EPOCHS, enough)

    def plans(self, generator: torch.Generator | None) -> Iterator[EpochPlan]:
        """Shuffle the sentences for each epoch in turn."""
        count = len(self._train)
        for epoch in range(self.epochs):
            orders = [torch.randperm(count, generator=generator) for _ in range(self._passes)]
            sizes = [size for order in orders for size in self._sizes(order)]
            middles = (epoch + (step + 0.5) / len(sizes) for step in range(len(sizes)))
            shares = [recipe.lr_multiplier(middle / self.epochs) for middle in middles]
            yield EpochPlan(torch.cat(orders), sizes, shares)

    def parameter_groups(self, probe: Probe, vectors: Tensor) -> list[dict[str, Any]]:
        """Return AdamW's groups for a probe, each with its `peak` rate, from a sample of words."""
        rates, weights = probe.learning_rates(vectors), dict(probe.named_parameters())
        if unknown := rates.keys() - weights.keys():
            raise InputError(
                f"{type(probe).__name__}.learning_rates names {min(unknown)!r}, "
                f"but its parameters are {', '.join(weights)}"
            )
        alike: dict[recipe.Rate, list[Tensor]] = {}
        for name in dict.fromkeys([*rates, *weights]):
            rate = rates.get(name, recipe.USUAL_RATE)
            if not (isinstance(rate, recipe.Rate) and 0 < rate.peak < math.inf and rate.decay >= 0):
                raise InputError(
                    f"the rate of {name} must be a probes.Rate with a peak above 0 and no negative "
                    f"decay, got {rate!r}"
                )
            alike.setdefault(rate, []).append(weights[name])
        return [self._group(rate, members) for rate, members in alike.items()]

    def _group(self, rate: recipe.Rate, weights: Sequence[Tensor]) -> dict[str, Any]:
        peak = self._overrides.learning_rate or rate.peak
        # AdamW multiplies the decay by the rate. A user's higher rate must not strengthen it.
        decay = rate.decay / self._steps_of_decay / max(peak, rate.peak)
        return {"params": weights, "peak": peak, "weight_decay": decay}

    def _sizes(self, order: Tensor) -> list[int]:
        if self._overrides.batch_size:
            return list(map(len, order.split(self._overrides.batch_size)))
        return sizes_by_words(self._train.lengths(order), recipe.BATCH_WORDS)
