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

from hyperbolic.probes.data.passages import from_misc
from hyperbolic.probes.data.sentences import Sentence, Source, Word, _Features
from hyperbolic.probes.data.tables import QUOTED, unquoted
from hyperbolic.probes.data.textfile import GB, InputFile, Limit, encoding_fault, open_input
from hyperbolic.probes.errors import InputError, option

logger = logging.getLogger(__name__)

LIMIT = Limit("a treebank", GB)
_COLUMNS = tuple(map(str.upper, DEFAULT_FIELDS))
_HEADER = re.compile(r"#\s*global\.columns\s*=(.*)")
_NEW_DOCUMENT = re.compile(r"#\s*newdoc(?:[\s_]*id)?\s*(?:=\s*(.*))?")
_RANGE = re.compile(r"([1-9][0-9]{0,8})-([0-9]{1,9})")
_HEAD = re.compile(r"-?[0-9]{1,9}")


@dataclass(frozen=True)
class Treebank:
    """The sentences of one treebank file, as `read_treebank` returns them.

    Attributes:
        path: The file's path.
        sentences: Its valid sentences, in order.
        skipped: An error message for each invalid sentence that was dropped.
        sha256: The SHA-256 of the file's bytes.
    """

    path: Path
    sentences: list[Sentence]
    skipped: list[str]
    sha256: str = ""

    def has_text(self) -> bool:
        """Check for text, which some treebanks replace by underscores because of their licence.

        Returns:
            Whether any word's form is more than underscores.
        """
        return any(word.form.strip("_") for sentence in self.sentences for word in sentence.words)

    def check_text(self) -> None:
        """Refuse a treebank that has no text.

        Raises:
            InputError: If every word's form consists of underscores.
        """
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
    """Read a CoNLL-U, CoNLL-U Plus or CoNLL-X file, and check that each sentence is a tree.

    Args:
        path: The file, which may be compressed or be a pipe.
        skip_invalid: Whether to drop invalid sentences, and list their errors in `skipped`.
        to_parse: Whether the sentences are input for a parser. Their heads are then ignored, so
            every `parent` is -1, and each sentence keeps its original lines in `source`.

    Returns:
        The file's sentences, with its path and its hash.

    Raises:
        InputError: If the file has no valid sentence, or has an invalid one and `skip_invalid` is
            false. The message gives the file, the line and the cause.

    Example:
        >>> from hyperbolic import probes
        >>> path = probes.write_synthetic_treebank("toy", {"train": 5})["train"]
        >>> treebank = probes.read_treebank(path)
        >>> len(treebank.sentences), treebank.sentences[0].id
        (5, 'synthetic-train-1')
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
                    raise InputError(f"{path}:{error}{'' if to_parse else hint}") from None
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
    """Return whether a spreadsheet has added quotes to the file's cells.

    That is so if every cell with a quotation mark is quoted as a whole. A few quoted words prove
    nothing, since a form may itself be a word in quotes.
    """
    is_certain = False
    for _, line in file.lines(keep_faulty=True):
        if '"' in line:
            cells = [cell for cell in line.split("\t") if '"' in cell]
            if not all(map(QUOTED.fullmatch, cells)):
                return False
            is_certain |= len(cells) > 2 or not all(cell[1:-1].isalpha() for cell in cells)
    return is_certain


class _Reader:
    """Parses the sentences of one file in order, and tracks its columns and documents."""

    def __init__(self, file: InputFile, to_parse: bool) -> None:
        self._path, self._to_parse = file.path, to_parse
        self._is_quoted = _is_from_a_spreadsheet(file)
        self._source_lines: list[str] = []
        self._new_document: str | None = None  # The next valid sentence starts this document.
        self._set_columns(_COLUMNS, 1)

    def sentence(self, block: Iterable[tuple[int, str]], position: int) -> Sentence | None:
        """Parse a block of numbered lines, or return None if it has no words.

        `position` is the sentence's number in the file, which is its id if it has no `sent_id`.
        """
        name, other_rows = str(position), 0
        words: list[Word] = []
        numbers: list[int] = []
        misc: list[str] = []
        tokens: dict[int, tuple[int, str, str]] = {}  # `from_misc` describes these.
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
                misc.append(self._pick([*cells, "_"])[-1])
            else:
                other_rows += 1
                raw_id, form, *_, column = self._pick([*cells, "_"])
                if (ends := _RANGE.fullmatch(raw_id)) and int(ends[1]) < int(ends[2]):
                    tokens[int(ends[1]) - 1] = int(ends[2]) - int(ends[1]) + 1, form, column
            if self._to_parse:
                blanks = [] if comment.startswith("#") else ["_"] * len(self._added)
                self._source_lines.append("\t".join(cells + blanks))
        if not words:
            return None
        source = None
        if self._to_parse:
            source, self._source_lines = Source(self._source_lines, self._columns + self._added), []
        else:
            _check_tree([word.parent for word in words], numbers)
        new_document, self._new_document = self._new_document, None
        passage = from_misc([word.form for word in words], misc, tokens)
        return Sentence(name, tuple(words), source, new_document, other_rows, passage)

    def _set_columns(self, names: tuple[str, ...], number: int) -> None:
        # A file to parse may lack HEAD and DEPREL. They are then added, to hold the predicted tree.
        self._added = tuple(n for n in ("HEAD", "DEPREL") if self._to_parse and n not in names)
        if missing := [name for name in ("ID", "FORM", "HEAD") if name not in names + self._added]:
            raise InputError(f"{self._path}:{number}: global.columns has no {missing[0]}")
        self._columns = names
        # A column that the file lacks is read from the "_" that is put after each row.
        self._pick = itemgetter(*(names.index(n) if n in names else -1 for n in _COLUMNS))

    def _cells(self, line: str, number: int) -> list[str]:
        # conllu's line parser also splits at runs of spaces. A FORM may hold spaces, or be one.
        cells, width = [cell.strip(" ") or cell for cell in line.split("\t")], len(self._columns)
        if len(cells) < width or not _is_blank("".join(cells[width:])):
            raise _InvalidSentenceError(
                number, f"expected {width} tab-separated columns, found {len(cells)}"
            )
        return cells[:width]

    def _word(self, cells: list[str], number: int, expected_id: int) -> Word | None:
        """Parse a row into a word, or return None for a multiword token or an empty node."""
        raw_id, form, lemma, upos, xpos, features, head, relation, _, _ = self._pick([*cells, "_"])
        if raw_id != str(expected_id):
            if _is_range_or_decimal(raw_id):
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


def _is_range_or_decimal(raw_id: str) -> bool:
    """Return whether an ID is that of a multiword token (`1-2`) or an empty node (`1.1`)."""
    try:
        return isinstance(parse_id_value(raw_id), tuple)
    except (ParseException, ValueError):
        return False


@lru_cache(maxsize=4096)
def _parse_features(column: str) -> Mapping[str, str]:
    parsed = parse_dict_value(column) or {}
    return _Features({name: value or "" for name, value in parsed.items()})


def _check_tree(parents: list[int], lines: list[int]) -> None:
    """Raise an error unless the parents form one tree. `lines` has each word's line number."""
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
    # Walk up from each word until the walk reaches a word that has been visited. If the same walk
    # visited it, there is a cycle.
    visited_from: dict[int, int] = {-1: -1}
    for start in range(len(parents)):
        word = start
        while word not in visited_from:
            visited_from[word] = start
            word = parents[word]
        if visited_from[word] == start:
            raise _InvalidSentenceError(lines[word], f"a cycle runs through word {word + 1}")
