"""What a worker does: train the runs that share a layer and a seed, and hand them back."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import asdict
from typing import Any, NamedTuple

from hyperbolic.probes.data.gold import Gold
from hyperbolic.probes.store.devices import probe_device
from hyperbolic.probes.store.provenance import machine
from hyperbolic.probes.structural.experiment import describe, score_splits, train_probes
from hyperbolic.probes.structural.names import is_users, known_classes
from hyperbolic.probes.structural.probe import Probe
from hyperbolic.probes.structural.scores import Scores
from hyperbolic.probes.sweeps.grid import Grid
from hyperbolic.probes.sweeps.points import Trial
from hyperbolic.probes.vectors.features import Entry

_MOST_TOGETHER = 6  # More would share little more, and a kill would lose more.

Entries = Mapping[tuple[bool, int], Mapping[str, Entry]]  # by `untrained` and layer, then split


class Shared(NamedTuple):
    grid: Grid
    classes: Mapping[str, type]  # the users' own in the grid
    provenance: dict[str, Any]
    device: str
    gold: Mapping[str, Gold]  # by split
    entries: Entries


class Finished(NamedTuple):
    probe: Probe
    results: dict[str, Any]
    scores: dict[str, Scores]


def group(trials: Iterable[Trial]) -> list[list[Trial]]:
    """A user's class runs alone, so that an error in it costs no other run."""
    groups = defaultdict(list)
    for trial in trials:
        point = trial.point
        apart = point if is_users(point.probe) or is_users(point.task) else None
        groups[point.untrained, point.layer, trial.seed, apart].append(trial)
    return [
        alike[start : start + _MOST_TOGETHER]
        for alike in groups.values()
        for start in range(0, len(alike), _MOST_TOGETHER)
    ]


def work(shared: Shared, trials: list[Trial]) -> list[Finished | str]:
    """Each run, or why it failed."""
    known_classes.update(shared.classes)
    device, first = probe_device(shared.device), trials[0].point
    entries = shared.entries[first.untrained, first.layer]
    vectors = {split: entry.read() for split, entry in entries.items()}
    settings = list(map(shared.grid.settings_of, trials))
    trainings = train_probes(settings, shared.gold, vectors, device, quiet=True)
    common = shared.provenance | machine(device) | {"untrained": first.untrained}
    outcomes: list[Finished | str] = []
    for own, training in zip(settings, trainings, strict=True):
        if training.fault:
            outcomes.append(training.fault)
        else:
            scores = score_splits(training, shared.gold, vectors)
            results = describe(training, asdict(own) | common, scores)
            outcomes.append(Finished(training.probe.cpu(), results, scores))
    return outcomes
