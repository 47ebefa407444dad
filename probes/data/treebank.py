"""Reads CoNLL-U, CoNLL-U Plus and CoNLL-X files into checked dependency trees."""

import logging
import re
import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from itertools import groupby
from operator import itemgetter
from pathlib import Path

from conllu.exceptions import ParseException
from conllu.parser import DEFAULT_FIELDS, parse_comment_line, parse_dict_value, parse_id_value

from hyperbolic.probes.data.sentences import Sentence, Source, Word, _Features
from hyperbolic.probes.data.tables import QUOTED, unquoted
from hyperbolic.probes.data.textfile import GB, InputFile, Limit, encoding_fault, open_input
from hyperbolic.probes.errors import InputError, option

logger = logging.getLogger(__name__)

LIMIT = Limit("a treebank", GB)
_COLUMNS = tuple(map(str.upper, DEFAULT_FIELDS))
_HEADER = re.compile(r"#\s*global\.columns\s*=(.*)")
_NEW_DOCUMENT = re.compile(r"#\s*newdoc(?:[\s_]*id)?\s*(?:=\s*(.*))?")
_HEAD = re.compile(r"-?[0-9]{1,9}")


@dataclass(frozen=True)
class Treebank:
    """A file's sentences, and the error of each sentence that was skipped."""

    path: Path
    sentences: list[Sentence]
    skipped: list[str]
    sha256: str = ""  # of the bytes that were read

    def has_text(self) -> bool:
        return any(word.form.strip("_") for sentence in self.sentences for word in sentence.words)

    def check_text(self) -> None:
        if not self.has_text():
            raise InputError(
                f"{self.path} has no text: every FORM is an underscore. A treebank whose licence "
                "keeps its text out says in its README how to put it back"
            )


class _InvalidSentenceError(Exception):
    def __init__(self, line: int, cause: str) -> None:
        super().__init__(f"{line}: {cause}")


def read_treebank(
    path: str | Path, *, skip_invalid: bool = False, to_parse: bool = False
) -> Treebank:
    """Read a treebank file.

    Raises `InputError`, with file, line and cause, if there is no sentence, or at the first
    sentence that is not a tree unless `skip_invalid` is set. Sentences that are read `to_parse`
    keep their `source`, and need no heads.
    """
    sentences: list[Sentence] = []
    skipped: list[str] = []
    with open_input(path, LIMIT) as file:
        reader = _Reader(file, to_parse)
        for is_blank, block in groupby(
            file.lines(keep_faulty=True), lambda line: _is_blank(line[1])
        ):
            try:
                position = len(sentences) + len(skipped) + 1
                if not is_blank and (sentence := reader.sentence(block, position)):
                    sentences.append(sentence)
            except _InvalidSentenceError as error:
                if not skip_invalid:
                    hint = f" ({option('skip_invalid', True)} drops such sentences)"
                    raise InputError(f"{path}:{error}{hint * (not to_parse)}") from None
                skipped.append(f"{path}:{error}")
        if not sentences:
            detail = f" that are valid; the first fault is {skipped[0]}" if skipped else ""
            raise InputError(f"{path}:1: the file has no sentences{detail}")
        return Treebank(file.path, sentences, skipped, file.sha256())


def read_reporting(path: str | Path, skip_invalid: bool) -> Treebank:
    """Read a treebank, and log how many sentences were dropped."""
    treebank = read_treebank(path, skip_invalid=skip_invalid)
    if treebank.skipped:
        count, first = len(treebank.skipped), treebank.skipped[0]
        logger.warning(f"skipped {count} invalid sentence(s); the first is {first}")
    return treebank


def _is_blank(line: str) -> bool:
    return not line.strip()


def _is_from_a_spreadsheet(file: InputFile) -> bool:
    """Then every cell with a quotation mark is quoted, and some cell is no word in quotes."""
    is_certain = False
    for _, line in file.lines(keep_faulty=True):
        if '"' in line:
            cells = [cell for cell in line.split("\t") if '"' in cell]
            if not all(map(QUOTED.fullmatch, cells)):
                return False
            is_certain |= len(cells) > 2 or not all(cell[1:-1].isalpha() for cell in cells)
    return is_certain


class _Reader:
    """Of one file's sentences, in their order."""

    def __init__(self, file: InputFile, to_parse: bool) -> None:
        self._path, self._to_parse = file.path, to_parse
        self._is_quoted = _is_from_a_spreadsheet(file)
        self._kept: list[str] = []
        self._new_document: str | None = None  # It waits for a sentence that is valid.
        self._set_columns(_COLUMNS, 1)

    def sentence(self, block: Iterable[tuple[int, str]], position: int) -> Sentence | None:
        name, other_rows = str(position), 0
        words: list[Word] = []
        numbers: list[int] = []
        for number, line in block:
            if fault := encoding_fault(line):
                raise _InvalidSentenceError(number, fault)
            if self._is_quoted:
                line = "\t".join(map(unquoted, line.split("\t")))
            if (comment := line.strip()).startswith("#"):
                if header := _HEADER.match(comment):
                    self._set_columns(tuple(header[1].upper().split()), number)
                    comment = " ".join([comment, *self._added])
                elif document := _NEW_DOCUMENT.fullmatch(comment):
                    self._new_document = document[1] or f"document at line {number}"
                elif "sent_id" in comment:
                    name = dict(parse_comment_line(comment)).get("sent_id") or name
                cells = [comment]
            elif word := self._word(cells := self._cells(line, number), number, len(words) + 1):
                words.append(word)
                numbers.append(number)
            else:
                other_rows += 1
            if self._to_parse:
                blanks = [] if comment.startswith("#") else ["_"] * len(self._added)
                self._kept.append("\t".join(cells + blanks))
        if not words:
            return None
        source = None
        if self._to_parse:
            source, self._kept = Source(self._kept, self._columns + self._added), []
        else:
            _check_tree([word.parent for word in words], numbers)
        new_document, self._new_document = self._new_document, None
        return Sentence(name, tuple(words), source, new_document, other_rows)

    def _set_columns(self, names: tuple[str, ...], number: int) -> None:
        # A parse needs no tree to start from, but it needs the columns to write its own in.
        self._added = tuple(n for n in ("HEAD", "DEPREL") if self._to_parse and n not in names)
        if missing := [name for name in ("ID", "FORM", "HEAD") if name not in names + self._added]:
            raise InputError(f"{self._path}:{number}: global.columns has no {missing[0]}")
        self._columns = names
        # A column that the file lacks is read from the "_" that is put after each row.
        self._pick = itemgetter(*(names.index(n) if n in names else -1 for n in _COLUMNS[:8]))

    def _cells(self, line: str, number: int) -> list[str]:
        # conllu's own line parser also splits at runs of spaces. A FORM may hold some, or be one.
        cells, width = [cell.strip(" ") or cell for cell in line.split("\t")], len(self._columns)
        if len(cells) < width or not _is_blank("".join(cells[width:])):
            raise _InvalidSentenceError(
                number, f"expected {width} tab-separated columns, found {len(cells)}"
            )
        return cells[:width]

    def _word(self, cells: list[str], number: int, expected_id: int) -> Word | None:
        """A multiword token or an empty node gives None."""
        raw_id, form, lemma, upos, xpos, features, head, relation = self._pick([*cells, "_"])
        if raw_id != str(expected_id):
            if _is_no_word(raw_id):
                return None
            hint = "; is a blank line missing?" if raw_id == "1" else ""
            raise _InvalidSentenceError(
                number, f"expected ID {expected_id}, found {raw_id!r}{hint}"
            )
        if not form:
            raise _InvalidSentenceError(number, "FORM is empty")
        if not (self._to_parse or _HEAD.fullmatch(head)):
            raise _InvalidSentenceError(number, f"HEAD must be a word's ID or 0, found {head!r}")
        upos, xpos, relation = map(sys.intern, (upos, xpos, relation))
        parent = -1 if self._to_parse else int(head) - 1
        return Word(form, lemma, upos, xpos, _parse_features(features), parent, relation)


def _is_no_word(raw_id: str) -> bool:
    try:
        return isinstance(parse_id_value(raw_id), tuple)
    except (ParseException, ValueError):
        return False


@lru_cache(maxsize=4096)
def _parse_features(column: str) -> Mapping[str, str]:
    parsed = parse_dict_value(column) or {}
    return _Features({name: value or "" for name, value in parsed.items()})


def _check_tree(parents: list[int], lines: list[int]) -> None:
    for parent, line in zip(parents, lines, strict=True):
        if not -1 <= parent < len(parents):
            raise _InvalidSentenceError(
                line, f"HEAD {parent + 1} is out of range: the sentence has {len(parents)} words"
            )
    roots = [word for word, parent in enumerate(parents) if parent == -1]
    if not roots:
        raise _InvalidSentenceError(lines[0], "no root: no word has HEAD 0, so there is a cycle")
    if len(roots) > 1:
        raise _InvalidSentenceError(
            lines[roots[1]], f"two roots: words {roots[0] + 1} and {roots[1] + 1} both have HEAD 0"
        )
    # Climb from each word until a word that some climb has passed: if this one, it is a cycle.
    climbed_from: dict[int, int] = {-1: -1}
    for start in range(len(parents)):
        word = start
        while word not in climbed_from:
            climbed_from[word] = start
            word = parents[word]
        if climbed_from[word] == start:
            raise _InvalidSentenceError(lines[word], f"a cycle runs through word {word + 1}")
