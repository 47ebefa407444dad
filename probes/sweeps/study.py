"""A whole sweep: encode once, run the grid, then the extra seeds and the controls, and report."""

import json
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import torch
from tqdm import tqdm

from hyperbolic.probes.errors import InputError, cause_of
from hyperbolic.probes.report.files import DEFAULT_FORMATS, check_formats
from hyperbolic.probes.store.devices import AUTO, model_device, probe_device
from hyperbolic.probes.store.disk import cache_folder, check_space, size_text
from hyperbolic.probes.store.paths import Paths
from hyperbolic.probes.store.workers import Workers
from hyperbolic.probes.structural.inputs import Inputs, check_splits
from hyperbolic.probes.structural.names import find_task, is_users, known_classes
from hyperbolic.probes.sweeps import jobs
from hyperbolic.probes.sweeps.analysis import Analysis, choose
from hyperbolic.probes.sweeps.folder import FORMAT, Folder, Result
from hyperbolic.probes.sweeps.grid import AXES, Grid
from hyperbolic.probes.sweeps.intervals import Row
from hyperbolic.probes.sweeps.points import GridPoint, Trial
from hyperbolic.probes.sweeps.report import write_sweep_report
from hyperbolic.probes.vectors.encoder import Encoder
from hyperbolic.probes.vectors.features import Entry, Features, Source
from hyperbolic.probes.vectors.own_features import OwnSource

_REPORT_BYTES = 5_000_000


def sweep(
    grid: Grid,
    splits: Mapping[str, Paths],
    out: str | Path,
    *,
    transfer: Sequence[str | Path] = (),
    features: Mapping[str, Any] | None = None,
    workers: Workers | None = None,
    device: str = AUTO,
    figures: Sequence[str] = DEFAULT_FORMATS,
    skip_invalid: bool = False,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Returns what `results.json` holds, where `failed` lists the runs that did not finish.

    `splits` and `features` are as for `train`. Every run is also scored on the treebank files in
    `transfer`. The same call resumes a sweep, and one with more values on an axis extends it.
    """
    folder, chosen = Folder(Path(out), overwrite, [*grid.probes, *grid.tasks]), probe_device(device)
    check_splits(splits)
    check_formats(figures)
    files = {split: splits[split] for split in ("train", "dev", "test") if split in splits}
    files |= {f"transfer{number}": file for number, file in enumerate(transfer, 1)}
    encoder = None if grid.model is None else Encoder(grid.model, model_device(device))
    inputs = Inputs(files, encoder, features, skip_invalid)
    grid = replace(grid, layers=grid.layers or _layers_of(inputs.sources["train"]))
    workers = workers or default_workers(chosen)
    # A cluster's workers may have other devices, so there each chooses for itself.
    state = _Sweep(grid, inputs, folder, workers, device if workers.scheduler else str(chosen))
    planned = state.plan()
    with folder.claimed(_basis(grid, state.provenance), {a: list(getattr(grid, a)) for a in AXES}):
        state.encode(planned)
        state.run("grid", [Trial(s, seed) for s in grid.settings() for seed in grid.seeds])
        compared = {task: choose(grid, state.done, task) for task in grid.tasks}
        controls = {task: state.controls_for(list(compared[task])) for task in grid.tasks}
        finalists = [s for task in grid.tasks for s in (*compared[task], *controls[task])]
        if layers := sorted({s.layer for s in finalists if s.untrained}):
            state.encode(inputs.features(layers, state.untrained), untrained=True)
        state.run("controls", [Trial(s, seed) for s in finalists for seed in grid.all_seeds])

        head = {"format": FORMAT, "config": asdict(grid) | state.provenance}
        head["metrics"] = {task: dict(find_task(task).metrics) for task in grid.tasks}
        results: dict[str, Any] = json.loads(json.dumps(head | state.results(compared, controls)))
        folder.save_results(results, state.rows())
        write_sweep_report(folder.path, results, inputs.sentences, state.entries, figures)
    return results


def default_workers(device: torch.device) -> Workers:
    """A process a core: a step is too short for threads to pay as well."""
    return Workers(processes=torch.get_num_threads() if device.type == "cpu" else 1)


def _layers_of(source: Source) -> range:
    assert isinstance(source, Encoder | OwnSource)
    return source.layers if isinstance(source, OwnSource) else range(source.last_layer + 1)


def _basis(grid: Grid, provenance: dict[str, Any]) -> dict[str, Any]:
    """Contents, not paths: a sweep may move."""
    files = provenance["inputs"]
    return {name: getattr(grid, name) for name in ("epochs", "batch_size", "learning_rate")} | {
        "model_weights": provenance["model_revision"],
        "treebanks": {split: file["sha256"] for split, file in files.items()},
        "features": {s: f["features"]["revision"] for s, f in files.items() if "features" in f},
    }


@dataclass
class _Sweep:
    grid: Grid
    inputs: Inputs
    folder: Folder
    workers: Workers
    device: str
    done: dict[Trial, Result] = field(default_factory=dict)
    failed: dict[Trial, str] = field(default_factory=dict)
    entries: dict[tuple[bool, int], dict[str, Entry]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        encoder, sources, wanted = self.inputs.encoder, self.inputs.sources, self.grid.controls
        self.untrained = encoder.untrained() if encoder and "untrained" in wanted else None
        self.has_layer0 = "layer0" in wanted and all(0 in _layers_of(s) for s in sources.values())
        self.provenance = self.inputs.provenance()
        self.notes = []
        if "untrained" in wanted and not self.untrained:
            self.notes.append("There is no untrained control, because no model was named.")
        if "layer0" in wanted and not self.has_layer0:
            self.notes.append("There is no layer 0 control, because the features lack that layer.")

    def plan(self) -> dict[str, Features]:
        """Say how much disk space the sweep needs, and stop unless it is there."""
        grid, inputs = self.grid, self.inputs
        layers = sorted({*(grid.layers or ()), *[0] * self.has_layer0})
        planned = inputs.features(layers)
        cache = sum(part.bytes_needed() for part in planned.values())
        if self.untrained:  # at each task's best layer, which is not known yet
            by_layer = (inputs.features([layer], self.untrained).values() for layer in layers)
            sizes = sorted(sum(part.bytes_needed() for part in parts) for parts in by_layer)
            cache += sum(sizes[-len(grid.tasks) :])
        width, held_out = inputs.sources["train"].width, list(inputs.sentences.values())[1:]
        scores = sum(32 + 4 * len(sentence) for split in held_out for sentence in split)
        runs = [4 * s.rank * (width + s.rank) + scores + 20_000 for s in grid.settings()]
        later = len(grid.tasks) * (2 * len(grid.all_probes) + 1) * len(grid.all_seeds)
        output = sum(runs) * len(grid.seeds) + max(runs) * later + _REPORT_BYTES
        print(
            f"The sweep needs up to {size_text(cache)} of disk space in {cache_folder()}, "
            f"and {size_text(output)} in {self.folder.path}.",
            *self.notes,
            file=sys.stderr,
        )
        check_space(cache_folder(), cache)
        check_space(self.folder.path, output)
        return planned

    def encode(self, planned: Mapping[str, Features], untrained: bool = False) -> None:
        for split, part in planned.items():
            for layer, entry in part.fill().items():
                self.entries.setdefault((untrained, layer), {})[split] = entry
        for encoder in filter(None, (self.inputs.encoder, self.untrained)):
            encoder.release()

    def controls_for(self, compared: Sequence[GridPoint]) -> dict[GridPoint, str]:
        controls = {}
        for best in compared[:1]:
            if self.has_layer0 and best._replace(layer=0) not in compared:
                controls[best._replace(layer=0)] = "layer 0"
            if self.untrained:
                controls[best._replace(untrained=True)] = "untrained model"
        return controls

    def run(self, stage: str, trials: Sequence[Trial]) -> None:
        for trial in trials:
            if trial not in self.done and (result := self.folder.load(trial)):
                self.done[trial] = result
        groups = jobs.group(t for t in trials if t not in self.done and t not in self.failed)
        grid, provenance = self.grid, self.provenance | {"note": None}
        classes = {
            name: known_classes[name] for name in filter(is_users, (*grid.probes, *grid.tasks))
        }
        shared = jobs.Shared(grid, classes, provenance, self.device, self.inputs.gold, self.entries)
        before = len(trials) - sum(map(len, groups))
        with tqdm(desc=stage, total=len(trials), initial=before, unit="run") as bar:
            for number, outcomes in self.workers.run(jobs.work, shared, groups):
                for at, trial in enumerate(groups[number]):
                    found = cause_of(outcomes) if isinstance(outcomes, Exception) else outcomes[at]
                    if isinstance(found, str):
                        self.failed[trial] = found
                        bar.write(f"{trial.name} failed: {found}", sys.stderr)
                    else:
                        self.done[trial] = self.folder.save(trial, found)
                    bar.update()
        if not self.done:
            raise InputError(
                f"every run failed, the first with: {next(iter(self.failed.values()))}"
            )

    def results(
        self,
        compared: Mapping[str, dict[GridPoint, str]],
        controls: Mapping[str, dict[GridPoint, str]],
    ) -> dict[str, Any]:
        tables: dict[str, list[Row]] = {
            name: [] for name in ("compared", "summary", "differences", "clip_share", "breakdown")
        }
        finished = {trial.point: trial for trial in sorted(self.done, reverse=True)}
        for task in self.grid.tasks:
            rivals, checks = ([s for s in of[task] if s in finished] for of in (compared, controls))
            tables["compared"] += [
                {"setting": s.name, **s._asdict(), "role": (compared[task] | controls[task])[s]}
                | {"run": f"runs/{finished[s].name}"}
                for s in (*rivals, *checks)
            ]
            for split, sentences in list(self.inputs.sentences.items())[1:]:
                analysis = Analysis(self.done, task, split, sentences)
                tables["summary"] += analysis.summary()
                tables["differences"] += analysis.differences(rivals, checks)
                tables["clip_share"] += analysis.clip_share(rivals)
                tables["breakdown"] += analysis.breakdown([*rivals, *checks])
        failed = [{"run": t.name, "error": error} for t, error in sorted(self.failed.items())]
        return {"runs": len(self.done), "failed": failed, "notes": self.notes} | tables

    def rows(self) -> Iterable[Row]:
        """One per run."""
        for trial in sorted([*self.done, *self.failed]):
            row = {"run": trial.name, **trial.point._asdict(), "seed": trial.seed}
            row["error"] = self.failed.get(trial)
            if trial in self.done:
                results, scores = self.done[trial]
                row["epochs"] = len(results["epochs"])
                row["dev_loss"] = min(epoch["dev_loss"] for epoch in results["epochs"])
                row |= {f"{s}_{name}": v for s in scores for name, v in results[s].items()}
            yield row
