"""Computes the online code length of Voita and Titov (2020) for a probe.

That is the number of bits that it takes to transmit the trees to someone who has the word vectors.
"""

import math
from collections.abc import Callable
from itertools import pairwise

import torch
from torch import Tensor

from hyperbolic.probes.errors import InputError
from hyperbolic.probes.structural.runs.settings import RunSettings
from hyperbolic.probes.structural.tasks import Head
from hyperbolic.probes.structural.training.examples import Examples
from hyperbolic.probes.structural.training.loop import Training, mean_losses
from hyperbolic.probes.structural.training.schedule import Schedule

# The training set is transmitted in blocks, which end at these percentages of its sentences.
PERCENTS = 0.1, 0.2, 0.4, 0.8, 1.6, 3.2, 6.25, 12.5, 25, 50, 100


def online_code(
    settings: RunSettings, examples: Examples, train_on: Callable[[Tensor], Training]
) -> tuple[Training, dict[str, float]]:
    """Compute the online code length of the training set.

    The sentences are shuffled and cut into blocks. The first block is coded with the uniform
    distribution, and each later one with a probe that was trained on all the blocks before it.

    Args:
        settings: The settings of a run on the head task or its control.
        examples: The training set.
        train_on: A function that trains a new probe on the sentences with the given indices.

    Returns:
        The last probe's training, and the metrics `bits`, `uniform_bits` and `compression`.
    """
    count = len(examples)
    order = torch.randperm(count, generator=torch.Generator().manual_seed(settings.seed))
    cuts = sorted({max(round(count * percent / 100), 1) for percent in PERCENTS})
    if len(cuts) < 2:
        raise InputError("a code length needs at least two training sentences")
    nats = 0.0
    for start, end in pairwise(cuts):
        part = order[:start]
        if settings.epochs:  # A few passes over a small part would hardly move its probe.
            part = part.repeat(Schedule(examples.only(part), settings).min_passes_per_epoch)
        if (training := train_on(part)).fault:
            raise InputError(training.fault)
        nats += mean_losses([training.probe], examples.only(order[start:end]))[0] * (end - start)
    task, lengths = training.probe.get_task(), examples.trees.lengths
    assert isinstance(task, Head)
    nats += task.uniform_loss([lengths[index] for index in order[: cuts[0]].tolist()])
    bits, uniform_bits = nats / math.log(2), task.uniform_loss(lengths) / math.log(2)
    compression = uniform_bits / bits if bits else 1.0
    return training, {"bits": bits, "uniform_bits": uniform_bits, "compression": compression}
