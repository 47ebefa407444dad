"""Assembles the tables of a sweep's `results.json` and `results.csv`."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from hyperbolic.probes.data.sentences import Sentence
from hyperbolic.probes.structural.scoring.intervals import Row
from hyperbolic.probes.structural.tasks import find_task
from hyperbolic.probes.sweeps.analysis import Analysis
from hyperbolic.probes.sweeps.choice import BEST, best_by_rank, with_best_starts
from hyperbolic.probes.sweeps.points import CODELENGTH, GridPoint
from hyperbolic.probes.sweeps.runner import Runner

_TABLES = (
    "compared",
    "summary",
    "differences",
    "between_losses",
    "by_rank",
    "clip_share",
    "selectivity",
    "codelength",
    "breakdown",
)

Names = Mapping[str, str | None]  # each model's name, by the key that grid points use
Roles = Mapping[str, Mapping[GridPoint, str]]  # why each point is shown, by task


def of_sweep(
    runner: Runner,
    names: Names,
    sentences: Mapping[str, Sequence[Sentence]],
    compared: Roles,
    controls: Roles,
) -> dict[str, Any]:
    """Return the tables of `results.json`, for each task on every split but the training set."""
    grid, done = runner.grid, with_best_starts(runner.grid, runner.done)
    first_runs = {trial.point: trial for trial in sorted(done, reverse=True)}
    tables: dict[str, list[Row]] = defaultdict(list, {name: [] for name in _TABLES})
    for task in grid.tasks:
        points, checks = list(compared[task]), list(controls[task])
        for point, role in *compared[task].items(), *controls[task].items():
            where = {"role": role, "run": f"runs/{first_runs[point].name}"}
            tables["compared"].append({"setting": point.name} | point.row() | where)
        by_rank = best_by_rank(grid, done, points)
        bests = [point for point, role in compared[task].items() if role == BEST]
        for split in list(sentences)[1:]:
            analysis = Analysis(done, task, split, sentences[split])
            tables["summary"] += analysis.summary()
            tables["differences"] += analysis.differences(points, checks)
            tables["between_losses"] += analysis.between_losses(bests)
            tables["by_rank"] += analysis.against_other_probes(by_rank, grid.all_probes)
            tables["clip_share"] += analysis.clip_share(points)
            tables["selectivity"] += analysis.selectivity([*points, *checks])
            tables["breakdown"] += analysis.breakdown([*points, *checks])
        tables["codelength"] += analysis.codelength([*points, *checks])
    for row in (row for table in tables.values() for row in table if "model" in row):
        row["model"] = names[row["model"]]
    return {
        "metrics": {task: dict(find_task(task).metrics) for task in grid.tasks},
        "losses": {task: grid.losses_of(task) for task in grid.tasks},
        "runs": len(runner.done),
        "failed": [{"run": t.name, "error": error} for t, error in sorted(runner.failed.items())],
        "warnings": [
            f"{trial.name} is unsound: {warning}"
            for trial, result in sorted(runner.done.items())
            for warning in result.results["warnings"]
        ],
        **tables,
    }


def rows(runner: Runner, names: Names) -> Iterator[Row]:
    """Yield the rows of `results.csv`: one for each run, including those that failed."""
    counted = with_best_starts(runner.grid, runner.done)
    for trial in sorted([*runner.done, *runner.failed]):
        point = trial.point._asdict() | {"model": names[trial.point.model]}
        row = {"run": trial.name, **point, "seed": trial.seed, "error": runner.failed.get(trial)}
        if trial in runner.done:
            results, scores = runner.done[trial]
            row["epochs"] = len(results["epochs"])
            row["dev_loss"] = runner.done[trial].dev_loss
            row["temperature"] = results["temperature"]
            row |= {f"{s}_{name}": v for s in scores for name, v in results[s].items()}
            row |= {"is_best_start": trial in counted, "warnings": "; ".join(results["warnings"])}
            row |= results.get(CODELENGTH, {})
        yield row
