"""What a worker does: train the runs that share a layer and a seed, and hand them back."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import asdict
from functools import lru_cache
from typing import Any, NamedTuple

from hyperbolic.probes.devices import probe_device
from hyperbolic.probes.errors import InputError
from hyperbolic.probes.experiment import describe, score_splits, train_probes
from hyperbolic.probes.features import Entry
from hyperbolic.probes.inputs import Inputs, machine
from hyperbolic.probes.metrics import Scores
from hyperbolic.probes.pipes import full_name, is_pipe
from hyperbolic.probes.structural import StructuralProbe
from hyperbolic.probes.sweeps.grid import Grid, Trial
from hyperbolic.probes.treebank import Sentence, read_treebank

_MOST_TOGETHER = 6  # More would share little more, and a kill would lose more.


class Part(NamedTuple):
    """A treebank file, which a worker reads itself. A pipe's sentences must be sent along."""

    path: str
    sha256: str
    sentences: list[Sentence] | None


class Shared(NamedTuple):
    grid: Grid
    provenance: dict[str, Any]
    device: str
    parts: Mapping[str, list[Part]]  # by split
    entries: Mapping[tuple[bool, int], Mapping[str, Entry]]  # by `untrained` and layer, then split


class Finished(NamedTuple):
    probe: StructuralProbe
    results: dict[str, Any]
    scores: dict[str, Scores]


def parts_of(inputs: Inputs) -> dict[str, list[Part]]:
    return {
        split: [
            Part(full_name(own.path), own.sha256, own.sentences if is_pipe(own.path) else None)
            for own in treebanks
        ]
        for split, treebanks in inputs.treebanks.items()
    }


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
    device, first, provenance = probe_device(shared.device), trials[0].setting, shared.provenance
    sentences = {
        split: [s for part in parts for s in part.sentences or _sentences(part.path, part.sha256)]
        for split, parts in shared.parts.items()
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


@lru_cache(maxsize=32)
def _sentences(path: str, sha256: str) -> list[Sentence]:
    treebank = read_treebank(path, skip_invalid=True)  # The sweep has ruled on any faults.
    if treebank.sha256 != sha256:
        raise InputError(f"{path} has changed since the sweep began")
    return treebank.sentences
