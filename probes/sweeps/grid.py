"""The grid of choices that a sweep tries."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

from hyperbolic.probes.errors import InputError
from hyperbolic.probes.structural import defaults
from hyperbolic.probes.structural.classic import EUCLIDEAN
from hyperbolic.probes.structural.names import name_of
from hyperbolic.probes.structural.settings import RunSettings
from hyperbolic.probes.sweeps import clip
from hyperbolic.probes.sweeps.points import GridPoint, Trial

CONTROLS = (clip.CONTROL, "layer0", "untrained")
AXES = ("layers", "probes", "tasks", "ranks", "curvatures", "seeds", "extra_seeds", "controls")
MOST_RUNS = 10_000


Setting = GridPoint  # its name in earlier releases


@dataclass(frozen=True)
class Grid:
    """Every combination is run. `extra_seeds` are only for the points that are compared.

    `probes` and `tasks` may be given as classes, and become names.
    """

    model: str | None
    layers: Sequence[int] | None = None  # by default all
    probes: Sequence[str] = (defaults.PROBE, EUCLIDEAN)
    tasks: Sequence[str] = (defaults.TASK,)
    ranks: Sequence[int] = (defaults.RANK,)
    curvatures: Sequence[float] = (defaults.CURVATURE,)
    seeds: Sequence[int] = (defaults.SEED,)
    extra_seeds: Sequence[int] = ()
    controls: Sequence[str] = CONTROLS
    epochs: int = defaults.EPOCHS
    batch_size: int = defaults.BATCH_SIZE
    learning_rate: float = defaults.LEARNING_RATE

    def __post_init__(self) -> None:
        for axis in AXES:
            if (values := getattr(self, axis)) is None:
                continue
            if isinstance(values, str) or not isinstance(values, Sequence):
                raise InputError(f"{axis} must be a list, got {values!r}")
            if not values and axis not in {"extra_seeds", "controls"}:
                raise InputError(f"{axis} is empty")
            object.__setattr__(self, axis, tuple(dict.fromkeys(map(name_of, values))))
        if unknown := set(self.controls) - set(CONTROLS):
            raise InputError(f"a control is one of {', '.join(CONTROLS)}, got {min(unknown)!r}")
        axes = self.layers or [0], self.all_probes, self.tasks, self.ranks, self.curvatures
        if (runs := math.prod(map(len, (*axes, self.seeds))) + len(self.extra_seeds)) > MOST_RUNS:
            raise InputError(f"the sweep has {runs:,} runs, and the limit is {MOST_RUNS:,}")
        for probe, task, rank, curvature in product(*axes[1:]):
            self.settings_of(Trial(GridPoint(task, probe, 0, rank, curvature), 0))
        for seed in self.all_seeds:
            RunSettings(self.model, 0, seed=seed)

    @property
    def all_probes(self) -> list[str]:
        return list(dict.fromkeys([*self.probes, *clip.controls(self.probes, self.controls)]))

    @property
    def all_seeds(self) -> list[int]:
        return list(dict.fromkeys([*self.seeds, *self.extra_seeds]))

    def settings(self) -> list[GridPoint]:
        axes = self.tasks, self.all_probes, self.layers or (), self.ranks, self.curvatures
        found = (
            GridPoint(task, probe, layer, rank, float(curvature)).with_probe(probe)
            for task, probe, layer, rank, curvature in product(*axes)
        )
        return list(dict.fromkeys(found))

    def settings_of(self, trial: Trial) -> RunSettings:
        """The arguments with which `train` repeats a run."""
        task, probe, layer, rank, curvature, _ = trial.point
        training = self.epochs, self.batch_size, self.learning_rate
        return RunSettings(self.model, layer, probe, task, rank, curvature, trial.seed, *training)
