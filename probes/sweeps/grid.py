"""The grid of choices that a sweep tries."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, fields
from itertools import product
from pathlib import Path

from hyperbolic.probes.errors import InputError
from hyperbolic.probes.structural import defaults
from hyperbolic.probes.structural.probes.classic import EUCLIDEAN
from hyperbolic.probes.structural.runs.input_options import InputOptions
from hyperbolic.probes.structural.runs.settings import RunSettings
from hyperbolic.probes.structural.tasks import find_task
from hyperbolic.probes.structural.training.schedule import Overrides
from hyperbolic.probes.structural.user_classes import name_of
from hyperbolic.probes.sweeps import clip, points
from hyperbolic.probes.sweeps.points import FIRST_MODEL, GridPoint, Trial

CONTROLS = (clip.CONTROL, "layer0", "untrained")
LIKELIHOOD_CONTROLS = (points.CONTROL_TASK, points.CODELENGTH)
MOST_RUNS = 10_000
COMPARED_SEEDS = 3  # With fewer, an interval cannot say how much a seed matters.


@dataclass(frozen=True)
class Grid(InputOptions, Overrides):
    """Every combination is run. `extra_seeds` are only for the points that are compared.

    `model` may be several. `probes` and `tasks` may be given as classes, and become names. Given
    several `initial_scales`, the start that is best on dev stands for each setting.
    Unless `controls` is given, the head task has "control-task" and "codelength" too.
    """

    model: str | Sequence[str] | None
    layers: Sequence[int] | None = None  # by default all
    probes: Sequence[str] = (defaults.PROBE, EUCLIDEAN)
    tasks: Sequence[str] = (defaults.TASK,)
    ranks: Sequence[int] = (defaults.RANK,)
    curvatures: Sequence[float] = (defaults.CURVATURE,)
    normalize: Sequence[str] = (defaults.NORMALIZE,)
    initial_scales: Sequence[float] = (defaults.INITIAL_SCALE,)
    seeds: Sequence[int] = (defaults.SEED,)
    extra_seeds: Sequence[int] | None = None  # by default enough for three seeds in all
    controls: Sequence[str] = CONTROLS

    def __post_init__(self) -> None:
        super().__post_init__()
        has_all_controls = self.controls is CONTROLS
        for axis in AXES:
            if (values := getattr(self, axis)) is None:
                continue
            if isinstance(values, str) or not isinstance(values, Sequence):
                raise InputError(f"{axis} must be a list, got {values!r}")
            if not values and axis not in {"extra_seeds", "controls"}:
                raise InputError(f"{axis} is empty")
            object.__setattr__(self, axis, tuple(dict.fromkeys(map(name_of, values))))
        self._check_models()
        if has_all_controls and self.has_likelihood:
            object.__setattr__(self, "controls", CONTROLS + LIKELIHOOD_CONTROLS)
        if unknown := set(self.controls) - set(known := CONTROLS + LIKELIHOOD_CONTROLS):
            raise InputError(f"a control is one of {', '.join(known)}, got {min(unknown)!r}")
        axes = self.tasks, self.all_probes, self.ranks, self.curvatures, self.normalize
        others = self.initial_scales, self.seeds, self.layers or [0], self.models
        if (runs := math.prod(map(len, axes + others)) + len(self.extra_seeds or ())) > MOST_RUNS:
            raise InputError(f"the sweep has {runs:,} runs, and the limit is {MOST_RUNS:,}")
        for task, probe, rank, c, normalize, scale in product(*axes, self.initial_scales):
            point = GridPoint(task, probe, 0, rank, c, normalize=normalize, initial_scale=scale)
            self.settings_of(Trial(point, 0))
        for seed in self.all_seeds:
            RunSettings(None, 0, seed=seed)

    def _check_models(self) -> None:
        if self.model is None or isinstance(self.model, str | Path):
            return
        if not (names := tuple(dict.fromkeys(map(str, self.model)))):
            raise InputError("model is empty")
        if len(set(map(points.short_file_name, names))) < len(names) or not all(names):
            raise InputError(f"these models' names are too alike to name folders: {list(names)}")
        object.__setattr__(self, "model", names if len(names) > 1 else names[0])

    @property
    def models(self) -> dict[str, str | None]:
        """Their names, by those that the points have for them."""
        if self.model is None or isinstance(self.model, str | Path):
            return {FIRST_MODEL: self.model}
        return dict(zip((FIRST_MODEL, *self.model[1:]), self.model, strict=True))

    @property
    def has_likelihood(self) -> bool:
        return any(find_task(task).has_likelihood for task in self.tasks)

    @property
    def all_probes(self) -> list[str]:
        return list(dict.fromkeys([*self.probes, *clip.controls(self.probes, self.controls)]))

    @property
    def all_seeds(self) -> list[int]:
        if self.extra_seeds is not None:
            return list(dict.fromkeys([*self.seeds, *self.extra_seeds]))
        seeds = list(dict.fromkeys([*self.seeds, *range(COMPARED_SEEDS)]))
        return seeds[: max(len(self.seeds), COMPARED_SEEDS)]

    def settings(self) -> list[GridPoint]:
        axes = self.tasks, self.all_probes, self.layers or (), self.ranks, self.curvatures
        found = (
            GridPoint(task, probe, layer, rank, float(c), model=model, normalize=normalize)
            for task, probe, layer, rank, c in product(*axes)
            for model, normalize in product(self.models, self.normalize)
        )
        return list(dict.fromkeys(start for point in found for start in self.starts_of(point)))

    def starts_of(self, point: GridPoint) -> list[GridPoint]:
        starts = (point._replace(initial_scale=float(scale)) for scale in self.initial_scales)
        return list(dict.fromkeys(start.with_probe(point.probe) for start in starts))

    def settings_of(self, trial: Trial) -> RunSettings:
        """The arguments with which `train` repeats a run."""
        point = trial.point
        options = {f.name: getattr(self, f.name) for f in fields(self) if f.kw_only}
        options |= {name: v for name, v in point.row().items() if name != "untrained"}
        options |= {"model": self.models[point.model], "task": point.trained_task}
        return RunSettings(seed=trial.seed, **options)


# These fields hold lists of values to try. The keyword-only fields are the same for every run.
AXES = tuple(field.name for field in fields(Grid) if not field.kw_only and field.name != "model")
