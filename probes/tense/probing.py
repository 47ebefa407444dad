"""Runs every encoder and probe of a study as jobs, and gathers their scores."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from tqdm import tqdm

from hyperbolic.probes.errors import InputError, cause_of
from hyperbolic.probes.store import Array
from hyperbolic.probes.store.workers import Workers
from hyperbolic.probes.tense import analysis, classifiers
from hyperbolic.probes.tense.encoders.bags import train_skipgrams
from hyperbolic.probes.tense.encoders.jobs import Encoders, Job, jobs_of
from hyperbolic.probes.tense.settings import BAGS

Entry = dict[str, Any]


@dataclass(frozen=True)
class Probing:
    encoders: Encoders
    classes: Array
    groups: Array
    distractors: dict[str, Array]  # of the test sentences
    majority: float

    def run(self, workers: Workers | None) -> tuple[list[Entry], list[Entry]]:
        """An entry per encoder, size and probe, and a summary per encoder and probe."""
        entries, wrong, seed = [], defaultdict(list), self.encoders.settings.seed
        for entry, is_wrong in self._run_jobs(workers or Workers(threads=torch.get_num_threads())):
            entries.append(entry)
            wrong[entry["name"], entry["probe"]].append(is_wrong)
        return entries, [
            {"name": name, "probe": probe, **analysis.summarise(by_size, self.distractors, seed)}
            for (name, probe), by_size in wrong.items()
        ]

    def _run_jobs(self, workers: Workers) -> list[tuple[Entry, Array]]:
        settings, corpus = self.encoders.settings, self.encoders.corpus
        jobs = jobs_of(settings)
        sizes = [job.size for job in jobs if job.encoders[0] in BAGS and isinstance(job.size, int)]
        if corpus and sizes and workers.scheduler is None and workers.processes == 1:
            train_skipgrams(corpus, sizes, settings.seed)  # side by side, as jobs are not
        outcomes = dict(
            tqdm(workers.run(Probing._work, self, jobs), "probing", len(jobs), unit="job")
        )
        found: list[tuple[Entry, Array]] = []
        failed = {}
        for number, job in enumerate(jobs):
            if isinstance(outcome := outcomes[number], Exception):
                failed[f"{job.name}: {cause_of(outcome)}"] = outcome
            else:
                found += outcome
        if failed:
            kept = f". The other {len(jobs) - len(failed)} job(s) are cached" if found else ""
            raise InputError("; ".join(failed) + kept) from next(iter(failed.values()))
        return found

    def _work(self, job: Job) -> list[tuple[Entry, Array]]:
        settings, is_train, scored = self.encoders.settings, self.encoders.is_train, []
        for name, encoded, details in self.encoders.encode(job):
            if not np.isfinite(encoded).all():
                raise InputError(f"the vectors of the encoder {name} hold NaN or infinity")
            for probe in settings.probes:
                data = encoded, self.classes, self.groups, is_train
                found = classifiers.predict(probe, *data, settings.seed)
                is_wrong = found["predicted"] != self.classes[~is_train]
                entry = {"name": name, "dim": encoded.shape[1], "probe": probe, **details}
                entry["C" if probe == "logistic" else "epochs"] = found["choice"].item()
                scored.append((entry | self._scores(is_wrong), is_wrong))
        return scored

    def _scores(self, is_wrong: Array) -> Entry:
        return {
            "accuracy": float(1 - is_wrong.mean()),
            "majority": self.majority,
            "length_correlation": analysis.length_correlation(is_wrong, self.distractors["length"]),
            "distractors": {
                name: analysis.errors_by_value(is_wrong, values)
                for name, values in self.distractors.items()
            },
        }
