"""Trains the trials that a sweep's folder lacks, and records each result or failure."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from tqdm import tqdm

from hyperbolic.probes.data.gold import Gold
from hyperbolic.probes.errors import InputError, cause_of
from hyperbolic.probes.store.workers import Workers
from hyperbolic.probes.structural.scoring.diagnostics import baseline_warnings, training_warnings
from hyperbolic.probes.structural.scoring.scores import score_chain
from hyperbolic.probes.structural.user_classes import is_user_class, known_classes
from hyperbolic.probes.sweeps import jobs
from hyperbolic.probes.sweeps.folder import Folder, Result
from hyperbolic.probes.sweeps.grid import Grid
from hyperbolic.probes.sweeps.points import LayerKey, Trial
from hyperbolic.probes.sweeps.vector_cache import Entries, VectorCache

logger = logging.getLogger(__name__)


@dataclass
class Runner:
    """Runs trials on the workers. `done` collects their results, and `failed` their errors."""

    grid: Grid
    gold: Mapping[str, Gold]
    provenance: Mapping[str, dict[str, Any]]  # by model
    vector_cache: VectorCache
    folder: Folder
    workers: Workers
    device: str
    done: dict[Trial, Result] = field(default_factory=dict)
    failed: dict[Trial, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._chain = cache(lambda task: score_chain(self.gold["dev"], task))

    def run(
        self, stage: str, trials: Sequence[Trial], soon_needed: Iterable[LayerKey] = ()
    ) -> None:
        """Load the trials that are stored, and train the others. `stage` names the progress bar.

        If a model has to run anyway and the cache has no limit, the same pass also encodes its
        layers in `soon_needed`.
        """
        for trial in trials:
            if trial not in self.done and (result := self.folder.load(trial)):
                self._record_warnings(trial, result)
                self.done[trial] = result
        waiting = [t for t in dict.fromkeys(trials) if t not in self.done and t not in self.failed]
        layer_keys = {trial.point.layer_key for trial in waiting}
        if self.vector_cache.limit is None:
            layer_keys |= {
                s for s in soon_needed if any(s[:2] == other[:2] for other in layer_keys)
            }
        done = len(trials) - len(waiting)
        with tqdm(None, stage, len(trials), initial=done, disable=not waiting, unit="run") as bar:
            for entries in self.vector_cache.passes(layer_keys):
                self._train([t for t in waiting if t.point.layer_key in entries], entries, bar)
        if not self.done:
            first = next(iter(self.failed.values()))
            raise InputError(f"every run failed, the first with: {first}")

    def _train(self, trials: Sequence[Trial], entries: Entries, bar: Any) -> None:
        grid, groups = self.grid, jobs.group(trials, self.workers.processes)
        classes = {n: known_classes[n] for n in filter(is_user_class, (*grid.probes, *grid.tasks))}
        provenance = self.provenance[next(iter(entries)).model] | {"note": None}
        shared = jobs.Shared(grid, classes, provenance, self.device, self.gold, entries)
        for number, outcomes in self.workers.run(jobs.work, shared, groups):
            for at, trial in enumerate(groups[number]):
                found = cause_of(outcomes) if isinstance(outcomes, Exception) else outcomes[at]
                if isinstance(found, str):
                    self.failed[trial] = found
                    logger.warning(f"{trial.name} failed: {found}")
                else:
                    self._record_warnings(trial, found)
                    self.done[trial] = self.folder.save(trial, found)
                bar.update()

    def _record_warnings(self, trial: Trial, run: Result | jobs.Finished) -> None:
        """Check a run for signs of failed training, and store and log its warnings."""
        warnings = run.results["warnings"] = list(training_warnings(run.results))
        if not trial.point.is_control:
            warnings += baseline_warnings(run.scores["dev"], self._chain(trial.point.task))
        for warning in warnings:
            logger.warning(f"warning: {trial.name} is unsound: {warning}")
