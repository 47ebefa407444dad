"""Writes files atomically, so that no reader ever sees a half-written one."""

import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path

from hyperbolic.probes.store.disk import explaining_full_disk
from hyperbolic.probes.store.paths import is_pipe

PARTIAL = r"\.[0-9a-f]{8}\.partial"  # This matches the suffix of a temporary file from `staged`.


@contextmanager
def staged(path: Path, content: bytes) -> Iterator[Path]:
    """Write `content` to a synced temporary file beside `path`, and yield that file's path.

    The caller renames it to `path`. If the caller does not, it is deleted when the block ends.
    """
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
    """Replace `path` atomically. A pipe is written to directly, and a symlink is followed."""
    if is_pipe(path):
        with path.open("ab") as file:
            file.write(content)
    else:
        with staged(target := path.resolve(), content) as partial:
            partial.replace(target)


def write_together(files: Mapping[Path, bytes]) -> None:
    """Write all files before renaming any into place, so that a full disk changes none of them."""
    with ExitStack() as stack:
        ready = {path: stack.enter_context(staged(path, data)) for path, data in files.items()}
        for path, partial in ready.items():
            partial.replace(path)


def remove_partials(paths: Iterable[Path]) -> None:
    """Delete the temporary files that killed processes left while writing these paths.

    The caller must keep other writers out, since their temporary files look the same.
    """
    for path in paths:
        for partial in path.parent.glob("*.partial"):
            if re.fullmatch(re.escape(path.name) + PARTIAL, partial.name):
                partial.unlink(missing_ok=True)


def text_bytes(text: str) -> bytes:
    return text.encode(errors="backslashreplace")  # A path in the text may be invalid Unicode.


def json_bytes(value: object) -> bytes:
    return text_bytes(json.dumps(value, indent=2, allow_nan=False) + "\n")
