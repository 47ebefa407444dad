"""A run folder: `results.json`, the probe's weights, and pictures."""

import json
import os
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

from safetensors import SafetensorError
from safetensors.torch import load_file, save

from hyperbolic.probes.errors import InputError
from hyperbolic.probes.storage import (
    explaining_full_disk,
    nearest_existing,
    write_bytes,
    write_json,
)
from hyperbolic.probes.structural import StructuralProbe

FORMAT = 1
RESULTS = "results.json"
WEIGHTS = "probe.safetensors"
# One key: several would be written in any order, and equal runs would differ in bytes.
METADATA = {"hyperbolic_format": str(FORMAT)}


@dataclass(frozen=True)
class Run:
    folder: Path
    probe: StructuralProbe
    results: dict[str, Any]

    def save(self) -> None:
        """`results.json` goes last: a folder that has it holds the weights that it describes."""
        weights = {name: value.cpu() for name, value in self.probe.state_dict().items()}
        with explaining_full_disk(self.folder):
            self.folder.mkdir(parents=True, exist_ok=True)
        (self.folder / RESULTS).unlink(missing_ok=True)
        write_bytes(self.folder / WEIGHTS, save(weights, METADATA))
        write_json(self.folder / RESULTS, self.results)


def load_run(folder: str | Path) -> Run:
    folder = Path(folder)
    if not (folder / RESULTS).is_file():
        raise InputError(f"{folder} is not a run folder: it has no {RESULTS}")
    try:
        results = json.loads((folder / RESULTS).read_bytes())
        if results["format"] != FORMAT:
            raise InputError(
                f"{folder} has format {results['format']}, and this version reads format {FORMAT}: "
                "upgrade hyperbolic"
            )
        config, weights = results["config"], load_file(folder / WEIGHTS)
        width, rank = weights["projection"].shape
        probe = StructuralProbe(
            width, rank, config["probe"], config["task"], curvature=config["curvature"]
        )
        probe.to(weights["projection"].dtype).load_state_dict(weights)
    except InputError:
        raise
    except (OSError, ValueError, KeyError, TypeError, RuntimeError, SafetensorError) as error:
        cause = (
            f"{error} is missing" if isinstance(error, KeyError) else " ".join(str(error).split())
        )
        raise InputError(f"the run in {folder} is damaged: {cause}") from error
    return Run(folder, probe, results)


def new_run_folder(name: str) -> Path:
    folders = (Path("runs", name if n == 1 else f"{name}-{n}") for n in count(1))
    return next(folder for folder in folders if not folder.exists())


def check_output_folder(folder: Path, overwrite: bool) -> None:
    """Fail now, before any long work, if the results could not or must not go there."""
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} exists and is not a folder")
    if folder.exists() and any(folder.iterdir()) and not overwrite:
        raise InputError(f"{folder} exists and is not empty: choose another, or pass --overwrite")
    nearest = nearest_existing(folder)
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise InputError(f"cannot write {folder}: {nearest} is not a writable folder")


def check_output_file(path: Path, overwrite: bool) -> None:
    if path.exists() and not overwrite:
        raise InputError(f"{path} exists: choose another, or pass --overwrite")
    if path.is_dir() or not path.parent.is_dir():
        raise InputError(f"cannot write {path}: it must be a file in a folder that exists")
