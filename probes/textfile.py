"""Reads users' text files, however they were compressed, encoded or ended."""

import bz2
import codecs
import gzip
import io
import lzma
import re
import unicodedata
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from hyperbolic.probes.errors import InputError

MAX_LINE_LENGTH = 1_000_000
Tap = Callable[[bytes], object]

_DECOMPRESSORS: dict[bytes, Callable[..., Any]] = {
    b"\x1f\x8b": gzip.open,
    b"\xfd7zXZ": lzma.open,
    b"BZh": bz2.open,
}
# UTF-32 comes first: its little-endian mark starts with UTF-16's.
_ENCODINGS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_UNDECODED = re.compile("[\udc80-\udcff\0]")


class _Tapped(io.RawIOBase):
    """Shows every byte that is read to `tap`."""

    def __init__(self, file: io.BufferedReader, tap: Tap) -> None:
        self._file, self._tap = file, tap

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        count = self._file.readinto(buffer)
        self._tap(bytes(buffer[:count]))
        return count


def read_lines(path: Path, tap: Tap | None = None) -> Iterator[tuple[int, str]]:
    """Yield each line's number and its text in NFC, without the line end.

    Bytes that are not UTF-8 are kept as surrogates, so that the caller can drop just
    the record that holds them: see `encoding_fault`. `tap` is shown the file's own bytes, so that
    it can be hashed in the same pass: a pipe allows no second one.
    """
    number = 0
    try:
        with ExitStack() as stack:
            stream: Any = stack.enter_context(path.open("rb"))
            raw = stream = io.BufferedReader(_Tapped(stream, tap)) if tap else stream
            for magic, decompress in _DECOMPRESSORS.items():
                if stream.peek(8).startswith(magic):
                    stream = stack.enter_context(decompress(stream))
            start = stream.peek(4)
            encoding = next((e for mark, e in _ENCODINGS.items() if start.startswith(mark)), None)
            text = stack.enter_context(
                io.TextIOWrapper(stream, encoding or "utf-8", errors="surrogateescape")
            )
            while line := text.readline(MAX_LINE_LENGTH + 1):
                number += 1
                if len(line) > MAX_LINE_LENGTH:
                    raise InputError(
                        f"{path}:{number}: the line is longer than {MAX_LINE_LENGTH:,} characters"
                    )
                # Joined files have byte-order marks in the middle too.
                yield number, unicodedata.normalize("NFC", line.rstrip("\n").lstrip("\ufeff"))
            while raw.read(1 << 20):  # A decompressor may stop short of the end.
                pass
    except UnicodeError as error:
        raise InputError(f"{path}:{number + 1}: the text cannot be decoded: {error}") from error
    except (EOFError, gzip.BadGzipFile, lzma.LZMAError, zlib.error) as error:
        raise InputError(f"{path}: the compressed file is damaged: {error}") from error
    except OSError as error:
        raise InputError(f"{path}: {error.strerror or error}") from error


def encoding_fault(line: str) -> str | None:
    """Say what is wrong if a line from `read_lines` was not text."""
    if found := _UNDECODED.search(line):
        return f"byte 0x{ord(found[0]) & 0xFF:02x} is not UTF-8 text; save the file as UTF-8"
    return None
