"""Handles the paths of inputs, including pipes, which can be read only once.

Examples of pipes are /dev/stdin and the shell's `<(...)`.
"""

import os
import re
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from hyperbolic.probes.errors import InputError

Paths = str | Path | Sequence[str | Path]
_DESCRIPTOR = re.compile(r"/dev/(stdin|stdout|stderr|fd/\d+)|/proc/[^/]+/fd/\d+")


def listed(paths: Paths) -> list[Path]:
    """Return one path or several as a list."""
    return [Path(paths)] if isinstance(paths, str | os.PathLike) else list(map(Path, paths))


def is_pipe(path: Path) -> bool:
    """Return whether a path is a pipe, a device or a file descriptor such as /dev/fd/3.

    A descriptor counts even if a regular file is behind it, since no worker could open that path.
    """
    is_special = path.exists() and not (path.is_file() or path.is_dir())
    return is_special or _DESCRIPTOR.fullmatch(os.fspath(path)) is not None


def full_name(path: Path) -> str:
    """Return the name that results record for an input: its absolute path, unless it is a pipe."""
    return str(path if is_pipe(path) else path.resolve())


def require_file(path: Path) -> None:
    """Refuse anything but a regular file, for formats that need random access."""
    if not path.is_file():
        fault = "this format cannot be read from a pipe" if is_pipe(path) else "no such file"
        raise InputError(f"{path}: {fault}")


@contextmanager
def copies_of_pipes(paths: Iterable[Path], limit: int) -> Iterator[dict[Path, Path]]:
    """Copy each pipe to a temporary file, and yield a dict from each path to a rereadable one.

    A copy stops just past `limit` bytes, which is enough for its reader to refuse it. In the
    message of an `InputError` from the block, the copies' names are replaced by the original ones.
    """
    places = {path: path for path in paths}
    with tempfile.TemporaryDirectory(prefix="hyperbolic-") as folder:
        for number, pipe in enumerate(filter(is_pipe, list(places))):
            places[pipe] = Path(folder, f"{number}-{pipe.name}")
            with pipe.open("rb") as source, places[pipe].open("wb") as copy:
                while copy.tell() <= limit and (chunk := source.read(1 << 20)):
                    copy.write(chunk)
        try:
            yield places
        except InputError as error:
            message = str(error)
            for path, place in places.items():
                message = message.replace(str(place), str(path))
            error.args = (message,)
            raise
