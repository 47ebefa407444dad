"""The choices that define one run, and the probe that they describe."""

import inspect
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch

from hyperbolic.probes.errors import InputError, check_count, check_seed
from hyperbolic.probes.structural import defaults
from hyperbolic.probes.structural.classic import (
    EUCLIDEAN,
    PROBES,
    StructuralProbe,
    check_rank_and_curvature,
)
from hyperbolic.probes.structural.names import find_task, name_of, users_class
from hyperbolic.probes.structural.probe import Probe
from hyperbolic.probes.structural.spaces import Space
from hyperbolic.probes.structural.training import LEAST_LEARNING_RATE


@dataclass(frozen=True)
class RunSettings:
    """Own features need no `model`. A class given as `probe` or `task` becomes its name."""

    model: str | None
    layer: int
    probe: str = defaults.PROBE
    task: str = defaults.TASK
    rank: int = defaults.RANK
    curvature: float = defaults.CURVATURE
    seed: int = defaults.SEED
    epochs: int = defaults.EPOCHS
    batch_size: int = defaults.BATCH_SIZE
    learning_rate: float = defaults.LEARNING_RATE

    def __post_init__(self) -> None:
        for role in "probe", "task":
            object.__setattr__(self, role, name_of(getattr(self, role)))
        _builder(self.probe)
        find_task(self.task)
        check_rank_and_curvature(self.rank, self.curvature)
        check_count("epochs", self.epochs)
        check_count("the batch size", self.batch_size)
        check_seed(self.seed)
        if not LEAST_LEARNING_RATE <= self.learning_rate < math.inf:
            raise InputError(
                f"the learning rate must reach {LEAST_LEARNING_RATE}, got {self.learning_rate}"
            )

    def new_probe(self, width: int) -> Probe:
        """On the CPU, with the first weights that the seed gives."""
        build = _builder(self.probe)
        offered = {
            "curvature": self.curvature,
            "generator": torch.Generator().manual_seed(self.seed),
        }
        taken = {
            name: v for name, v in offered.items() if name in inspect.signature(build).parameters
        }
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(self.seed)
            probe = build(width, self.rank, **taken)
        if not isinstance(getattr(probe, "space", None), Space):
            raise InputError(f"{self.probe} needs a `space`: an instance of a probes.Space")
        if not list(probe.parameters()):
            raise InputError(f"{self.probe} has no parameters to train")
        probe.task, probe.width = self.task, width
        return probe


Settings = RunSettings  # its name in earlier releases


def has_curvature(probe: str) -> bool:
    return probe != EUCLIDEAN and "curvature" in inspect.signature(_builder(probe)).parameters


def _builder(probe: str) -> Callable[..., Probe]:
    if probe in PROBES:
        return partial(StructuralProbe, kind=probe)
    return users_class(probe, Probe, PROBES)
