"""The cache of the study's stages. Each result is one file, which appears whole or not at all."""

import hashlib
import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError
from safetensors.numpy import load_file, save_file

from hyperbolic.probes.errors import InputError
from hyperbolic.probes.storage import cache_folder, content_hash

FORMAT = 1
Array = NDArray[Any]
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
    partial = path.with_name(f"{path.name}.{os.getpid()}.partial")
    try:
        whole = {name: np.asarray(array, order="C") for name, array in arrays.items()}
        save_file(whole, partial, metadata={"hyperbolic_format": str(FORMAT)})
        partial.replace(path)
    except SafetensorError as error:
        raise InputError(f"cannot write {path}: {error}") from error
    finally:
        partial.unlink(missing_ok=True)


def cached(stage: str, key: object, compute: Callable[[], Arrays]) -> Arrays:
    path = stage_path(stage, key)
    if (arrays := read_arrays(path)) is None:
        write_arrays(path, arrays := compute())
    return arrays


def array_hash(*arrays: Array) -> str:
    digest = hashlib.sha256()
    for array in arrays:
        digest.update(f"{array.dtype}{array.shape}".encode())
        digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()


def file_hash(paths: Iterable[Path]) -> str:
    digest = hashlib.sha256()
    for path in paths:
        try:
            with path.open("rb") as file:
                while chunk := file.read(1 << 20):
                    digest.update(chunk)
        except OSError as error:
            raise InputError(f"{path}: {error.strerror or error}") from error
    return digest.hexdigest()
