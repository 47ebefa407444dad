"""Defines `Grid`, the choices that a sweep tries, and expands it into the settings of runs."""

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
    """The values that a sweep tries. It trains a probe for every combination of them.

    A setting is one combination, apart from its seed. The options from `dtype` onwards are
    keyword-only, and are the same for every run.

    Attributes:
        model: The name or folder of a Hugging Face model, or a list of several to compare. It may
            be None if the sweep is given `features`.
        layers: The layers, where 0 is the embeddings. None means all.
        probes: The probes, as names or as subclasses of `Probe`. Classes are stored as their names.
        tasks: The tasks, as names or as subclasses of `Task`.
        ranks: The dimensions of the probes' spaces.
        curvatures: The values of `c`, for the probes that have a curvature.
        normalize: How each word vector is normalised first: `"none"`, `"rms"` or both.
        initial_scales: Multipliers of the size of the initial weights. Each setting is reported
            with the one that is best on dev.
        seeds: The seeds with which every setting is trained.
        extra_seeds: More seeds for the compared settings and their controls. None means enough for
            three seeds in all.
        controls: Any of `"clipped"`, `"layer0"`, `"untrained"`, `"control-task"` and
            `"codelength"`. The default has the first three, and with the head task all five.
        losses: The distance task's losses: `"softmax"`, `"l1"` or both. None means `"softmax"`.
            Each gets its own best settings and controls. Another task keeps its one loss.
        dtype: The dtype in which the model runs.
        cache_dtype: The dtype of the cached word vectors: `"float32"` or `"bfloat16"`.
        device_map: How transformers spreads the model over devices, such as `"auto"`, or None.
        trust_remote_code: Whether to run the code that comes with the model.
        start_token: `"auto"` puts a start token before a decoder's input, and `"none"` adds none.
        window: The most pieces that the model reads at once, or None for the default.
        spacing: `"written"`, `"spaces"`, or `"auto"` to read only source code as it was written.
        context: What the model reads at once: a `"sentence"` or a `"document"`.
        join_documents: Whether to join each document's sentences into one tree.
        epochs: The number of passes over the training set. None leaves it to the training recipe.
        batch_size: The number of sentences in a step. None leaves it to the recipe.
        learning_rate: The peak learning rate of every weight. None leaves it to the recipe.

    Raises:
        InputError: A list is empty, a value is invalid, or there are over 10,000 runs.

    Example:
        >>> from hyperbolic import probes
        >>> grid = probes.Grid("google-bert/bert-base-cased", layers=[4, 8], ranks=[2, 64])
        >>> grid.all_probes
        ['poincare', 'euclidean', 'euclidean-clipped']
        >>> len(grid.settings()), grid.all_seeds
        (12, [0, 1, 2])
    """

    model: str | Sequence[str] | None
    layers: Sequence[int] | None = None
    probes: Sequence[str] = (defaults.PROBE, EUCLIDEAN)
    tasks: Sequence[str] = (defaults.TASK,)
    ranks: Sequence[int] = (defaults.RANK,)
    curvatures: Sequence[float] = (defaults.CURVATURE,)
    normalize: Sequence[str] = (defaults.NORMALIZE,)
    initial_scales: Sequence[float] = (defaults.INITIAL_SCALE,)
    seeds: Sequence[int] = (defaults.SEED,)
    extra_seeds: Sequence[int] | None = None
    controls: Sequence[str] = CONTROLS
    losses: Sequence[str] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        has_default_controls = self.controls is CONTROLS
        for axis in AXES:
            if (values := getattr(self, axis)) is None:
                continue
            if isinstance(values, str) or not isinstance(values, Sequence):
                raise InputError(f"{axis} must be a list, got {values!r}")
            if not values and axis not in {"extra_seeds", "controls"}:
                raise InputError(f"{axis} is empty")
            object.__setattr__(self, axis, tuple(dict.fromkeys(map(name_of, values))))
        self._check_models()
        if has_default_controls and self.has_likelihood:
            object.__setattr__(self, "controls", CONTROLS + LIKELIHOOD_CONTROLS)
        if unknown := set(self.controls) - set(known := CONTROLS + LIKELIHOOD_CONTROLS):
            raise InputError(f"a control is one of {', '.join(known)}, got {min(unknown)!r}")
        self._check_losses()
        axes = self.all_probes, self.ranks, self.curvatures, self.normalize
        others = self.initial_scales, self.seeds, self.layers or [0], self.models
        counts = [len(self.objectives), *map(len, axes + others)]
        if (runs := math.prod(counts) + len(self.extra_seeds or ())) > MOST_RUNS:
            raise InputError(f"the sweep has {runs:,} runs, and the limit is {MOST_RUNS:,}")
        # Building the settings checks their values, so a mistake shows before anything runs.
        combinations = product(self.objectives, *axes, self.initial_scales)
        for (task, loss), probe, rank, c, normalize, scale in combinations:
            point = GridPoint(task, probe, 0, rank, c, normalize=normalize, initial_scale=scale)
            self.settings_of(Trial(point._replace(loss=loss), 0))
        for seed in self.all_seeds:
            RunSettings(None, 0, seed=seed)

    def _check_losses(self) -> None:
        offered = dict.fromkeys(n for task in self.tasks for n in find_task(task).loss_names())
        if unused := [loss for loss in self.losses or () if loss not in offered]:
            raise InputError(
                f"the loss {unused[0]!r} applies to none of the sweep's tasks, "
                f"which take {' or '.join(offered)}"
            )

    def losses_of(self, task: str) -> list[str]:
        """List the losses with which the sweep trains a task.

        Args:
            task: The name of one of `tasks`.

        Returns:
            Those of `losses` that apply to the task, or its default loss if there are none.
        """
        names = find_task(task).loss_names()
        return [loss for loss in self.losses or () if loss in names] or [names[0]]

    @property
    def objectives(self) -> list[tuple[str, str]]:
        """Each task, paired with each loss that it is trained with."""
        return [(task, loss) for task in self.tasks for loss in self.losses_of(task)]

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
        """The models' names, by the key that grid points use. The first model's key is `""`."""
        if self.model is None or isinstance(self.model, str | Path):
            return {FIRST_MODEL: self.model}
        return dict(zip((FIRST_MODEL, *self.model[1:]), self.model, strict=True))

    @property
    def has_likelihood(self) -> bool:
        """Whether any task gives probabilities, as the control task and the code length need."""
        return any(find_task(task).has_likelihood for task in self.tasks)

    @property
    def all_probes(self) -> list[str]:
        """The names in `probes`, and the clipped Euclidean probe if it is needed as a control."""
        return list(dict.fromkeys([*self.probes, *clip.controls(self.probes, self.controls)]))

    @property
    def all_seeds(self) -> list[int]:
        """The seeds of a compared setting: `seeds`, followed by the extra seeds."""
        if self.extra_seeds is not None:
            return list(dict.fromkeys([*self.seeds, *self.extra_seeds]))
        seeds = list(dict.fromkeys([*self.seeds, *range(COMPARED_SEEDS)]))
        return seeds[: max(len(self.seeds), COMPARED_SEEDS)]

    def settings(self) -> list[GridPoint]:
        """List every combination of the grid's values, apart from the seed.

        Returns:
            The distinct grid points. The list is empty while `layers` is None, because only the
            sweep knows the model's layers.
        """
        axes = self.objectives, self.all_probes, self.layers or (), self.ranks, self.curvatures
        found = (
            GridPoint(
                task, probe, layer, rank, float(c), model=model, normalize=normalize, loss=loss
            )
            for (task, loss), probe, layer, rank, c in product(*axes)
            for model, normalize in product(self.models, self.normalize)
        )
        return list(dict.fromkeys(start for point in found for start in self.starts_of(point)))

    def starts_of(self, point: GridPoint) -> list[GridPoint]:
        """Repeat a grid point at each of the `initial_scales`.

        Args:
            point: A grid point, as from `settings`.

        Returns:
            A point for each scale, or a single point if the probe takes no initial scale.
        """
        starts = (point._replace(initial_scale=float(scale)) for scale in self.initial_scales)
        return list(dict.fromkeys(start.with_probe(point.probe) for start in starts))

    def settings_of(self, trial: Trial) -> RunSettings:
        """Build the settings with which `train` repeats one run of the sweep.

        Args:
            trial: The run's grid point and seed.

        Returns:
            The run's settings, including the options that all runs share.
        """
        point = trial.point
        options = {f.name: getattr(self, f.name) for f in fields(self) if f.kw_only}
        options |= {name: v for name, v in point.row().items() if name != "untrained"}
        options |= {"model": self.models[point.model], "task": point.trained_task}
        return RunSettings(seed=trial.seed, **options)


# These fields hold lists of values to try. The keyword-only fields are the same for every run.
AXES = tuple(field.name for field in fields(Grid) if not field.kw_only and field.name != "model")
