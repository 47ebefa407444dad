"""Reads CoNLL-U and CoNLL-X files into checked dependency trees."""

import hashlib
import sys
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

from conllu.exceptions import ParseException
from conllu.parser import (
    DEFAULT_FIELDS,
    parse_comment_line,
    parse_dict_value,
    parse_id_value,
    parse_int_value,
)

from hyperbolic.probes.errors import InputError
from hyperbolic.probes.textfile import Tap, encoding_fault, read_lines

_UNIVERSAL_TAGS = frozenset(
    {"ADJ", "ADP", "ADV", "AUX", "CCONJ", "DET", "INTJ", "NOUN", "NUM"}
    | {"PART", "PRON", "PROPN", "PUNCT", "SCONJ", "SYM", "VERB", "X"}
)
_PENN_PUNCTUATION = frozenset({"''", "``", '"', ",", ".", ":", "-LRB-", "-RRB-", "(", ")"})


class _Features(dict[str, str]):
    """Read-only, since words with equal features share one. A mapping proxy cannot be pickled."""

    def _refuse(self, *arguments: Any, **options: Any) -> NoReturn:
        raise TypeError("a word's features are read-only")

    __setitem__ = __delitem__ = __ior__ = clear = pop = popitem = setdefault = update = _refuse

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (dict(self),)


class Word(NamedTuple):
    """A syntactic word. `parent` is an index into its sentence, -1 for the root."""

    form: str
    lemma: str
    upos: str
    xpos: str
    features: Mapping[str, str]
    parent: int
    relation: str

    @property
    def is_punctuation(self) -> bool:
        if self.upos in _UNIVERSAL_TAGS:
            return self.upos == "PUNCT"
        return self.upos in _PENN_PUNCTUATION or self.xpos in _PENN_PUNCTUATION


@dataclass(frozen=True)
class Sentence:
    """The words of one tree. `id` is its `sent_id`, or else its number in the file."""

    id: str
    words: tuple[Word, ...]

    def __len__(self) -> int:
        return len(self.words)

    @property
    def forms(self) -> list[str]:
        return [word.form for word in self.words]

    @property
    def parents(self) -> list[int]:
        return [word.parent for word in self.words]


@dataclass(frozen=True)
class Treebank:
    """A file's sentences, and the error of each sentence that was skipped."""

    path: Path
    sentences: list[Sentence]
    skipped: list[str]
    sha256: str = ""  # of the bytes that were read


class _InvalidSentenceError(Exception):
    def __init__(self, line: int, cause: str) -> None:
        super().__init__(f"{line}: {cause}")


def read_treebank(path: str | Path, *, skip_invalid: bool = False) -> Treebank:
    """Read a treebank file.

    Raises `InputError`, with file, line and cause, if there is no sentence, or at the first
    sentence that is not a tree unless `skip_invalid` is set.
    """
    path = Path(path)
    sentences: list[Sentence] = []
    skipped: list[str] = []
    digest = hashlib.sha256()
    for block in _blocks(path, digest.update):
        try:
            if sentence := _parse_sentence(block, len(sentences) + len(skipped) + 1):
                sentences.append(sentence)
        except _InvalidSentenceError as error:
            if not skip_invalid:
                raise InputError(f"{path}:{error} (--skip-invalid drops such sentences)") from None
            skipped.append(f"{path}:{error}")
    if not sentences:
        detail = f" that are valid; the first fault is {skipped[0]}" if skipped else ""
        raise InputError(f"{path}:1: the file has no sentences{detail}")
    return Treebank(path, sentences, skipped, digest.hexdigest())


def read_reporting(path: str | Path, skip_invalid: bool) -> Treebank:
    """Read a treebank, and say on standard error how many sentences were dropped."""
    treebank = read_treebank(path, skip_invalid=skip_invalid)
    if treebank.skipped:
        count, first = len(treebank.skipped), treebank.skipped[0]
        print(f"skipped {count} invalid sentence(s); the first is {first}", file=sys.stderr)
    return treebank


def summarise(sentences: Iterable[Sentence]) -> dict[str, int]:
    """Count sentences and words, and measure the longest sentence and all edges."""
    trees = [sentence.parents for sentence in sentences]
    return {
        "sentences": len(trees),
        "words": sum(map(len, trees)),
        "longest": max(map(len, trees), default=0),
        "edge_length_sum": sum(
            abs(word - parent) for tree in trees for word, parent in enumerate(tree) if parent >= 0
        ),
    }


def _blocks(path: Path, tap: Tap) -> Iterator[Iterator[tuple[int, str]]]:
    """Lazily, so that a large file of another kind fails at its first line."""
    for is_blank, lines in groupby(read_lines(path, tap), key=lambda line: not line[1].strip()):
        if not is_blank:
            yield lines


def _parse_sentence(block: Iterable[tuple[int, str]], position: int) -> Sentence | None:
    sentence_id = str(position)
    words: list[Word] = []
    lines: list[int] = []
    for number, line in block:
        if fault := encoding_fault(line):
            raise _InvalidSentenceError(number, fault)
        if line.lstrip().startswith("#"):
            if "sent_id" in line:
                sentence_id = dict(parse_comment_line(line)).get("sent_id") or sentence_id
        elif word := _parse_word(line, number, expected_id=len(words) + 1):
            words.append(word)
            lines.append(number)
    if not words:
        return None
    _check_tree([word.parent for word in words], lines)
    return Sentence(sentence_id, tuple(words))


def _parse_word(line: str, number: int, expected_id: int) -> Word | None:
    """Parse a row; a multiword token or an empty node gives None."""
    # conllu's own line parser also splits at runs of spaces, which a FORM may hold.
    columns = [column.strip(" ") for column in line.split("\t")]
    width = len(DEFAULT_FIELDS)
    if len(columns) < width or any(columns[width:]):
        raise _InvalidSentenceError(
            number, f"expected {width} tab-separated columns, found {len(columns)}"
        )
    raw_id, form, lemma, upos, xpos, features, raw_head, relation = columns[:8]
    try:
        word_id = parse_id_value(raw_id)
    except (ParseException, ValueError):
        word_id = None
    if isinstance(word_id, tuple):
        return None
    if word_id != expected_id:
        hint = "; is a blank line missing?" if word_id == 1 else ""
        raise _InvalidSentenceError(number, f"expected ID {expected_id}, found {raw_id!r}{hint}")
    if not form:
        raise _InvalidSentenceError(number, "FORM is empty")
    try:
        head = parse_int_value(raw_head)
    except (ParseException, ValueError):
        head = None
    if head is None:
        raise _InvalidSentenceError(number, f"HEAD must be a word's ID or 0, found {raw_head!r}")
    upos, xpos, relation = map(sys.intern, (upos, xpos, relation))
    return Word(form, lemma, upos, xpos, _parse_features(features), head - 1, relation)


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
