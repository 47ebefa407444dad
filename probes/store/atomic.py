"""Writes a file so that no reader sees half of it."""

import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path

from hyperbolic.probes.store.disk import explaining_full_disk
from hyperbolic.probes.store.paths import is_pipe

PARTIAL = r"\.[0-9a-f]{8}\.partial"  # how the name ends of a file that a kill left half written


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


def write_together(files: Mapping[Path, bytes]) -> None:
    """All are on disk before any takes its name, so a full disk leaves none of them."""
    with ExitStack() as stack:
        ready = {path: stack.enter_context(staged(path, own)) for path, own in files.items()}
        for path, partial in ready.items():
            partial.replace(path)


def remove_partials(paths: Iterable[Path]) -> None:
    """Delete what kills left of writing these files. The caller must keep other writers out."""
    for path in paths:
        for partial in path.parent.glob("*.partial"):
            if re.fullmatch(re.escape(path.name) + PARTIAL, partial.name):
                partial.unlink(missing_ok=True)


def text_bytes(text: str) -> bytes:
    return text.encode(errors="backslashreplace")  # A path may not be Unicode.


def json_bytes(value: object) -> bytes:
    return text_bytes(json.dumps(value, indent=2, allow_nan=False) + "\n")
