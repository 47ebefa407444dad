"""Computes the SHA-256 of values, arrays and files, for cache keys and checksums."""

import hashlib
import json
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from hyperbolic.probes.errors import InputError
from hyperbolic.probes.store import Array


def content_hash(value: object) -> str:
    """Return the SHA-256 of a JSON value, regardless of the order of its keys."""
    return bytes_hash(json.dumps(value, sort_keys=True).encode())


def bytes_hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def array_hash(*arrays: Array) -> str:
    """Return one SHA-256 over the dtypes, shapes and contents of the arrays."""
    digest = hashlib.sha256()
    for array in arrays:
        digest.update(f"{array.dtype}{array.shape}".encode())
        digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()


def file_hash(paths: Iterable[Path]) -> str:
    """Return the SHA-256 of the files' concatenated contents."""
    digest = hashlib.sha256()
    for path in paths:
        try:
            with path.open("rb") as file:
                while chunk := file.read(1 << 20):
                    digest.update(chunk)
        except OSError as error:
            raise InputError(f"{path}: {error.strerror or error}") from error
    return digest.hexdigest()
