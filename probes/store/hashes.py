"""SHA-256 of values, arrays and files."""

import hashlib
import json
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from hyperbolic.probes.errors import InputError
from hyperbolic.probes.store import Array


def content_hash(value: object) -> str:
    """SHA-256 of a JSON value."""
    return bytes_hash(json.dumps(value, sort_keys=True).encode())


def bytes_hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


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
