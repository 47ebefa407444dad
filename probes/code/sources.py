"""Finds the source files among the user's files and folders, and reads them as UTF-8."""

import io
import logging
import os
import re
import tokenize
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from itertools import count
from pathlib import Path

from hyperbolic.probes.data.textfile import MB
from hyperbolic.probes.errors import InputError

logger = logging.getLogger(__name__)

MAX_BYTES = MB
_SKIPPED_NAMES = (".*", "node_modules", "site-packages")
_ENVIRONMENT_MARKERS = ("pyvenv.cfg", "conda-meta")


class UnusableFileError(Exception):
    """Says that a file must be left out. The message is the cause under which it is counted."""


def find_files(
    sources: Sequence[Path], suffixes: tuple[str, ...], exclude: Sequence[str]
) -> dict[str, Path]:
    """Return each source file once, under a unique name that starts with its source's name."""
    files: dict[str, Path] = {}
    seen: set[str] = set()
    for source in sorted(sources):
        if not source.exists():
            raise InputError(f"{source}: no such file or folder")
        top = Path(os.path.normpath(source.absolute())).name
        patterns = [*_SKIPPED_NAMES, *(Path(pattern).as_posix() for pattern in exclude)]
        for path in _walk(source, suffixes, patterns) if source.is_dir() else [source]:
            if (target := os.path.realpath(path)) not in seen:
                seen.add(target)
                name = Path(top, path.relative_to(source)).as_posix()
                names = (name if n == 1 else f"{name}~{n}" for n in count(1))
                files[next(free for free in names if free not in files)] = path
    return dict(sorted(files.items()))


def _walk(source: Path, suffixes: tuple[str, ...], patterns: Sequence[str]) -> Iterator[Path]:
    """Yield a folder's source files in a fixed order, without following links to folders."""

    def is_wanted(path: Path) -> bool:
        names = path.name, path.relative_to(source).as_posix()
        return not any(fnmatchcase(name, pattern) for name in names for pattern in patterns)

    def warn(error: OSError) -> None:
        logger.warning(f"skipped the folder {error.filename}: {error.strerror}")

    for folder, subfolders, names in os.walk(source, onerror=warn):
        if Path(folder) != source and {*subfolders, *names}.intersection(_ENVIRONMENT_MARKERS):
            subfolders.clear()
            continue
        subfolders[:] = sorted(name for name in subfolders if is_wanted(Path(folder, name)))
        paths = (Path(folder, name) for name in sorted(names) if name.lower().endswith(suffixes))
        # Reading a named pipe would block. A broken link is kept, to be counted as unreadable.
        yield from (p for p in paths if is_wanted(p) and (p.is_file() or not p.exists()))


def read_source(path: Path, lang: str) -> bytes:
    """Return a file's text in UTF-8, with its line ends and without a byte-order mark."""
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise UnusableFileError("unreadable") from error
    if len(content) > MAX_BYTES:
        raise UnusableFileError(f"larger than {MAX_BYTES // MB} MB")
    if b"\0" in content:
        raise UnusableFileError("binary or UTF-16")
    try:
        encoding = "utf-8-sig"
        if lang == "python":
            encoding, _ = tokenize.detect_encoding(io.BytesIO(with_newlines(content)).readline)
        return content.decode(encoding).encode()
    except (SyntaxError, UnicodeError, LookupError) as error:
        raise UnusableFileError("undecodable") from error


def with_newlines(content: bytes) -> bytes:
    """Replace each lone carriage return by a newline, which leaves all offsets as they are."""
    return re.sub(rb"\r(?!\n)", b"\n", content)
