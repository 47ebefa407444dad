"""Chooses the best initial scale of each setting, and the settings to compare.

Only the dev scores of the grid's `seeds` count. Test scores and extra seeds never affect a choice.
Every choice is made among the runs of one loss.
"""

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
    """Keep, for each setting, only the runs with the initial scale that is best on dev."""
    best: dict[GridPoint, float] = {}
    for point in _ranked(grid, done):
        best.setdefault(point.from_any_start, point.initial_scale)
    kept = (t for t in done if best.get(t.point.from_any_start) == t.point.initial_scale)
    return {trial: done[trial] for trial in kept}


def choose(grid: Grid, done: Mapping[Trial, Result], task: str) -> dict[GridPoint, str]:
    """Return the points to compare, each with the reason why it is shown.

    They are ordered by loss and then by model, and each loss's best point comes first.
    """
    in_grid = {point for point in grid.settings() if point.task == task}
    ranked = [point for point in _ranked(grid, with_best_starts(grid, done)) if point in in_grid]
    best: dict[tuple[str, ...], dict[str, GridPoint]] = {}  # by contest and probe
    losses = grid.losses_of(task)
    for point in sorted(ranked, key=lambda p: (losses.index(p.loss), p.probe not in grid.probes)):
        best.setdefault(point.contest, {}).setdefault(point.probe, point)
    chosen: dict[GridPoint, str] = {}
    for by_probe in best.values():
        chosen |= dict.fromkeys(by_probe.values(), BEST)
        chosen |= {p: why for p, why in clip.rivals(by_probe, ranked).items() if p not in chosen}
    return chosen


def best_by_rank(
    grid: Grid, done: Mapping[Trial, Result], compared: Iterable[GridPoint]
) -> list[GridPoint]:
    """Return each compared Poincaré probe's best setting at every rank, if there are several."""
    in_grid = set(grid.settings())
    ranked = [point for point in _ranked(grid, done) if point in in_grid]
    found: list[GridPoint] = []
    for best in compared:
        if best.probe == POINCARE and len(grid.ranks) > 1:
            alike = [p for p in ranked if (p.contest, p.probe) == (best.contest, best.probe)]
            by_rank = {point.rank: point for point in reversed(alike)}
            found += [by_rank[rank] for rank in sorted(by_rank)]
    return found


def _ranked(grid: Grid, done: Mapping[Trial, Result]) -> list[GridPoint]:
    """Sort the points best first: by their task's first metric on dev, and then by dev loss."""

    def sort_key(point: GridPoint) -> tuple[float, float]:
        metric = next(iter(find_task(point.task).metrics))
        runs = [done[t] for seed in grid.seeds if (t := Trial(point, seed)) in done]
        accuracy = np.mean([run.results["dev"][metric] or 0 for run in runs])
        loss = np.mean([run.dev_loss for run in runs])
        return -float(accuracy), float(loss)

    tried = {point for point, seed in done if seed in grid.seeds and not point.control}
    return sorted(sorted(tried), key=sort_key)
