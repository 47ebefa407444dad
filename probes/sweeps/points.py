"""A point of a sweep's grid, and a run there."""

from typing import NamedTuple

from hyperbolic.probes.structural import defaults
from hyperbolic.probes.structural.names import as_file_name
from hyperbolic.probes.structural.settings import has_curvature


class GridPoint(NamedTuple):
    """What the runs of several seeds have in common. Results and reports call it a setting."""

    task: str
    probe: str
    layer: int
    rank: int
    curvature: float
    untrained: bool = False

    @property
    def name(self) -> str:
        return self.spelled(has_curvature(self.probe))

    def spelled(self, with_curvature: bool) -> str:
        parts = as_file_name(self.task), as_file_name(self.probe), f"layer{self.layer}"
        curvature = f"-c{self.curvature!r}".removesuffix(".0") * with_curvature
        return f"{'-'.join(parts)}-rank{self.rank}{curvature}{'-untrained' * self.untrained}"

    def with_probe(self, probe: str) -> "GridPoint":
        """Of a probe that has no curvature, one run serves for all."""
        curvature = self.curvature if has_curvature(probe) else defaults.CURVATURE
        return self._replace(probe=probe, curvature=curvature)


class Trial(NamedTuple):
    """One run."""

    point: GridPoint
    seed: int

    @property
    def name(self) -> str:
        return f"{self.point.name}-seed{self.seed}"
