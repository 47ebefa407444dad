"""Where cached files lie, and how a file is written so that no reader sees half of it."""

import csv
import errno
import hashlib
import io
import json
import os
import re
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import platformdirs
from numpy.typing import NDArray

from hyperbolic.probes.errors import InputError
from hyperbolic.probes.pipes import is_pipe

Array = NDArray[Any]
PARTIAL = r"\.[0-9a-f]{8}\.partial"  # how the name ends of a file that a kill left half written
_FORMULA = re.compile(r"\s*[=+\-@]")
_MAKING_ROOM = "`hyperbolic cache` lists what can be cleared, and HYPERBOLIC_CACHE moves the cache"


def cache_folder() -> Path:
    """`HYPERBOLIC_CACHE`, or else the user's cache folder."""
    chosen = os.environ.get("HYPERBOLIC_CACHE")
    return Path(chosen).expanduser() if chosen else platformdirs.user_cache_path("hyperbolic")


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


def nearest_existing(path: Path) -> Path:
    return next(folder for folder in (path, *path.absolute().parents) if folder.exists())


def size_text(size: float) -> str:
    return f"{size / 1e9:.1f} GB" if size >= 1e9 else f"{size / 1e6:.1f} MB"


def check_space(folder: Path, needed: int) -> None:
    free = shutil.disk_usage(nearest_existing(folder)).free
    if free < needed:
        raise InputError(
            f"not enough disk space in {folder}: {size_text(needed)} needed, "
            f"{size_text(free)} free. {_MAKING_ROOM}"
        )


@contextmanager
def explaining_full_disk(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in {errno.ENOSPC, errno.EDQUOT}:
            raise
        raise InputError(
            f"the disk is full at {path}. Make room, and the same command resumes: {_MAKING_ROOM}"
        ) from error


@contextmanager
def staged(path: Path, content: bytes) -> Iterator[Path]:
    """A whole copy on disk beside `path`, ready to take its place. If it does not, it goes."""
    partial = path.with_name(f"{path.name}.{os.urandom(4).hex()}.partial")
    try:
        with explaining_full_disk(path), partial.open("xb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        yield partial
    finally:
        partial.unlink(missing_ok=True)


def write_bytes(path: Path, content: bytes) -> None:
    """Replace `path` in one step. A pipe is written to, and a link stays a link."""
    if is_pipe(path):
        with path.open("ab") as file:
            file.write(content)
    else:
        with staged(target := path.resolve(), content) as partial:
            partial.replace(target)


def text_bytes(text: str) -> bytes:
    return text.encode(errors="backslashreplace")  # A path may not be Unicode.


def json_bytes(value: object) -> bytes:
    return text_bytes(json.dumps(value, indent=2, allow_nan=False) + "\n")


def as_text(cell: object, mark: str = "'") -> object:
    """Put `mark` before text that a spreadsheet would take for a formula."""
    return mark + cell if isinstance(cell, str) and _FORMULA.match(cell) else cell


def csv_bytes(rows: Iterable[Mapping[str, object]]) -> bytes:
    table, text = list(rows), io.StringIO()
    columns = list(dict.fromkeys(name for row in table for name in row))
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(map(as_text, columns))
    writer.writerows([as_text(row.get(name)) for name in columns] for row in table)
    return text_bytes(text.getvalue())
