"""A sweep's folder. `sweep.json` says what it is for, and `runs/` holds a run folder per run."""

import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from filelock import FileLock, Timeout
from safetensors import SafetensorError
from safetensors.numpy import load_file, save

from hyperbolic.probes.errors import InputError
from hyperbolic.probes.metrics import Scores
from hyperbolic.probes.runs import METADATA, RESULTS, Run, check_output_folder, load_run
from hyperbolic.probes.storage import content_hash, explaining_full_disk, write_bytes, write_json
from hyperbolic.probes.sweeps.grid import AXES, Trial
from hyperbolic.probes.sweeps.jobs import Finished

FORMAT = 1
_MANIFEST, _SCORES, _LOCK = "sweep.json", "scores.safetensors", ".lock"
_ARRAYS = "lengths", "found", "wanted", "spearman", "edges"


class Result(NamedTuple):
    """What the analysis needs of a run: its `results.json`, and its scores by split."""

    results: dict[str, Any]
    scores: dict[str, Scores]


class Folder:
    def __init__(self, path: Path, overwrite: bool) -> None:
        self.path, self._overwrite, self._fingerprint = path, overwrite, ""
        is_ours = (path / _MANIFEST).exists() or (path / _LOCK).exists()
        check_output_folder(path, overwrite or is_ours)

    @contextmanager
    def claimed(self, basis: dict[str, Any], axes: dict[str, list[Any]]) -> Iterator[None]:
        """`basis` is all that a run depends on beside its place on the `axes`.

        An earlier sweep here goes on if its basis is the same and its axes are all still there.
        """
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            claim = FileLock(self.path / _LOCK).acquire(blocking=False)
        except Timeout:
            raise InputError(f"another sweep is running in {self.path}") from None
        with claim:
            if (self.path / _MANIFEST).exists() and (change := self._change(basis, axes)):
                if not self._overwrite:
                    raise InputError(
                        f"{self.path} holds a sweep with {change}: choose another folder, "
                        "or pass --overwrite"
                    )
                for scores in self.path.glob(f"runs/*/{_SCORES}"):
                    shutil.rmtree(scores.parent)
                shutil.rmtree(self.path / "figures", ignore_errors=True)
                for name in (RESULTS, "results.csv", "breakdown.csv", "report.html"):
                    (self.path / name).unlink(missing_ok=True)
            write_json(self.path / _MANIFEST, {"format": FORMAT, "basis": basis, "axes": axes})
            self._fingerprint = content_hash(basis)
            yield

    def run_folder(self, trial: Trial) -> Path:
        return self.path / "runs" / trial.name

    def save(self, trial: Trial, finished: Finished) -> Result:
        folder, (probe, results, scores) = self.run_folder(trial), finished
        with explaining_full_disk(folder):
            folder.mkdir(parents=True, exist_ok=True)
        (folder / RESULTS).unlink(missing_ok=True)
        arrays = {f"{s}/{name}": getattr(scores[s], name) for s in scores for name in _ARRAYS}
        write_bytes(folder / _SCORES, save(arrays, METADATA))
        Run(folder, probe, results | {"sweep": self._fingerprint}).save()
        return Result(results, scores)

    def load(self, trial: Trial) -> Result | None:
        """None if the run is missing, damaged, or of another sweep."""
        try:
            results = load_run(self.run_folder(trial)).results
            arrays = load_file(self.run_folder(trial) / _SCORES)
        except (InputError, OSError, SafetensorError):
            return None
        if results.get("sweep") != self._fingerprint:
            return None
        scores = {
            split: Scores(trial.setting.task, *(arrays[f"{split}/{name}"] for name in _ARRAYS))
            for split in results["config"]["inputs"]
            if split != "train"
        }
        return Result(results, scores)

    def _change(self, basis: dict[str, Any], axes: dict[str, list[Any]]) -> str | None:
        try:
            old = json.loads((self.path / _MANIFEST).read_bytes())
            if old["format"] != FORMAT:
                return f"format {old['format']}, which needs a newer hyperbolic"
            changes = [f"other {name}" for name in basis if old["basis"][name] != basis[name]]
            changes += [f"more {a}" for a in AXES if not set(old["axes"][a]) <= set(axes[a])]
        except (ValueError, KeyError, TypeError):
            return f"a damaged {_MANIFEST}"
        return ", ".join(changes).replace("_", " ") or None
