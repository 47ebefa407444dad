"""Inputs that can be read only once, such as /dev/stdin and the shell's `<(...)`."""

import os
import re
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from hyperbolic.probes.errors import InputError

_DESCRIPTOR = re.compile(r"/dev/(stdin|stdout|stderr|fd/\d+)|/proc/[^/]+/fd/\d+")


def is_pipe(path: Path) -> bool:
    """A file behind one of this process's descriptors counts too: no worker could open it so."""
    is_special = path.exists() and not (path.is_file() or path.is_dir())
    return is_special or _DESCRIPTOR.fullmatch(os.fspath(path)) is not None


def full_name(path: Path) -> str:
    """How results name an input."""
    return str(path if is_pipe(path) else path.resolve())


def require_file(path: Path) -> None:
    """For formats in which a reader jumps about."""
    if not path.is_file():
        fault = "this format cannot be read from a pipe" if is_pipe(path) else "no such file"
        raise InputError(f"{path}: {fault}")


@contextmanager
def copies_of_pipes(paths: Iterable[Path]) -> Iterator[dict[Path, Path]]:
    """For readers that need several passes: where each path's content lies during the block."""
    places = {path: path for path in paths}
    with tempfile.TemporaryDirectory(prefix="hyperbolic-") as folder:
        for number, pipe in enumerate(filter(is_pipe, list(places))):
            places[pipe] = Path(folder, f"{number}-{pipe.name}")
            with pipe.open("rb") as source, places[pipe].open("wb") as copy:
                shutil.copyfileobj(source, copy)
        try:
            yield places
        except InputError as error:
            message = str(error)
            for path, place in places.items():
                message = message.replace(str(place), str(path))
            error.args = (message,)
            raise
