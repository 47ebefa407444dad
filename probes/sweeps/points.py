"""Defines the points of a sweep's grid and its trials, and gives them their names."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from hyperbolic.probes.structural import defaults
from hyperbolic.probes.structural.probes.registry import accepts_keyword, has_curvature
from hyperbolic.probes.structural.tasks import CONTROL_TASK_NAME, find_task
from hyperbolic.probes.structural.user_classes import as_file_name

CONTROL_TASK, CODELENGTH = "control-task", "codelength"
# The first model's key is empty, so that its runs keep their names when more models are added.
FIRST_MODEL = ""
_MAX_MODEL_LETTERS = 80


class LayerKey(NamedTuple):
    """Identifies the word vectors that a run reads."""

    model: str
    untrained: bool
    layer: int


class GridPoint(NamedTuple):
    """One combination of a grid's values, which the runs of several seeds have in common.

    Results and reports call it a setting, and show it only at the initial scale (its "start") that
    was best on dev.
    """

    task: str
    probe: str
    layer: int
    rank: int
    curvature: float
    untrained: bool = False
    model: str = FIRST_MODEL
    normalize: str = defaults.NORMALIZE
    initial_scale: float = defaults.INITIAL_SCALE
    loss: str = defaults.LOSS
    control: str = ""  # CONTROL_TASK or CODELENGTH, if the run is for one of those

    @property
    def name(self) -> str:
        """The name of the point in results and run folders. It leaves out default choices."""
        parts = [short_file_name(self.model), as_file_name(self.task), as_file_name(self.probe)]
        parts += f"layer{self.layer}", f"rank{self.rank}"
        parts.append(f"c{self.curvature!r}".removesuffix(".0") if has_curvature(self.probe) else "")
        parts.append("" if self.loss == find_task(self.task).loss_names()[0] else self.loss)
        parts.append("untrained" if self.untrained else "")
        parts.append("" if self.normalize == defaults.NORMALIZE else self.normalize)
        if self.initial_scale != defaults.INITIAL_SCALE:
            parts.append(f"scale{self.initial_scale!r}")
        return "-".join(filter(None, [*parts, self.control]))

    @property
    def layer_key(self) -> LayerKey:
        return LayerKey(self.model, self.untrained, self.layer)

    @property
    def contest(self) -> tuple[str, str, str]:
        """The task, loss and model. A best setting is chosen among the points that share them."""
        return self.task, self.loss, self.model

    @property
    def is_control(self) -> bool:
        """Whether the point's runs are meant to be weak, so that a low score is not a fault."""
        return self.untrained or self.layer == 0 or bool(self.control)

    @property
    def trained_task(self) -> str:
        """The task that the probe is trained on, which is not `task` in a control-task run."""
        return CONTROL_TASK_NAME if self.control == CONTROL_TASK else self.task

    @property
    def from_any_start(self) -> "GridPoint":
        """A key that is equal for points that differ only in `initial_scale` or `control`."""
        return self._replace(initial_scale=defaults.INITIAL_SCALE, control="")

    def row(self) -> dict[str, Any]:
        """Return the fields that identify the point in the tables of results."""
        return {name: value for name, value in self._asdict().items() if name != "control"}

    def with_probe(self, probe: str) -> "GridPoint":
        """Return the same setting for another probe.

        A curvature or an initial scale that the probe does not take is reset to its default, so
        that one run serves for all values.
        """
        curvature = self.curvature if has_curvature(probe) else defaults.CURVATURE
        scale = (
            self.initial_scale
            if accepts_keyword(probe, "initial_scale")
            else defaults.INITIAL_SCALE
        )
        return self._replace(probe=probe, curvature=curvature, initial_scale=scale)

    def as_started_in(self, points: Iterable["GridPoint | None"]) -> "GridPoint | None":
        """Find this setting among `points`, at whatever initial scale, or return None."""
        wanted = self.from_any_start
        return next((p for p in points if p and not p.control and p.from_any_start == wanted), None)


class Trial(NamedTuple):
    """One run of a sweep: a grid point with a seed."""

    point: GridPoint
    seed: int

    @property
    def name(self) -> str:
        return f"{self.point.name}-seed{self.seed}"


def short_file_name(model: str) -> str:
    """Return the end of a model's name, in a form that can be part of a folder's name."""
    return as_file_name(model)[-_MAX_MODEL_LETTERS:].lstrip(".-")
