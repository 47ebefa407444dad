"""Caches the results of a study's stages. Each result is one file, written atomically."""

import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import SafetensorError, safe_open
from safetensors.numpy import load_file, save
from torch import Tensor

from hyperbolic.probes.store import Array
from hyperbolic.probes.store.atomic import write_bytes
from hyperbolic.probes.store.disk import cache_folder
from hyperbolic.probes.store.hashes import array_hash, content_hash

logger = logging.getLogger(__name__)

FORMAT = 2  # This is part of every key, so an entry of another format is never read.
Arrays = dict[str, Array]


def stage_path(stage: str, key: object) -> Path:
    """Return the cache file of a stage's result.

    `key` is a JSON value that holds everything on which the result depends.
    """
    folder = cache_folder() / "tense" / stage
    folder.mkdir(parents=True, exist_ok=True)
    return folder / f"{content_hash([FORMAT, key])[:32]}.safetensors"


def read_arrays(path: Path) -> Arrays | None:
    """Return the arrays in a cache file, or None if the file is missing or damaged."""
    try:
        with safe_open(path, "numpy") as file:
            expected = (file.metadata() or {}).get("sha256")
        arrays = load_file(path)
    except (FileNotFoundError, SafetensorError):
        return None
    if expected != _checksum(arrays):
        logger.warning(f"{path} is damaged: it fails its checksum, and is made again")
        return None
    return arrays


def write_arrays(path: Path, arrays: Arrays) -> None:
    dense = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    write_bytes(path, save(dense, {"hyperbolic_format": str(FORMAT), "sha256": _checksum(dense)}))


def _checksum(arrays: Arrays) -> str:
    return content_hash({name: array_hash(array) for name, array in arrays.items()})


def cached(stage: str, key: object, compute: Callable[[], Arrays]) -> Arrays:
    """Return a stage's arrays from the cache. If they are missing, compute and store them."""
    path = stage_path(stage, key)
    if (arrays := read_arrays(path)) is None:
        write_arrays(path, arrays := compute())
    return arrays


def named(prefix: str, values: dict[str, Any]) -> Arrays:
    """Convert tensors and numbers to arrays with the names `prefix/name`, ready to be stored."""
    return {
        f"{prefix}/{name}": np.array(v.numpy(force=True) if isinstance(v, Tensor) else v)
        for name, v in values.items()
    }


def group(arrays: Arrays, prefix: str) -> dict[str, Tensor]:
    """Return the arrays under `prefix` as tensors, without the prefix. This undoes `named`."""
    names = (name for name in arrays if name.startswith(f"{prefix}/"))
    return {name.removeprefix(f"{prefix}/"): torch.tensor(arrays[name]) for name in names}
