"""A sweep's folder. `sweep.json` says what it is for, and `runs/` holds a run folder per run."""

import json
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from safetensors import SafetensorError
from safetensors.numpy import load, save

from hyperbolic.probes.data.tables import csv_bytes
from hyperbolic.probes.errors import InputError, option
from hyperbolic.probes.store.atomic import json_bytes
from hyperbolic.probes.store.disk import explaining_full_disk
from hyperbolic.probes.store.hashes import content_hash
from hyperbolic.probes.store.locks import BusyError, locked
from hyperbolic.probes.store.output_folder import LOCK, RESULTS, OutputFolder, other_or_overwrite
from hyperbolic.probes.store.results import MANIFEST
from hyperbolic.probes.structural.runs.folder import METADATA, Run, load_run, read_checked
from hyperbolic.probes.structural.scoring.scores import Scores
from hyperbolic.probes.structural.user_classes import source_hashes
from hyperbolic.probes.sweeps.jobs import Finished
from hyperbolic.probes.sweeps.points import Trial

FORMAT = 1
_SCORES = "scores.safetensors"
_ARRAYS = "lengths", "found", "wanted", "spearman", "edges"
_OF_THE_RELEASE = {"recipe": "the training recipe", "encoder": "the layers of the encoder"}


class Result(NamedTuple):
    """What the analysis needs of a run: its `results.json`, and its scores by split."""

    results: dict[str, Any]
    scores: dict[str, Scores]

    @property
    def dev_loss(self) -> float:
        """The dev loss of the weights that were kept."""
        return float(self.results["epochs"][self.results["kept_epoch"] - 1]["dev_loss"])


class Folder:
    def __init__(self, path: Path, overwrite: bool, probes_and_tasks: Iterable[str]) -> None:
        self._hashes = source_hashes(*probes_and_tasks)  # before anyone edits them
        self.path, self._overwrite, self._fingerprint = path, overwrite, ""
        self._files = OutputFolder(path)
        is_a_sweep = (path / MANIFEST).exists() and MANIFEST in self._files.written()
        self._files.check(overwrite or is_a_sweep, ["figures", "runs"])

    @contextmanager
    def claimed(self, basis: dict[str, Any], axes: dict[str, list[Any]]) -> Iterator[None]:
        """`basis` is all that a run depends on beside its place on the `axes`.

        An earlier sweep here goes on if its basis is the same and its axes are all still there.
        """
        with ExitStack() as claim:
            try:
                with explaining_full_disk(self.path):
                    lock = locked(self.path / LOCK, wait=False, chosen_by=option("out"))
                    claim.enter_context(lock)
            except BusyError:
                raise InputError(f"another sweep is running in {self.path}") from None
            for folder in self.path, *filter(Path.is_dir, self.path.glob("runs/*")):
                OutputFolder(folder).remove_partials()
            if (self.path / MANIFEST).exists() and (change := self._change(basis, axes)):
                if not self._overwrite:
                    raise InputError(
                        f"{self.path} holds a sweep with {change}: {other_or_overwrite()}"
                    )
                for run in filter(_is_in_its_place, self.path.glob("runs/*")):
                    OutputFolder(run).clear()
                self._files.clear()
            manifest = {"format": FORMAT, "basis": basis, "axes": axes}
            self._files.write({MANIFEST: json_bytes(manifest)})
            self._fingerprint = content_hash(basis)
            yield

    def run_folder(self, trial: Trial) -> Path:
        return self.path / "runs" / trial.name

    def save(self, trial: Trial, finished: Finished) -> Result:
        folder, (probe, results, scores) = self.run_folder(trial), finished
        arrays = {f"{s}/{name}": getattr(scores[s], name) for s in scores for name in _ARRAYS}
        results["config"]["sources"] = self._sources(trial)
        run = Run(folder, probe, results | {"sweep": self._fingerprint, "run": trial.name})
        run.save({_SCORES: save(arrays, METADATA)})
        return Result(results, scores)

    def save_results(self, results: dict[str, Any], rows: Iterable[dict[str, Any]]) -> None:
        tables = {"results.csv": csv_bytes(rows), "breakdown.csv": csv_bytes(results["breakdown"])}
        self._files.write(tables | {RESULTS: json_bytes(results)})

    def load(self, trial: Trial) -> Result | None:
        """None if the run is missing, damaged, of another sweep, or of code that may differ."""
        point, sources = trial.point, self._sources(trial)
        try:
            run = load_run(self.run_folder(trial), probe=point.probe, task=point.trained_task)
            results = run.results
            arrays = load(read_checked(self.run_folder(trial) / _SCORES, results))
        except (InputError, OSError, SafetensorError):
            return None
        if results.get("sweep") != self._fingerprint:
            return None
        if results["config"].get("sources", {}) != sources or None in sources.values():
            return None
        scores = {
            split: Scores(point.trained_task, *(arrays[f"{split}/{name}"] for name in _ARRAYS))
            for split in results["config"]["inputs"]
            if split != "train"
        }
        return Result(results, scores)

    def _sources(self, trial: Trial) -> dict[str, str | None]:
        return {name: self._hashes[name] for name in trial.point[:2] if name in self._hashes}

    def _change(self, basis: dict[str, Any], axes: dict[str, list[Any]]) -> str | None:
        try:
            old = json.loads((self.path / MANIFEST).read_bytes())
            if old["format"] != FORMAT:
                return f"format {old['format']}, which needs a newer hyperbolic"
            before, had = old["basis"], old["axes"]
            for name, meaning in _OF_THE_RELEASE.items():
                if before.get(name) != basis[name]:
                    return f"{meaning} of another release, whose runs new ones cannot join"
            changed = [name for name in basis | before if before.get(name) != basis.get(name)]
            changes = [f"other {name.replace('_', ' ')}" for name in changed]
            lost = [axis for axis in axes if not set(had[axis]) <= set(axes[axis])]
            changes += [f"more {axis}" if axis != "models" else "other models" for axis in lost]
        except (ValueError, KeyError, TypeError):
            return f"a damaged {MANIFEST}"
        return ", ".join(changes).replace("initial_scales", "initial scales") or None


def _is_in_its_place(run: Path) -> bool:
    """Whether a sweep put this run here. A copy under another name is the user's."""
    try:
        return bool(json.loads((run / RESULTS).read_bytes())["run"] == run.name)
    except (OSError, ValueError, KeyError, TypeError):
        return False
