"""The cache of the study's stages. Each result is one file, which appears whole or not at all."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file, save

from hyperbolic.probes.storage import Array, cache_folder, content_hash, write_bytes

FORMAT = 1
Arrays = dict[str, Array]


def stage_path(stage: str, key: object) -> Path:
    """`key` is a JSON value that holds everything on which the stage's result depends."""
    folder = cache_folder() / "tense" / stage
    folder.mkdir(parents=True, exist_ok=True)
    return folder / f"{content_hash([FORMAT, key])[:32]}.safetensors"


def read_arrays(path: Path) -> Arrays | None:
    try:
        return load_file(path)
    except (FileNotFoundError, SafetensorError):
        return None


def write_arrays(path: Path, arrays: Arrays) -> None:
    whole = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    write_bytes(path, save(whole, {"hyperbolic_format": str(FORMAT)}))


def cached(stage: str, key: object, compute: Callable[[], Arrays]) -> Arrays:
    path = stage_path(stage, key)
    if (arrays := read_arrays(path)) is None:
        write_arrays(path, arrays := compute())
    return arrays
