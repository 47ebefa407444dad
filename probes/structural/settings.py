"""The choices that define one run, and the probe that they describe."""

import inspect
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch

from hyperbolic.probes.errors import InputError, check_choice, check_seed, option
from hyperbolic.probes.structural import defaults
from hyperbolic.probes.structural.classic import (
    EUCLIDEAN,
    PROBES,
    StructuralProbe,
    check_rank_and_curvature,
)
from hyperbolic.probes.structural.lorentz import LORENTZ, LorentzProbe
from hyperbolic.probes.structural.names import find_task, name_of, users_class
from hyperbolic.probes.structural.probe import NORMALIZATIONS, Probe
from hyperbolic.probes.structural.reading import Reading
from hyperbolic.probes.structural.schedule import Overrides
from hyperbolic.probes.structural.spaces import Space
from hyperbolic.probes.structural.tree_tasks import Depth

OUR_PROBES = (*PROBES, LORENTZ)


@dataclass(frozen=True)
class RunSettings(Reading):
    """Own features need no `model`. A class given as `probe` or `task` becomes its name.

    `epochs`, `batch_size` (in sentences) and `learning_rate` override the recipe, as for `fit`.
    """

    model: str | None
    layer: int
    probe: str = defaults.PROBE
    task: str = defaults.TASK
    rank: int = defaults.RANK
    curvature: float = defaults.CURVATURE
    seed: int = defaults.SEED
    epochs: int | None = None
    batch_size: int | None = None
    learning_rate: float | None = None
    normalize: str = defaults.NORMALIZE
    initial_scale: float = defaults.INITIAL_SCALE

    def __post_init__(self) -> None:
        super().__post_init__()
        for role in "probe", "task":
            object.__setattr__(self, role, name_of(getattr(self, role)))
        _builder(self.probe)
        if isinstance(find_task(self.task), Depth) and self.join_documents:
            raise InputError(
                f"with {option('join_documents', True)} every root is the added one, "
                "so a depth probe has nothing to be scored on"
            )
        check_choice("normalize", self.normalize, NORMALIZATIONS)
        if not 0 < self.initial_scale < math.inf:
            raise InputError(f"the initial scale must be above 0, got {self.initial_scale}")
        check_rank_and_curvature(self.rank, self.curvature)
        check_seed(self.seed)
        self.overrides()  # This checks them.

    def overrides(self) -> Overrides:
        return Overrides(self.epochs, self.batch_size, self.learning_rate)

    def new_probe(self, width: int, relations: Sequence[str] = ()) -> Probe:
        """On the CPU, with the first weights that the seed gives."""
        build, task = _builder(self.probe), find_task(self.task)
        relations = tuple(relations) * task.has_likelihood
        offered: dict[str, Any] = {
            "curvature": self.curvature,
            "initial_scale": self.initial_scale,
            "generator": torch.Generator().manual_seed(self.seed),
        }
        taken = {name: value for name, value in offered.items() if takes(self.probe, name)}

        def new_map() -> Probe:
            probe = build(width, self.rank, **taken)
            if not isinstance(getattr(probe, "space", None), Space):
                raise InputError(f"{self.probe} needs a `space`: an instance of a probes.Space")
            if not list(probe.parameters()):
                raise InputError(f"{self.probe} has no parameters to train")
            probe.task = self.task
            probe.start_multiplier = taken.get("initial_scale", defaults.INITIAL_SCALE)
            return probe

        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(self.seed)
            probe = task.knowing(relations).equip(new_map, width)
        probe.task, probe.width, probe.relations = self.task, width, relations
        probe.control_seed = self.seed
        if self.normalize == "rms":
            probe.read_at_unit_rms()
        return probe


def has_curvature(probe: str) -> bool:
    return probe != EUCLIDEAN and takes(probe, "curvature")


def takes(probe: str, keyword: str) -> bool:
    return keyword in inspect.signature(_builder(probe)).parameters


def _builder(probe: str) -> Callable[..., Probe]:
    if probe in PROBES:
        return partial(StructuralProbe, kind=probe)
    return LorentzProbe if probe == LORENTZ else users_class(probe, Probe, OUR_PROBES)
