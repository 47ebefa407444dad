"""Groups a sweep's runs into jobs, and trains one job's runs in a worker process."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any, NamedTuple

from hyperbolic.probes.data.gold import Gold
from hyperbolic.probes.store.devices import probe_device
from hyperbolic.probes.store.provenance import machine
from hyperbolic.probes.structural.probes.base import Probe
from hyperbolic.probes.structural.runs.codelength import online_code
from hyperbolic.probes.structural.runs.experiment import (
    TrainingData,
    describe,
    score_splits,
    train_probes,
)
from hyperbolic.probes.structural.scoring.scores import Scores
from hyperbolic.probes.structural.user_classes import is_user_class, known_classes
from hyperbolic.probes.sweeps.grid import Grid
from hyperbolic.probes.sweeps.points import CODELENGTH, Trial
from hyperbolic.probes.sweeps.vector_cache import Entries

_MAX_RUNS_PER_JOB = 6  # A larger job would save little time, and lose more work if killed.


class Shared(NamedTuple):
    """The inputs that are sent to each worker once, and that all its jobs use."""

    grid: Grid
    classes: Mapping[str, type]  # the user's probe and task classes, by name
    provenance: dict[str, Any]  # the description of the model that made `entries`
    device: str
    gold: Mapping[str, Gold]  # by split
    entries: Entries


class Finished(NamedTuple):
    """A trained probe, with its `results.json` and its scores by split."""

    probe: Probe
    results: dict[str, Any]
    scores: dict[str, Scores]


def group(trials: Sequence[Trial], workers: int) -> list[list[Trial]]:
    """Group the trials into jobs, each of which shares its word vectors and its seed.

    A user's class gets a job to itself, so that an error in it costs no other run.
    """
    groups = defaultdict(list)
    for trial in trials:
        point = trial.point
        is_alone = (
            is_user_class(point.probe) or is_user_class(point.task) or point.control == CODELENGTH
        )
        groups[point.layer_key, trial.seed, point if is_alone else None].append(trial)
    size = min(math.ceil(len(trials) / workers), _MAX_RUNS_PER_JOB)
    return [
        alike[start : start + size]
        for alike in groups.values()
        for start in range(0, len(alike), size)
    ]


def work(shared: Shared, trials: list[Trial]) -> list[Finished | str]:
    """Train one job's trials, and return each one's result, or the reason why it failed."""
    known_classes.update(shared.classes)
    device, first, gold = probe_device(shared.device), trials[0].point, shared.gold
    entries = shared.entries[first.layer_key]
    vectors = {split: gold[split].with_added_roots(entries[split].read()) for split in entries}
    settings = list(map(shared.grid.settings_of, trials))
    data, more = TrainingData(settings, gold, vectors, device), {}
    if first.control == CODELENGTH:
        last, more[CODELENGTH] = online_code(
            settings[0], data.train, lambda only: train_probes(settings, data, only, True)[0]
        )
        trainings = [last]
    else:
        trainings = train_probes(settings, data, quiet=True)
    common = shared.provenance | machine(device) | {"untrained": first.untrained}
    outcomes: list[Finished | str] = []
    for run_settings, training in zip(settings, trainings, strict=True):
        if training.fault:
            outcomes.append(training.fault)
        else:
            scores = score_splits(training, gold, vectors)
            results = describe(training, asdict(run_settings) | common, scores) | more
            outcomes.append(Finished(training.probe.cpu(), results, scores))
    return outcomes
