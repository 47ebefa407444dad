"""The sentences to parse: from running text, a file of tokens, or a treebank."""

import os
import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path

from hyperbolic.probes.data.sentences import Sentence
from hyperbolic.probes.data.tables import QUOTED, unquoted
from hyperbolic.probes.data.textfile import MB, Limit, encoding_fault, open_input
from hyperbolic.probes.data.tokens import DEFAULT_LANGUAGE, Tokenizer
from hyperbolic.probes.data.treebank import read_treebank
from hyperbolic.probes.errors import InputError, option

KINDS = "text", "tokens", "treebank"
LIMIT = Limit("a file to parse", 250 * MB)
_FILE_NAME = re.compile(r"\S+\.(txt|tok|conll[uxp]*|gz|xz|bz2|zst)|\.{0,2}/\S+", re.IGNORECASE)


def read_words(
    text_or_file: str, kind: str | None = None, lang: str = DEFAULT_LANGUAGE
) -> list[list[str]]:
    """Sentences of words. `kind` is "text", "tokens" (a sentence a line) or "treebank".

    By default a file holds tokens, or a treebank if its name says so, and anything else is text.
    A file that does not look like tokens is refused until `kind` says what it is.
    """
    found = read_sentences(text_or_file, kind, lang)
    return [words.forms if isinstance(words, Sentence) else words for words in found]


def read_sentences(
    text_or_file: str, kind: str | None = None, lang: str = DEFAULT_LANGUAGE
) -> Sequence[Sentence | list[str]]:
    """As `read_words`, but a treebank's sentences come whole, with their other columns."""
    if kind not in {None, *KINDS}:
        raise InputError(f"{option('kind')} must be one of {', '.join(KINDS)}, got {kind!r}")
    if is_file := os.path.exists(text_or_file):  # noqa: PTH110 (Path would raise on a long text)
        kind = kind or ("treebank" if ".conll" in Path(text_or_file).name.lower() else None)
    elif _FILE_NAME.fullmatch(text_or_file) or kind == "treebank":
        raise InputError(f"{text_or_file}: no such file")
    if kind == "treebank":
        treebank = read_treebank(text_or_file, to_parse=True)
        treebank.check_text()
        return treebank.sentences
    name = text_or_file if is_file else "the text"
    lines = _lines_of_file(text_or_file) if is_file else _lines_of_text(text_or_file)
    if kind == "text" or not (kind or is_file):
        tokenizer = Tokenizer(lang)
        sentences = [words for line in lines for words in tokenizer.sentences_as_written(line)]
    else:
        sentences = [
            words for line in _without_spreadsheet_quotes(lines) if (words := line.split())
        ]
        if not kind and (likely_kind := _other_kind(sentences)):
            raise InputError(
                f"{name} looks like {likely_kind}. If it has a sentence of tokens on each line, "
                f"pass {option('kind', 'tokens')}"
            )
    if not sentences:
        raise InputError(f"{name} has no words")
    return sentences


def _lines_of_text(text: str) -> list[str]:
    if fault := encoding_fault(text):
        raise InputError(f"the text: {fault}")
    return unicodedata.normalize("NFC", text).splitlines()


def _lines_of_file(path: str) -> list[str]:
    with open_input(path, LIMIT) as file:
        return [line.strip() for _, line in file.lines()]


def _without_spreadsheet_quotes(lines: list[str]) -> list[str]:
    """It has quoted each line that holds a comma or a quotation mark, which is a token there."""
    marked = [line for line in lines if '"' in line]
    if all(map(QUOTED.fullmatch, marked)) and any(re.search(' [,;.]|""', line) for line in marked):
        return list(map(unquoted, lines))
    return lines


def _other_kind(sentences: Sequence[Sequence[str]]) -> str | None:
    """What else a file of tokens looks like. A pipe has no name that would tell."""
    if any(len(row) == 10 and row[0] == "1" and row[6].isdecimal() for row in sentences):
        return f"a treebank, which needs {option('kind', 'treebank')}"
    if any(re.fullmatch(r"\w{4,}[.!?]", words[-1]) for words in sentences):
        return f"raw text, which needs {option('kind', 'text')}"
    return None
