"""Runs every encoder and probe of a study as jobs, and gathers their scores."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from tqdm import tqdm

from hyperbolic.probes.errors import InputError, cause_of
from hyperbolic.probes.store import Array
from hyperbolic.probes.store.workers import Workers
from hyperbolic.probes.tense import analysis, classifiers, diagnostics
from hyperbolic.probes.tense.encoders.bags import train_skipgrams
from hyperbolic.probes.tense.encoders.jobs import Encoded, Encoders, Job, jobs_of
from hyperbolic.probes.tense.intervals import Outcomes
from hyperbolic.probes.tense.settings import BAGS
from hyperbolic.probes.tense.splits import Split

Entry = dict[str, Any]
# The runs that agree in these fields share one summary.
_IDENTITY = "name", "layer", "pooling", "is_upper_bound", "probe"


class _Run(NamedTuple):
    entry: Entry
    is_wrong: Array


@dataclass(frozen=True)
class Probing:
    """Probes each encoder's vectors. `classes` and `groups` have an integer for each sentence."""

    encoders: Encoders
    classes: Array
    groups: Array

    def run(self, workers: Workers | None) -> tuple[list[Entry], list[Entry]]:
        """Return an entry for each run, and a summary for each encoder and probe.

        One run is one encoder at one size, with one seed and one probe.
        """
        runs = self._run_jobs(workers or Workers(threads=torch.get_num_threads()))
        groups = defaultdict(list)
        for run in runs:
            groups[tuple(map(run.entry.get, _IDENTITY))].append(run)
        return [run.entry for run in runs], [
            dict(zip(_IDENTITY, identity, strict=True)) | self._summary(group)
            for identity, group in groups.items()
        ]

    def _summary(self, runs: list[_Run]) -> Entry:
        """Summarise the accuracy of all runs, and the errors by distractor of the sound runs.

        If no run is sound, the errors come from all of them.
        """
        sound = self._by_split([run for run in runs if not run.entry["warnings"]] or runs)
        return (
            analysis.accuracies(self._by_split(runs))
            | diagnostics.verdict([run.entry["warnings"] for run in runs])
            | {"distractors_interval": analysis.sources_of_variation(sound)}
            | {"distractors": analysis.rises(sound)}
        )

    def _by_split(self, runs: Sequence[_Run]) -> list[Outcomes]:
        by_seed = defaultdict(list)
        for run in runs:
            by_seed[run.entry["seed"]].append(run.is_wrong)
        splits = self.encoders.splits
        return [Outcomes(splits[seed], np.stack(rows)) for seed, rows in by_seed.items()]

    def _run_jobs(self, workers: Workers) -> list[_Run]:
        jobs, corpus = jobs_of(self.encoders.settings), self.encoders.corpus
        bags = [job for job in jobs if job.encoders[0] in BAGS]
        tables = [(job.size, job.training_seed) for job in bags if isinstance(job.size, int)]
        if corpus and tables and workers.scheduler is None and workers.processes == 1:
            # The jobs will run one by one, so their word vectors are trained in parallel first.
            train_skipgrams(corpus, tables)
        finished = workers.run(Probing._work, self, jobs)
        outcomes = dict(tqdm(finished, "probing", len(jobs), unit="job"))
        found: list[_Run] = []
        failed = {}
        for number, job in enumerate(jobs):
            if isinstance(outcome := outcomes[number], Exception):
                failed[f"{job.name}: {cause_of(outcome)}"] = outcome
            else:
                found += outcome
        if failed:
            done = sum(not isinstance(outcome, Exception) for outcome in outcomes.values())
            kept = f". The other {done} job(s) are cached" if done else ""
            raise InputError("; ".join(failed) + kept) from next(iter(failed.values()))
        return found

    def _work(self, job: Job) -> list[_Run]:
        runs = []
        for encoded in self.encoders.encode(job):
            if not np.isfinite(encoded.vectors).all():
                raise InputError(f"the vectors of the encoder {encoded.name} hold NaN or infinity")
            runs += [
                self._probe(encoded, probe, self.encoders.splits[seed])
                for seed in encoded.seeds
                for probe in self.encoders.settings.probes
            ]
        return runs

    def _probe(self, encoded: Encoded, probe: str, split: Split) -> _Run:
        data = encoded.vectors, self.classes, self.groups, split.is_train
        found = classifiers.predict(probe, *data, split.seed, self.encoders.settings.standardise)
        predicted = found["predicted"]
        is_wrong, lengths = predicted != split.truth, split.distractors["length"]
        entry = {
            "name": encoded.name,
            "dim": encoded.vectors.shape[1],
            "probe": probe,
            "seed": split.seed,
            "pooling": None,
            "is_upper_bound": False,
            **encoded.details,
            "C" if probe == "logistic" else "epochs": found["choice"].item(),
            "accuracy": float(1 - is_wrong.mean()),
            "balanced_accuracy": analysis.balanced_accuracy(is_wrong, split.truth),
            "majority": float(split.is_majority.mean()),
            "warnings": diagnostics.warnings_of(predicted, split, encoded.details),
            "length_correlation": analysis.length_correlation(is_wrong, lengths),
            "distractors": {
                name: analysis.errors_by_value(is_wrong, values)
                for name, values in split.distractors.items()
            },
        }
        return _Run(entry, is_wrong)
