"""A run folder: `results.json`, the probe's weights, and pictures."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

from safetensors import SafetensorError
from safetensors.torch import load, save

from hyperbolic.probes.errors import InputError
from hyperbolic.probes.output_folder import RESULTS, OutputFolder
from hyperbolic.probes.storage import bytes_hash, json_bytes
from hyperbolic.probes.structural import StructuralProbe

FORMAT = 1
WEIGHTS = "probe.safetensors"
FILES = RESULTS, WEIGHTS
PICTURES = "loss.png", "tree.png"
# One key: several would be written in any order, and equal runs would differ in bytes.
METADATA = {"hyperbolic_format": str(FORMAT)}


@dataclass(frozen=True)
class Run:
    folder: Path
    probe: StructuralProbe
    results: dict[str, Any]

    def save(self, other_files: Mapping[str, bytes] | None = None) -> None:
        weights = {name: value.cpu() for name, value in self.probe.state_dict().items()}
        files = {WEIGHTS: save(weights, METADATA), **(other_files or {})}
        arrays = (name for name in files if name.endswith(".safetensors"))
        self.results["checksums"] = {name: bytes_hash(files[name]) for name in arrays}
        OutputFolder(self.folder).write(files | {RESULTS: json_bytes(self.results)})


def read_checked(path: Path, results: Mapping[str, Any]) -> bytes:
    """A file of a run. Runs of earlier releases have no checksums."""
    content = path.read_bytes()
    if (expected := results.get("checksums", {}).get(path.name)) not in {None, bytes_hash(content)}:
        raise InputError(
            f"{path} is damaged: its SHA-256 is not the {expected[:12]}... that {RESULTS} records"
        )
    return content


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
        config, weights = results["config"], load(read_checked(folder / WEIGHTS, results))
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
