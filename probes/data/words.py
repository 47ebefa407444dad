"""Reads the sentences to parse from running text, a file of tokens or a treebank."""

import os
import re
import unicodedata
from collections.abc import Sequence
from itertools import count
from pathlib import Path

from hyperbolic.probes.data.sentences import Sentence, untagged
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
    """Read text, tokens or a treebank as sentences of words.

    Args:
        text_or_file: The path of a file, or else the text itself.
        kind: "text" for running text, "tokens" for one sentence of space-separated tokens on each
            line, or "treebank". By default a file is a treebank if its name contains `.conll`, any
            other file holds tokens, and a string that names no file is text.
        lang: The code of the language whose rules tokenise running text.

    Returns:
        The words of each sentence.

    Raises:
        InputError: If there are no words, a file is missing, or `kind` is not given and a file of
            tokens looks like running text or a treebank.

    Example:
        >>> from hyperbolic import probes
        >>> probes.read_words("The dog barked. It ran away.")
        [['The', 'dog', 'barked', '.'], ['It', 'ran', 'away', '.']]
    """
    found = read_sentences(text_or_file, kind, lang)
    return [words.forms if isinstance(words, Sentence) else words for words in found]


def read_sentences(
    text_or_file: str,
    kind: str | None = None,
    lang: str = DEFAULT_LANGUAGE,
    *,
    keep_spacing: bool = False,
) -> Sequence[Sentence | list[str]]:
    """Read sentences as `read_words` does, but keep all the columns of a treebank.

    Args:
        text_or_file: The path of a file, or else the text itself.
        kind: "text", "tokens" or "treebank", with the same default as in `read_words`.
        lang: The code of the language whose rules tokenise running text.
        keep_spacing: Whether running text gives a `Sentence` with its `passage` for each sentence,
            so that `parse` and `as_conllu` keep the text as it was written.

    Returns:
        For a treebank, a `Sentence` with its `source` for each sentence. For other input, the list
        of each sentence's words.

    Raises:
        InputError: In the same cases as `read_words`.
    """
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
        passages = [found for line in lines for found in tokenizer.sentences_as_written(line)]
        sentences = [[word for _, word, _ in passage.parts()] for passage in passages]
        if keep_spacing and sentences:
            return list(map(untagged, map(str, count(1)), sentences, passages))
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
    """Remove the quotes that a spreadsheet puts around lines with commas or quotation marks."""
    marked = [line for line in lines if '"' in line]
    if all(map(QUOTED.fullmatch, marked)) and any(re.search(' [,;.]|""', line) for line in marked):
        return list(map(unquoted, lines))
    return lines


def _other_kind(sentences: Sequence[Sequence[str]]) -> str | None:
    """Describe what a supposed file of tokens looks like instead, or return None if it looks right.

    This goes by the content, since a pipe has no file name that would show its kind.
    """
    if any(len(row) == 10 and row[0] == "1" and row[6].isdecimal() for row in sentences):
        return f"a treebank, which needs {option('kind', 'treebank')}"
    if any(re.fullmatch(r"\w{4,}[.!?]", words[-1]) for words in sentences):
        return f"raw text, which needs {option('kind', 'text')}"
    return None
