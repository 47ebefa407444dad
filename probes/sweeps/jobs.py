"""What a worker does: train the runs that share a layer and a seed, and hand them back."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import asdict
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from hyperbolic.probes.errors import InputError
from hyperbolic.probes.experiment import describe, score_splits, train_probes
from hyperbolic.probes.features import Entry
from hyperbolic.probes.inputs import choose_device, machine
from hyperbolic.probes.metrics import Scores
from hyperbolic.probes.storage import file_hash
from hyperbolic.probes.structural import StructuralProbe
from hyperbolic.probes.sweeps.grid import Grid, Trial
from hyperbolic.probes.treebank import Sentence, read_treebank

_MOST_TOGETHER = 6  # More would share little more, and a kill would lose more.


class Shared(NamedTuple):
    grid: Grid
    provenance: dict[str, Any]
    device: str
    entries: Mapping[tuple[bool, int], Mapping[str, Entry]]  # by `untrained` and layer, then split


class Finished(NamedTuple):
    probe: StructuralProbe
    results: dict[str, Any]
    scores: dict[str, Scores]


def group(trials: Iterable[Trial]) -> list[list[Trial]]:
    groups = defaultdict(list)
    for trial in trials:
        groups[trial.setting.untrained, trial.setting.layer, trial.seed].append(trial)
    return [
        alike[start : start + _MOST_TOGETHER]
        for alike in groups.values()
        for start in range(0, len(alike), _MOST_TOGETHER)
    ]


def work(shared: Shared, trials: list[Trial]) -> list[Finished | str]:
    """Each run, or why it failed."""
    device, first, provenance = choose_device(shared.device), trials[0].setting, shared.provenance
    sentences = {
        split: _sentences(file["path"], file["sha256"])
        for split, file in provenance["inputs"].items()
    }
    entries = shared.entries[first.untrained, first.layer]
    vectors = {split: entry.read() for split, entry in entries.items()}
    settings = list(map(shared.grid.settings_of, trials))
    trainings = train_probes(settings, sentences, vectors, device, quiet=True)
    common = provenance | machine(device) | {"untrained": first.untrained}
    outcomes: list[Finished | str] = []
    for own, training in zip(settings, trainings, strict=True):
        if training.fault:
            outcomes.append(training.fault)
        else:
            scores = score_splits(training, sentences, vectors)
            results = describe(training, asdict(own) | common, scores)
            outcomes.append(Finished(training.probe.cpu(), results, scores))
    return outcomes


@lru_cache(maxsize=8)
def _sentences(path: str, sha256: str) -> list[Sentence]:
    if file_hash([Path(path)]) != sha256:
        raise InputError(f"{path} has changed since the sweep began")
    return read_treebank(path, skip_invalid=True).sentences  # The sweep has ruled on any faults.
