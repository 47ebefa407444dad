"""The online code of Voita and Titov (2020): how few bits send the trees, given the vectors."""

import math
from collections.abc import Callable
from itertools import pairwise

import torch
from torch import Tensor

from hyperbolic.probes.errors import InputError
from hyperbolic.probes.structural.training.examples import Examples
from hyperbolic.probes.structural.tasks import Head
from hyperbolic.probes.structural.training.schedule import Schedule
from hyperbolic.probes.structural.runs.settings import RunSettings
from hyperbolic.probes.structural.training.loop import Training
from hyperbolic.probes.structural.training.loop import mean_losses

PERCENTS = 0.1, 0.2, 0.4, 0.8, 1.6, 3.2, 6.25, 12.5, 25, 50, 100


def online_code(
    settings: RunSettings, examples: Examples, train_on: Callable[[Tensor], Training]
) -> tuple[Training, dict[str, float]]:
    """The last of the probes that it trains, with the `bits`, `uniform_bits` and `compression`.

    The sentences are shuffled. The first part goes in the uniform code, and each later one in that
    of a probe that is trained on all before it.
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
            part = part.repeat(Schedule(examples.only(part), settings).enough_passes)
        if (training := train_on(part)).fault:
            raise InputError(training.fault)
        nats += mean_losses([training.probe], examples.only(order[start:end]))[0] * (end - start)
    task, lengths = training.probe.get_task(), examples.trees.lengths
    assert isinstance(task, Head)
    nats += task.uniform_loss([lengths[number] for number in order[: cuts[0]].tolist()])
    bits, uniform_bits = nats / math.log(2), task.uniform_loss(lengths) / math.log(2)
    compression = uniform_bits / bits if bits else 1.0
    return training, {"bits": bits, "uniform_bits": uniform_bits, "compression": compression}
