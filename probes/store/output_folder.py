"""Writes results into a folder, and removes or replaces only files that hyperbolic wrote.

The only proof of that is the ledger, `.written.json`, which lists the SHA-256 of each file that was
written to the folder. Any other file that has the name of a result is renamed to `NAME.kept-1`, so
that nothing is lost.
"""

import json
import logging
import os
import re
from collections.abc import Iterable, Mapping
from contextlib import ExitStack, suppress
from itertools import count
from pathlib import Path

from hyperbolic.probes.errors import InputError, option
from hyperbolic.probes.store.atomic import PARTIAL, json_bytes, remove_partials, staged, write_bytes
from hyperbolic.probes.store.disk import explaining_full_disk, nearest_existing
from hyperbolic.probes.store.hashes import bytes_hash, file_hash
from hyperbolic.probes.store.paths import is_pipe

logger = logging.getLogger(__name__)

FORMAT = 1
LEDGER, LOCK, RESULTS = ".written.json", ".lock", "results.json"

# This maps a file's path within the folder to its valid hashes. A file that is being replaced has
# both its old hash and its new one.
Hashes = dict[str, list[str]]


class OutputFolder:
    """A folder of results with its ledger. The folder need not exist yet."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def check(self, overwrite: bool, subfolders: Iterable[str] = ()) -> None:
        """Fail before any long work if results could not or must not be written here.

        Args:
            overwrite: Whether the folder may already hold files.
            subfolders: The names of the folders that the results need within this one.

        Raises:
            InputError: If the folder cannot be written, or holds files without `overwrite`.
        """
        for folder in self.path, *(self.path / name for name in subfolders):
            if os.path.lexists(folder) and not folder.is_dir():
                raise InputError(f"{folder} exists and is not a folder")
        if not overwrite and not self._is_empty():
            raise InputError(f"{self.path} exists and is not empty: {other_or_overwrite()}")
        nearest = nearest_existing(self.path)
        if not nearest.is_dir() or not os.access(nearest, os.W_OK):
            raise InputError(f"cannot write {self.path}: {nearest} is not a writable folder")

    def written(self) -> Hashes:
        """Return the files that the ledger lists, whether or not they have changed since."""
        return self._ledger() or {}

    def unchanged_files(self) -> list[Path]:
        """Return the files that still match their hashes in the ledger."""
        return [self.path / n for n, hashes in self.written().items() if self._hash(n) in hashes]

    def write(self, files: Mapping[str, bytes]) -> None:
        """Write files, which are given by their paths within the folder, and record their hashes.

        All are on disk before any replaces an older file, so a full disk leaves the old results
        intact. `results.json` comes last, so a folder that has it also has the files it describes.
        """
        written, found = self.written(), {name: self._hash(name) for name in files}
        ours = {name: [h for h in written.get(name, ()) if h == found[name]] for name in files}
        new = {name: bytes_hash(content) for name, content in files.items()}
        changed = sorted((name for name in files if new[name] != found[name]), key=RESULTS.__eq__)
        with explaining_full_disk(self.path), ExitStack() as stack:
            for name in files:
                (self.path / name).parent.mkdir(parents=True, exist_ok=True)
            self._record(written | {name: sorted({*ours[name], new[name]}) for name in files})
            ready = {n: stack.enter_context(staged(self.path / n, files[n])) for n in changed}
            for name in changed:
                if not ours[name] and os.path.lexists(self.path / name):
                    self._set_aside(name)
            if RESULTS in changed:
                (self.path / RESULTS).unlink(missing_ok=True)
            for name, partial in ready.items():
                partial.replace(self.path / name)

    def clear(self) -> None:
        """Remove the unchanged files that hyperbolic wrote, and the folders that become empty."""
        for path in sorted(self.unchanged_files(), key=lambda path: path.name != RESULTS):
            path.unlink()
            if path.parent != self.path:
                OutputFolder(path.parent).remove_if_empty()
        self.remove_if_empty()

    def remove_partials(self) -> None:
        """Delete the temporary files that a killed `write` left behind.

        A file enters the ledger before it is written, so the ledger names all that may have one.
        """
        remove_partials(self.path / name for name in (LEDGER, *self.written()))

    def remove_if_empty(self) -> None:
        """Remove the ledger if none of its files is left, and then the folder if it is empty."""
        if (ledger := self._ledger()) is not None and not any(map(self._has_content, ledger)):
            (self.path / LEDGER).unlink()
        with suppress(OSError):
            self.path.rmdir()

    def _ledger(self) -> Hashes | None:
        """Read the ledger, or return None if it is missing or invalid.

        Paths that lead out of the folder are dropped, so that nothing outside it can be deleted.
        """
        try:
            ledger = json.loads((self.path / LEDGER).read_bytes())
            found, hashes = ledger["hyperbolic_format"], dict(ledger["files"])
        except (OSError, ValueError, KeyError, TypeError):
            return None
        if found != FORMAT:
            raise InputError(f"{self.path / LEDGER} has format {found}: upgrade hyperbolic")
        return {n: h for n, h in hashes.items() if not re.search(r"^/|\.\./", n)}

    def _record(self, hashes: Hashes) -> None:
        """Write the ledger. A file that has its name but is no ledger is set aside first."""
        if self._has_content(LEDGER) and self._ledger() is None:
            self._set_aside(LEDGER)
        write_bytes(self.path / LEDGER, json_bytes({"hyperbolic_format": FORMAT, "files": hashes}))

    def _hash(self, name: str) -> str | None:
        return file_hash([self.path / name]) if (self.path / name).is_file() else None

    def _has_content(self, name: str) -> bool:
        """Return whether something has this name, not counting an empty lock file."""
        path = self.path / name
        is_plain_lock = name == LOCK and path.is_file() and path.stat().st_size == 0
        return os.path.lexists(path) and not is_plain_lock

    def _is_empty(self) -> bool:
        """Return whether the folder holds at most what a command leaves before its first result."""
        ledger = self._ledger()
        leftovers = {LEDGER, *(Path(name).parent.name for name in ledger)} if ledger else set()
        names = (str(path.relative_to(self.path)) for path in self.path.rglob("*"))
        others = (name for name in names if name not in leftovers)
        return not any(self._has_content(n) and not re.search(f"{PARTIAL}$", n) for n in others)

    def _set_aside(self, name: str) -> None:
        """Rename a file to the first free name of the form `NAME.kept-N`, with a warning."""
        path = self.path / name
        places = (path.with_name(f"{path.name}.kept-{n}") for n in count(1))
        path.rename(place := next(place for place in places if not os.path.lexists(place)))
        logger.warning(f"{path} is not as hyperbolic wrote it, and is kept as {place.name}")


def other_or_overwrite() -> str:
    """Return the advice that ends a message about an output that already exists."""
    return f"choose another, or pass {option('overwrite', True)}"


def new_run_folder(name: str) -> Path:
    """Return the first of `runs/NAME`, `runs/NAME-2` and so on that does not exist."""
    folders = (Path("runs", name if n == 1 else f"{name}-{n}") for n in count(1))
    return next(folder for folder in folders if not folder.exists())


def check_output_file(path: Path, overwrite: bool) -> None:
    """Fail before any long work if a single output file could not or must not be written."""
    if path.exists() and not overwrite and not is_pipe(path):
        raise InputError(f"{path} exists: {other_or_overwrite()}")
    if path.is_dir() or not path.parent.is_dir():
        raise InputError(f"cannot write {path}: it must be a file in a folder that exists")
