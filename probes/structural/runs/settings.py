"""The choices that define one run, and the probe that they describe."""

from hyperbolic.probes.structural.probes.registry import probe_class
from hyperbolic.probes.structural.probes.registry import accepts_keyword
from hyperbolic.probes.structural.tasks import Head
from hyperbolic.probes.structural.probes.head import HeadProbe
import inspect
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch

from hyperbolic.probes.errors import InputError, check_choice, check_seed, option
from hyperbolic.probes.structural import defaults
from hyperbolic.probes.structural.probes.classic import check_rank_and_curvature
from hyperbolic.probes.structural.tasks import find_task
from hyperbolic.probes.structural.user_classes import name_of
from hyperbolic.probes.structural.probes.base import NORMALIZATIONS
from hyperbolic.probes.structural.probes.base import Probe
from hyperbolic.probes.structural.runs.input_options import InputOptions
from hyperbolic.probes.structural.training.schedule import Overrides
from hyperbolic.probes.structural.spaces import Space
from hyperbolic.probes.structural.tasks import Depth

@dataclass(frozen=True)
class RunSettings(InputOptions, Overrides):
    """Own features need no `model`. A class given as `probe` or `task` becomes its name.

    `epochs`, `batch_size` (in sentences) and `learning_rate` override the recipe, as for `fit`.
    """

    model: str | None
    layer: int
    probe: str = defaults.PROBE
    task: str = defaults.TASK
    rank: int = defaults.RANK
    curvature: float = defaults.CURVATURE
    normalize: str = defaults.NORMALIZE
    initial_scale: float = defaults.INITIAL_SCALE
    seed: int = defaults.SEED

    def __post_init__(self) -> None:
        InputOptions.__post_init__(self)
        for role in "probe", "task":
            object.__setattr__(self, role, name_of(getattr(self, role)))
        probe_class(self.probe)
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
        Overrides.__post_init__(self)

    def new_probe(self, width: int, relations: Sequence[str] = ()) -> Probe:
        """On the CPU, with the first weights that the seed gives."""
        build, task = probe_class(self.probe), find_task(self.task)
        relations = tuple(relations) if task.has_likelihood else ()
        offered: dict[str, Any] = {"curvature": self.curvature, "initial_scale": self.initial_scale}
        offered["generator"] = torch.Generator().manual_seed(self.seed)
        taken = {name: value for name, value in offered.items() if accepts_keyword(self.probe, name)}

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
            probe = new_map()
            if isinstance(task, Head):  # The root's relation needs no logit.
                probe = HeadProbe(probe, new_map(), width, max(len(relations) - 1, 0))
        probe.task, probe.width, probe.relations = self.task, width, relations
        probe.control_seed = self.seed
        if self.normalize == "rms":
            probe.read_at_unit_rms()
        return probe


