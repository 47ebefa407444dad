"""A run folder: `results.json`, the probe's weights, and pictures."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load, save

from hyperbolic.probes.errors import InputError, cause_of, option
from hyperbolic.probes.store.atomic import json_bytes
from hyperbolic.probes.store.hashes import bytes_hash
from hyperbolic.probes.store.output_folder import RESULTS, OutputFolder
from hyperbolic.probes.store.results import RUN, read_results
from hyperbolic.probes.store.upgrade import upgrade_run
from hyperbolic.probes.structural.user_classes import Allowed
from hyperbolic.probes.structural.user_classes import is_user_class
from hyperbolic.probes.structural.user_classes import names_of
from hyperbolic.probes.structural.probes.base import Probe
from hyperbolic.probes.structural.runs.settings import RunSettings

FORMAT = 1
WEIGHTS = "probe.safetensors"
# One key: several would be written in any order, and equal runs would differ in bytes.
METADATA = {"hyperbolic_format": str(FORMAT)}
_CONFIG = "model", "model_revision", "layer", "probe", "task", "rank", "curvature"



@dataclass(frozen=True)
class Run:
    folder: Path
    probe: Probe
    results: dict[str, Any]

    def save(self, other_files: Mapping[str, bytes] | None = None) -> None:
        weights = {
            name: value.cpu().clone(memory_format=torch.contiguous_format)  # as safetensors needs
            for name, value in self.probe.state_dict().items()
        }
        files = {WEIGHTS: save(weights, METADATA), **(other_files or {})}
        arrays = (name for name in files if name.endswith(".safetensors"))
        self.results["checksums"] = {name: bytes_hash(files[name]) for name in arrays}
        OutputFolder(self.folder).write(files | {RESULTS: json_bytes(self.results)})


def read_checked(path: Path, results: Mapping[str, Any]) -> bytes:
    """Return the content of a run's file, checked against any checksum in its `results`."""
    content = path.read_bytes()
    if (expected := results["checksums"].get(path.name)) not in {None, bytes_hash(content)}:
        raise InputError(
            f"{path} is damaged: its SHA-256 is not the {expected[:12]}... that {RESULTS} records"
        )
    return content


def load_run(folder: str | Path, *, probe: Allowed = (), task: Allowed = ()) -> Run:
    """A folder may come from anyone, so a user's class is imported only if it is named here too."""
    folder = Path(folder)
    results = upgrade_run(read_results(folder, RUN, FORMAT, (f"config.{key}" for key in _CONFIG)))
    config = results["config"]
    names = _allowed(folder, "probe", config, probe), _allowed(folder, "task", config, task)
    try:
        weights = load(read_checked(folder / WEIGHTS, results))
        shape = int(config["layer"]), *names, config["rank"], config["curvature"]
        settings = RunSettings(None, *shape, normalize=config["normalize"])
        width = config.get("width") or len(weights["projection"])
        loaded = settings.new_probe(width, config.get("relations", ()))
        loaded.control_seed = config["control_seed"]
        first = next(name for name, _ in loaded.named_parameters())
        loaded.to(weights[first].dtype).load_state_dict(weights)
    except InputError:
        raise
    except (OSError, ValueError, KeyError, TypeError, RuntimeError, SafetensorError) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else cause_of(error)
        fault = f"does not fit {names[0]}" if is_user_class(names[0]) else "is damaged"
        raise InputError(f"the run in {folder} {fault}: {cause}") from error
    return Run(folder, loaded.eval(), results)


def _allowed(folder: Path, role: str, config: Mapping[str, Any], given: Allowed) -> str:
    """The caller's name for the recorded class, which may have moved to another module."""
    recorded = str(config[role])
    names = names_of(given)
    if recorded in names or not (names or is_user_class(recorded)):
        return recorded
    for name in filter(is_user_class, names):
        if name.partition(":")[2] == recorded.partition(":")[2]:
            return name
    if not is_user_class(recorded):
        raise InputError(f"the {role} in {folder} is {recorded}, not {names[0]}")
    raise InputError(
        f"the {role} in {folder} is {recorded!r}. Importing it runs its code: "
        f"if you trust that, pass {option(role, recorded)}"
    )
