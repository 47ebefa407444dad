"""The paths of inputs. A pipe, such as /dev/stdin or the shell's `<(...)`, reads only once."""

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
    return [Path(paths)] if isinstance(paths, str | os.PathLike) else list(map(Path, paths))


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
def copies_of_pipes(paths: Iterable[Path], most: int) -> Iterator[dict[Path, Path]]:
    """Where each path's content lies during the block, for as many passes as a reader needs.

    A copy ends just past `most` bytes, which is enough for its reader to refuse it.
    """
    places = {path: path for path in paths}
    with tempfile.TemporaryDirectory(prefix="hyperbolic-") as folder:
        for number, pipe in enumerate(filter(is_pipe, list(places))):
            places[pipe] = Path(folder, f"{number}-{pipe.name}")
            with pipe.open("rb") as source, places[pipe].open("wb") as copy:
                while copy.tell() <= most and (chunk := source.read(1 << 20)):
                    copy.write(chunk)
        try:
            yield places
        except InputError as error:
            message = str(error)
            for path, place in places.items():
                message = message.replace(str(place), str(path))
            error.args = (message,)
            raise
