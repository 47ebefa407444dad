"""Reads and writes a sweep's folder.

`sweep.json` records the sweep's options, so that it can be resumed, and `runs/` has a folder for
each run.
"""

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
# These entries of a sweep's basis are versions of this package's code, and not a user's choices.
_VERSIONED = {"recipe": "the training recipe", "encoder": "the layers of the encoder"}


class Result(NamedTuple):
    """What the analysis needs of a run: its `results.json`, and its scores by split."""

    results: dict[str, Any]
    scores: dict[str, Scores]

    @property
    def dev_loss(self) -> float:
        """The dev loss of the weights that were kept."""
        return float(self.results["epochs"][self.results["kept_epoch"] - 1]["dev_loss"])


class Folder:
    """A sweep's output folder, in which runs are saved and from which they are resumed."""

    def __init__(self, path: Path, overwrite: bool, probes_and_tasks: Iterable[str]) -> None:
        # A user's classes are hashed first, since their files may be edited during the sweep.
        self._hashes = source_hashes(*probes_and_tasks)
        self.path, self._overwrite, self._fingerprint = path, overwrite, ""
        self._files = OutputFolder(path)
        is_a_sweep = (path / MANIFEST).exists() and MANIFEST in self._files.written()
        self._files.check(overwrite or is_a_sweep, ["figures", "runs"])

    @contextmanager
    def claimed(self, basis: dict[str, Any], axes: dict[str, list[Any]]) -> Iterator[None]:
        """Lock the folder and write its manifest, for the length of the `with` block.

        `axes` has the values that the grid tries, and `basis` everything else that a run depends
        on. A sweep that is already here is resumed if it has the same basis, and `axes` includes
        all its values. Otherwise it is cleared under `overwrite`, or else refused.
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
            if (self.path / MANIFEST).exists() and (change := self._conflict(basis, axes)):
                if not self._overwrite:
                    raise InputError(
                        f"{self.path} holds a sweep with {change}: {other_or_overwrite()}"
                    )
                for run in filter(_has_original_name, self.path.glob("runs/*")):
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
        """Return a stored run, or None if it has to be trained again.

        That is so if it is missing, damaged or from another sweep, or if the code of a user's class
        may have changed.
        """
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
        """Return the hashes of the source of the trial's task and probe, if they are a user's."""
        return {name: self._hashes[name] for name in trial.point[:2] if name in self._hashes}

    def _conflict(self, basis: dict[str, Any], axes: dict[str, list[Any]]) -> str | None:
        """Describe why the stored sweep cannot be resumed, or return None if it can."""
        try:
            old = json.loads((self.path / MANIFEST).read_bytes())
            if old["format"] != FORMAT:
                return f"format {old['format']}, which needs a newer hyperbolic"
            before, old_axes = old["basis"], old["axes"]
            for name, meaning in _VERSIONED.items():
                if before.get(name) != basis[name]:
                    return f"{meaning} of another release, whose runs new ones cannot join"
            changed = [name for name in basis | before if before.get(name) != basis.get(name)]
            changes = [f"other {name.replace('_', ' ')}" for name in changed]
            lost = [axis for axis in axes if not set(old_axes[axis]) <= set(axes[axis])]
            changes += [f"more {axis}" if axis != "models" else "other models" for axis in lost]
        except (ValueError, KeyError, TypeError):
            return f"a damaged {MANIFEST}"
        return ", ".join(changes).replace("initial_scales", "initial scales") or None


def _has_original_name(run: Path) -> bool:
    """Return whether a run's folder has the name that a sweep gave it. A copy is the user's."""
    try:
        return bool(json.loads((run / RESULTS).read_bytes())["run"] == run.name)
    except (OSError, ValueError, KeyError, TypeError):
        return False
