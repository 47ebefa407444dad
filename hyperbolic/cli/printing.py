"""Prints tables and UTF-8 text for the commands, and survives a closed pipe."""

import io
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TextIO


class MayClose:
    """Wraps a stream whose reader, such as `head`, may exit early. Later output is discarded."""

    def __init__(self, stream: TextIO | None) -> None:
        self._stream = stream or io.StringIO()  # A stream that is closed at startup is None.

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        with self._ignoring_broken_pipe():
            self._stream.write(text)
        return len(text)

    def flush(self) -> None:
        with self._ignoring_broken_pipe():
            self._stream.flush()

    @contextmanager
    def _ignoring_broken_pipe(self) -> Iterator[None]:
        try:
            yield
        except BrokenPipeError:
            with Path(os.devnull).open("wb") as nowhere:
                os.dup2(nowhere.fileno(), self._stream.fileno())


def print_utf8(text: str) -> None:
    """Write text as UTF-8 whatever the locale, because treebanks are in UTF-8."""
    if hasattr(sys.stdout, "reconfigure"):
        sys.stdout.reconfigure(encoding="utf-8")
    sys.stdout.write(text)


def print_table(rows: list[dict[str, Any]]) -> None:
    lines = [list(rows[0]), *([str(cell) for cell in row.values()] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        print("  ".join(map(str.ljust, line, widths)).rstrip())
