"""Which starts and which settings are best. Only dev counts, and only the grid's own seeds."""

from collections.abc import Iterable, Mapping

import numpy as np

from hyperbolic.probes.structural.probes.classic import POINCARE
from hyperbolic.probes.structural.tasks import find_task
from hyperbolic.probes.sweeps import clip
from hyperbolic.probes.sweeps.folder import Result
from hyperbolic.probes.sweeps.grid import Grid
from hyperbolic.probes.sweeps.points import GridPoint, Trial

BEST = "best on dev"


def with_best_starts(grid: Grid, done: Mapping[Trial, Result]) -> dict[Trial, Result]:
    """Of each setting, only the runs from one start."""
    best: dict[GridPoint, float] = {}
    for point in _ranked(grid, done):
        best.setdefault(point.from_any_start, point.initial_scale)
    kept = (t for t in done if best.get(t.point.from_any_start) == t.point.initial_scale)
    return {trial: done[trial] for trial in kept}


def choose(grid: Grid, done: Mapping[Trial, Result], task: str) -> dict[GridPoint, str]:
    """The points to compare, each with the reason: model by model, with the best of all first."""
    in_grid = {point for point in grid.settings() if point.task == task}
    ranked = [point for point in _ranked(grid, with_best_starts(grid, done)) if point in in_grid]
    best: dict[str, dict[str, GridPoint]] = {}  # by model and probe
    for point in sorted(ranked, key=lambda point: point.probe not in grid.probes):
        best.setdefault(point.model, {}).setdefault(point.probe, point)
    chosen: dict[GridPoint, str] = {}
    for own in best.values():
        chosen |= dict.fromkeys(own.values(), BEST)
        chosen |= {p: why for p, why in clip.rivals(own, ranked).items() if p not in chosen}
    return chosen


def best_by_rank(
    grid: Grid, done: Mapping[Trial, Result], compared: Iterable[GridPoint]
) -> list[GridPoint]:
    """For each Poincaré probe that is compared, its best setting at each of several ranks."""
    in_grid = set(grid.settings())
    ranked = [point for point in _ranked(grid, done) if point in in_grid]
    found: list[GridPoint] = []
    for best in compared:
        if best.probe == POINCARE and len(grid.ranks) > 1:
            alike = [p for p in ranked if (*p[:2], p.model) == (*best[:2], best.model)]
            by_rank = {point.rank: point for point in reversed(alike)}
            found += [by_rank[rank] for rank in sorted(by_rank)]
    return found


def _ranked(grid: Grid, done: Mapping[Trial, Result]) -> list[GridPoint]:
    """By their task's first metric, and then by loss."""

    def merit(point: GridPoint) -> tuple[float, float]:
        metric = next(iter(find_task(point.task).metrics))
        runs = [done[t] for seed in grid.seeds if (t := Trial(point, seed)) in done]
        accuracy = np.mean([run.results["dev"][metric] or 0 for run in runs])
        loss = np.mean([run.dev_loss for run in runs])
        return -float(accuracy), float(loss)

    tried = {point for point, seed in done if seed in grid.seeds and not point.control}
    return sorted(sorted(tried), key=merit)
