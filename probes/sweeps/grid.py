"""The settings that a sweep tries."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

from hyperbolic.probes.errors import InputError
from hyperbolic.probes.experiment import Settings

CONTROLS = ("clipped", "layer0", "untrained")
AXES = ("layers", "probes", "tasks", "ranks", "curvatures", "seeds", "extra_seeds", "controls")
MOST_RUNS = 10_000


class Setting(NamedTuple):
    """What the runs of several seeds have in common."""

    task: str
    probe: str
    layer: int
    rank: int
    curvature: float
    untrained: bool = False

    @property
    def name(self) -> str:
        curvature = "" if self.probe == "euclidean" else f"-c{self.curvature!r}".removesuffix(".0")
        control = "-untrained" if self.untrained else ""
        return f"{self.task}-{self.probe}-layer{self.layer}-rank{self.rank}{curvature}{control}"

    def with_probe(self, probe: str) -> "Setting":
        """The Euclidean probe has no curvature, so one run of it serves for all."""
        return self._replace(probe=probe, curvature=1.0 if probe == "euclidean" else self.curvature)


class Trial(NamedTuple):
    """One run."""

    setting: Setting
    seed: int

    @property
    def name(self) -> str:
        return f"{self.setting.name}-seed{self.seed}"


@dataclass(frozen=True)
class Grid:
    """Every combination is run. `extra_seeds` are only for the settings that are compared."""

    model: str | None
    layers: Sequence[int] | None = None  # by default all
    probes: Sequence[str] = ("poincare", "euclidean")
    tasks: Sequence[str] = ("distance",)
    ranks: Sequence[int] = (64,)
    curvatures: Sequence[float] = (1.0,)
    seeds: Sequence[int] = (0,)
    extra_seeds: Sequence[int] = ()
    controls: Sequence[str] = CONTROLS
    epochs: int = 40
    batch_size: int = 32
    learning_rate: float = 1e-3

    def __post_init__(self) -> None:
        for axis in AXES:
            if (values := getattr(self, axis)) is None:
                continue
            if isinstance(values, str) or not isinstance(values, Sequence):
                raise InputError(f"{axis} must be a list, got {values!r}")
            if not values and axis not in {"extra_seeds", "controls"}:
                raise InputError(f"{axis} is empty")
            object.__setattr__(self, axis, tuple(dict.fromkeys(values)))
        if unknown := set(self.controls) - set(CONTROLS):
            raise InputError(f"a control is one of {', '.join(CONTROLS)}, got {min(unknown)!r}")
        axes = self.layers or [0], self.all_probes, self.tasks, self.ranks, self.curvatures
        if (runs := math.prod(map(len, (*axes, self.seeds))) + len(self.extra_seeds)) > MOST_RUNS:
            raise InputError(f"the sweep has {runs:,} runs, and the limit is {MOST_RUNS:,}")
        for probe, task, rank, curvature in product(*axes[1:]):
            self.settings_of(Trial(Setting(task, probe, 0, rank, curvature), 0))
        for seed in self.all_seeds:
            Settings(self.model, 0, seed=seed)

    @property
    def all_probes(self) -> list[str]:
        has_control = "poincare" in self.probes and "clipped" in self.controls
        return list(dict.fromkeys([*self.probes, *["euclidean-clipped"] * has_control]))

    @property
    def all_seeds(self) -> list[int]:
        return list(dict.fromkeys([*self.seeds, *self.extra_seeds]))

    def settings(self) -> list[Setting]:
        axes = self.tasks, self.all_probes, self.layers or (), self.ranks, self.curvatures
        found = (
            Setting(task, probe, layer, rank, float(curvature)).with_probe(probe)
            for task, probe, layer, rank, curvature in product(*axes)
        )
        return list(dict.fromkeys(found))

    def settings_of(self, trial: Trial) -> Settings:
        """The arguments with which `train` repeats a run."""
        task, probe, layer, rank, curvature, _ = trial.setting
        training = self.epochs, self.batch_size, self.learning_rate
        return Settings(self.model, layer, probe, task, rank, curvature, trial.seed, *training)
