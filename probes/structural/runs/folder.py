"""Writes and reads a run folder, which holds `results.json`, the probe's weights and pictures."""

from collections.abc import Mapping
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
from hyperbolic.probes.structural.probes.base import LOG_TEMPERATURE, Probe
from hyperbolic.probes.structural.runs.settings import RunSettings
from hyperbolic.probes.structural.user_classes import Allowed, is_user_class, names_of

FORMAT = 1  # This is the version of the run folder's format.
WEIGHTS = "probe.safetensors"
# The metadata has only one key. safetensors writes several in an arbitrary order, which would give
# identical runs different bytes.
METADATA = {"hyperbolic_format": str(FORMAT)}
_REQUIRED_CONFIG_KEYS = "model", "model_revision", "layer", "probe", "task", "rank", "curvature"


@dataclass(frozen=True)
class Run:
    """A trained probe with its results.

    Attributes:
        folder: The run folder.
        probe: The probe.
        results: The content of `results.json`, with the keys `config`, `epochs`, `dev`, `test` and
            `chain`, among others.
    """

    folder: Path
    probe: Probe
    results: dict[str, Any]

    def save(self, other_files: Mapping[str, bytes] | None = None) -> None:
        """Write the probe's weights and `results.json`, with its checksums, to the run folder.

        Args:
            other_files: The contents of further files to store there, by their names.
        """
        # safetensors needs contiguous tensors that share no memory.
        weights = {
            name: value.cpu().clone(memory_format=torch.contiguous_format)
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
    """Open a run folder.

    A folder may come from anyone, and importing a class runs its code. So a custom class is
    imported only if you name it here too.

    Args:
        folder: The run folder.
        probe: The custom probe class that the run may use, or several. Each is a class or a name of
            the form `package.module:Class`. Its module may have moved since the run was made.
        task: The custom task class that the run may use, or several, in the same form.

    Returns:
        The run, with its probe on the CPU and in evaluation mode.

    Raises:
        InputError: If the folder is missing or damaged, or needs a class that was not named.
    """
    folder = Path(folder)
    results = upgrade_run(
        read_results(folder, RUN, FORMAT, (f"config.{key}" for key in _REQUIRED_CONFIG_KEYS))
    )
    config = results["config"]
    names = (
        _allowed_name(folder, "probe", config, probe),
        _allowed_name(folder, "task", config, task),
    )
    try:
        weights = load(read_checked(folder / WEIGHTS, results))
        arguments = int(config["layer"]), *names, config["rank"], config["curvature"]
        settings = RunSettings(None, *arguments, normalize=config["normalize"])
        width = config.get("width") or len(weights["projection"])
        loaded = settings.new_probe(width, config.get("relations", ()))
        loaded.control_seed = config["control_seed"]
        if config["loss"] in loaded.get_task().loss_names():
            loaded.set_loss(config["loss"])
        first = next(name for name, _ in loaded.named_parameters() if LOG_TEMPERATURE not in name)
        loaded.to(weights[first].dtype).load_state_dict(weights)
        config["loss"] = config["loss"] or loaded.loss_name
    except InputError:
        raise
    except (OSError, ValueError, KeyError, TypeError, RuntimeError, SafetensorError) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else cause_of(error)
        problem = f"does not fit {names[0]}" if is_user_class(names[0]) else "is damaged"
        raise InputError(f"the run in {folder} {problem}: {cause}") from error
    return Run(folder, loaded.eval(), results)


def _allowed_name(folder: Path, role: str, config: Mapping[str, Any], given: Allowed) -> str:
    """Return the name under which to load a run's probe or task, if the caller allows it.

    `role` is "probe" or "task". A custom class matches by its class name alone, because it may have
    moved to another module. The caller's name for it is then returned.
    """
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
