"""A folder for results, in which nothing is removed or replaced unless it is provably ours.

The proof is a ledger with the SHA-256 of each file that was written there. Any other file that
has the name of a result is renamed to `NAME.kept-1`, so that nothing is lost.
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

# By name within the folder. A file that is being replaced has its old hash and its new one.
Hashes = dict[str, list[str]]


class OutputFolder:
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
        """What we wrote here, whether or not it has changed since."""
        return self._ledger() or {}

    def unchanged_files(self) -> list[Path]:
        """Those that are still as we wrote them."""
        return [self.path / n for n, hashes in self.written().items() if self._hash(n) in hashes]

    def write(self, files: Mapping[str, bytes]) -> None:
        """All are on disk before any replaces its forerunner, so a full disk changes nothing.

        `results.json` goes last: a folder that has it holds the files that it describes.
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
        """Remove our own files, and the folders that this leaves empty."""
        for path in sorted(self.unchanged_files(), key=lambda path: path.name != RESULTS):
            path.unlink()
            if path.parent != self.path:
                OutputFolder(path.parent).remove_if_empty()
        self.remove_if_empty()

    def remove_partials(self) -> None:
        """A file is in the ledger before it is begun, so that shows its halves to be ours too."""
        remove_partials(self.path / name for name in (LEDGER, *self.written()))

    def remove_if_empty(self) -> None:
        """A ledger alone does not keep it."""
        if (ledger := self._ledger()) is not None and not any(map(self._has_content, ledger)):
            (self.path / LEDGER).unlink()
        with suppress(OSError):
            self.path.rmdir()

    def _ledger(self) -> Hashes | None:
        try:
            ledger = json.loads((self.path / LEDGER).read_bytes())
            found, hashes = ledger["hyperbolic_format"], dict(ledger["files"])
        except (OSError, ValueError, KeyError, TypeError):
            return None
        if found != FORMAT:
            raise InputError(f"{self.path / LEDGER} has format {found}: upgrade hyperbolic")
        return {n: own for n, own in hashes.items() if not re.search(r"^/|\.\./", n)}

    def _record(self, hashes: Hashes) -> None:
        if self._has_content(LEDGER) and self._ledger() is None:
            self._set_aside(LEDGER)
        write_bytes(self.path / LEDGER, json_bytes({"hyperbolic_format": FORMAT, "files": hashes}))

    def _hash(self, name: str) -> str | None:
        return file_hash([self.path / name]) if (self.path / name).is_file() else None

    def _has_content(self, name: str) -> bool:
        path = self.path / name
        is_plain_lock = name == LOCK and path.is_file() and path.stat().st_size == 0
        return os.path.lexists(path) and not is_plain_lock

    def _is_empty(self) -> bool:
        """What a command leaves when it stops before its first result does not count."""
        ledger = self._ledger()
        traces = {LEDGER, *(Path(name).parent.name for name in ledger)} if ledger else set()
        names = (str(path.relative_to(self.path)) for path in self.path.rglob("*"))
        others = (name for name in names if name not in traces)
        return not any(self._has_content(n) and not re.search(f"{PARTIAL}$", n) for n in others)

    def _set_aside(self, name: str) -> None:
        path = self.path / name
        places = (path.with_name(f"{path.name}.kept-{n}") for n in count(1))
        path.rename(place := next(place for place in places if not os.path.lexists(place)))
        logger.warning(f"{path} is not as hyperbolic wrote it, and is kept as {place.name}")


def other_or_overwrite() -> str:
    return f"choose another, or pass {option('overwrite', True)}"


def new_run_folder(name: str) -> Path:
    folders = (Path("runs", name if n == 1 else f"{name}-{n}") for n in count(1))
    return next(folder for folder in folders if not folder.exists())


def check_output_file(path: Path, overwrite: bool) -> None:
    """For a single file that the user names."""
    if path.exists() and not overwrite and not is_pipe(path):
        raise InputError(f"{path} exists: {other_or_overwrite()}")
    if path.is_dir() or not path.parent.is_dir():
        raise InputError(f"cannot write {path}: it must be a file in a folder that exists")
