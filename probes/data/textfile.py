"""Opens users' files in any supported compression, encoding and line ending, up to a size limit.

The readers of treebanks, tables and word vectors all go through `open_input`.
"""

import io
import json
import re
import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from xopen import xopen

from hyperbolic.probes.errors import InputError
from hyperbolic.probes.store.disk import size_text
from hyperbolic.probes.store.hashes import file_hash
from hyperbolic.probes.store.paths import copies_of_pipes

MB, GB = 10**6, 10**9
MAX_LINE_LENGTH = 1_000_000
# Real text compresses about tenfold. A small file that expands to far more is refused as soon as
# that shows, since it would take minutes to reach the size limit of a corpus.
_MAX_RATIO, _ANY_RATIO_UP_TO = 100, 256 * MB
_CHECKED_ON_OPENING = GB  # This much is measured on opening, and the rest while it is read.
_UNDECODED = re.compile("[\udc80-\udcff\0]")


class Limit(NamedTuple):
    """The largest decompressed size of a kind of file. `kind` names that kind in messages."""

    kind: str
    bytes: int

    def check(self, path: Path, size: int) -> None:
        if size > self.bytes:
            raise InputError(
                f"{path} holds more than {size_text(self.bytes)}, the limit for {self.kind}"
            )


class InputFile:
    """A user's file, which can be read any number of times.

    `path` is the name that messages show. The content is read from `place`, which is the same path,
    or a temporary copy if the file is a pipe.
    """

    def __init__(self, path: Path, place: Path, limit: Limit) -> None:
        self.path, self._place, self._limit = path, place, limit
        with self.unpacked() as stream:  # Check the size before anything is kept in memory.
            if stream.peek().startswith(b"PK\3\4"):
                raise InputError(
                    f"{path} is a zip archive, or a spreadsheet in its own format: "
                    "unpack it, or save it as text"
                )
            for _ in range(_CHECKED_ON_OPENING // MB + 1):
                if not stream.read(MB):
                    break

    def sha256(self) -> str:
        """Return the hash of the file's bytes before decompression."""
        return file_hash([self._place])

    @contextmanager
    def unpacked(self) -> Iterator[io.BufferedReader]:
        """Open the decompressed bytes as a stream, which raises an error past the size limit."""
        try:
            # xopen gets a file without a name, so that it detects the compression from the content.
            # A browser may have decompressed a `.gz` file without renaming it.
            with (
                self._place.open("rb") as named,
                open(named.fileno(), "rb", closefd=False) as packed,
                xopen(packed, "rb", threads=0) as stream,
            ):
                size = self._place.stat().st_size
                yield io.BufferedReader(_LimitedStream(stream, self.path, size, self._limit))
        except IsADirectoryError as error:
            raise InputError(f"{self.path} is a folder: name a file in it") from error
        except OSError as error:
            raise InputError(f"{self.path}: {error.strerror or error}") from error

    def lines(self, *, keep_faulty: bool = False) -> Iterator[tuple[int, str]]:
        """Yield each line's number and its text, normalised to NFC and without the line ending.

        With `keep_faulty`, bytes that cannot be decoded raise no error here. The caller must then
        check each line with `encoding_fault`.
        """
        number = 0
        try:
            with self.unpacked() as stream:
                encoding = json.detect_encoding(stream.peek()[:4])
                text = io.TextIOWrapper(stream, encoding, "surrogateescape")
                while line := text.readline(MAX_LINE_LENGTH + 1):
                    number, line = number + 1, line.removesuffix("\n")
                    if not keep_faulty and (fault := encoding_fault(line)):
                        raise InputError(f"{self.path}:{number}: {fault}")
                    if len(line) > MAX_LINE_LENGTH:
                        raise InputError(
                            f"{self.path}:{number}: the line is longer than "
                            f"{MAX_LINE_LENGTH:,} characters"
                        )
                    # Concatenated files also have byte-order marks in the middle.
                    yield number, unicodedata.normalize("NFC", line.lstrip("\ufeff"))
        except UnicodeError as error:
            raise InputError(f"{self.path}:{number + 1}: cannot be decoded: {error}") from error


@contextmanager
def open_input(path: str | Path, limit: Limit) -> Iterator[InputFile]:
    """Open a file or a pipe for the duration of a `with` block."""
    with copies_of_pipes([path := Path(path)], limit.bytes) as places:
        yield InputFile(path, places[path], limit)


def encoding_fault(line: str) -> str | None:
    """Return a message if the line holds a zero byte or undecodable bytes, and otherwise None."""
    if not (found := _UNDECODED.search(line)):
        return None
    if "\0" in line:
        return "a zero byte shows that this is not text, but perhaps an archive or a binary file"
    return f"byte 0x{ord(found[0]) & 0xFF:02x} is not UTF-8 text; save the file as UTF-8"


class _LimitedStream(io.RawIOBase):
    """A decompressed stream that raises an error once its size or its expansion is too large."""

    def __init__(self, stream: BinaryIO, path: Path, packed: int, limit: Limit) -> None:
        self._stream, self._path, self._packed, self._limit = stream, path, packed, limit
        self._count = 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        try:
            chunk = self._stream.read(len(buffer))
        except Exception as error:  # Each decompressor raises a different type.
            raise InputError(f"{self._path}: the file is damaged: {error}") from error
        self._count += len(chunk)
        self._limit.check(self._path, max(self._count, self._packed))
        if self._count > max(_ANY_RATIO_UP_TO, _MAX_RATIO * self._packed):
            raise InputError(
                f"{self._path} unpacks to more than {size_text(_ANY_RATIO_UP_TO)} and "
                f"{_MAX_RATIO} times its size, the limit for a compressed file"
            )
        buffer[: len(chunk)] = chunk
        return len(chunk)
