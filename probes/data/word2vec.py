"""Reads word vectors in word2vec's text or binary format, or in GloVe's, which has no header."""

import codecs
import logging
import re
import unicodedata
from collections.abc import Container, Iterator
from itertools import chain, count, islice, takewhile
from pathlib import Path
from statistics import mode

import numpy as np

from hyperbolic.probes.data.textfile import GB, InputFile, Limit, encoding_fault, open_input
from hyperbolic.probes.errors import InputError
from hyperbolic.probes.store import Array

logger = logging.getLogger(__name__)

LIMIT = Limit("word vectors", 32 * GB)
# A header gives the number of rows and their width.
_HEADER = re.compile(rb"(?:\xef\xbb\xbf)?\s*(\d{1,12})\s+(\d{1,6})\s*")
_NUMBER = re.compile(rb"[-+]?(\d[\d.,]*|\.\d+)(e[-+]?\d+)?|[-+]?(nan|inf)", re.IGNORECASE)
_SAMPLE_ROWS, _LONGEST_WORD = 20, 10_000

# This matches a Latin-1 word such as "café", which is too short for word2vec to have truncated it.
_LATIN_1 = re.compile(rb"[\0-\x7f]{1,30}[\xe0-\xff]")

# A row is its location for messages, its word and its vector. The word is None if it was truncated
# inside a character.
Rows = Iterator[tuple[str, str | None, Array]]


def read_word_vectors(path: Path, wanted: Container[str]) -> dict[str, Array]:
    """Return the vector of each wanted word that the file has.

    The format of every row is checked. If a word has several rows, the first one is used.
    """
    found: dict[str, Array] = {}
    cut, first_cut = 0, ""
    with open_input(path, LIMIT) as file:
        for place, word, vector in _binary_rows(file) if _is_binary(file) else _text_rows(file):
            if word is None:
                cut, first_cut = cut + 1, first_cut or place
            elif word in wanted and word not in found:
                if not np.isfinite(vector).all():
                    raise InputError(f"{place}: the vector of {word!r} holds NaN or infinity")
                found[word] = vector
    if cut:
        logger.warning(
            f"skipped {cut:,} word(s) cut inside a character; the first is at {first_cut}"
        )
    return found


def _is_cut(word: bytes) -> bool:
    """Return whether a word ends inside a UTF-8 character.

    The word2vec program truncates long words at a fixed number of bytes, which can cause this.
    """
    try:
        _, whole = codecs.utf_8_decode(word, "strict", False)
    except UnicodeError:
        return False
    return whole < len(word) and not _LATIN_1.fullmatch(word)


def _is_binary(file: InputFile) -> bool:
    """Return whether the file is binary: it has a header, but few of its lines end in a number."""
    with file.unpacked() as stream:
        header, *lines = stream.read(1 << 22).splitlines()[:_SAMPLE_ROWS] or [b""]
    rows = [fields for line in lines if (fields := line.split())]
    ends = sum(len(fields) > 1 and bool(_NUMBER.fullmatch(fields[-1])) for fields in rows)
    return bool(_HEADER.fullmatch(header)) and 2 * ends < len(rows)


def _binary_rows(file: InputFile) -> Rows:
    with file.unpacked() as stream:
        rows, width = map(int, _HEADER.findall(stream.readline())[0])
        for number in range(1, rows + 1):
            place = f"{file.path}: binary row {number}"
            word = b"".join(islice(iter(lambda: stream.read(1), b" "), _LONGEST_WORD))
            if len(numbers := stream.read(4 * width)) < 4 * width:
                raise InputError(f"{place}: the file ends, but its header says {rows} rows")
            try:
                text = unicodedata.normalize("NFC", (word := word.lstrip(b"\n")).decode())
            except UnicodeError:
                if not _is_cut(word):
                    raise InputError(f"{place}: the word {word[:40]!r} is not UTF-8 text") from None
                text = None
            yield place, text, np.frombuffer(numbers, "<f4")
        if stream.read(1024).strip():
            raise InputError(f"{file.path} has more than the {rows} rows that its header says")


def _text_rows(file: InputFile) -> Rows:
    lines = _byte_lines(file)
    sample = list(islice(lines, _SAMPLE_ROWS))
    if header := _HEADER.fullmatch(sample[0][1] if sample else b""):
        rows, width, sample = int(header[1]), int(header[2]), sample[1:]
    else:
        rows, width = None, mode([_numbers_at_end(line) for _, line in sample] or [0])
    if not width:
        raise InputError(f"{file.path} is not in word2vec's or GloVe's format: no row has numbers")
    seen = count(1)
    for number, line in chain(sample, lines):
        place, fields = f"{file.path}:{number}", line.split()
        if rows is not None and next(seen) > rows:
            raise InputError(f"{place}: there are more than the {rows} rows that the header says")
        word, numbers = fields[:-width], fields[-width:]
        # A word may have spaces, as "ice cream" and "route 66" do, or be one.
        has_word = bool(word) or (line[:1].isspace() and len(numbers) == width)
        if not has_word or (len(word) > 1 and _is_extra_number(numbers, word[-1])):
            raise InputError(f"{place}: expected {width} numbers, found {_numbers_at_end(line)}")
        try:
            vector = np.array(list(map(float, numbers)), np.float32)
        except ValueError as error:
            raise InputError(f"{place}: expected a word and {width} numbers: {error}") from None
        yield place, None if _is_cut(name := b" ".join(word)) else name.decode(), vector
    if rows is not None and (found := next(seen) - 1) < rows:
        raise InputError(f"{file.path} has {found} rows, but its header says {rows}")


def _byte_lines(file: InputFile) -> Iterator[tuple[int, bytes]]:
    """Yield the non-blank lines as bytes, with their numbers.

    Bytes split only at ASCII whitespace, which matters because a word may be a Unicode space.
    """
    for number, text in file.lines(keep_faulty=True):
        if (line := text.encode(errors="surrogateescape")).strip():
            if fault := encoding_fault(text):
                word, *rest = line.split()
                if not (_is_cut(word) and all(map(_NUMBER.fullmatch, rest))):
                    raise InputError(f"{file.path}:{number}: {fault}")
            yield number, line


def _numbers_at_end(line: bytes) -> int:
    return len(list(takewhile(_NUMBER.fullmatch, reversed(line.split()[1:]))))


def _is_extra_number(numbers: list[bytes], field: bytes) -> bool:
    """Return whether the field before a row's vector is a surplus coordinate.

    An integer before fractions is taken for the end of the word instead, as in "route 66".
    """
    is_whole_among_fractions = field.isdigit() and any(b"." in number for number in numbers)
    return bool(_NUMBER.fullmatch(field)) and not is_whole_among_fractions
