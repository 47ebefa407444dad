"""Keeps the text of a sentence as it was written, with the position of each word in it.

CoNLL-U stores that text in its MISC column. This file rebuilds it from there for the encoder and
the pictures, and turns it back into MISC for `parse` and `hyperbolic treebank`.
"""

import re
import sys
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache

_ESCAPED = re.compile(r"\\(?:[strnp\\]|u[0-9A-Fa-f]{4}|U[0-9A-Fa-f]{8})")
_ESCAPES = {" ": r"\s", "\t": r"\t", "\r": r"\r", "\n": r"\n", "|": r"\p", "\\": "\\\\"}
# The package conllu cuts a value in MISC at an equals sign, and reads a lone underscore as None.
_SPECIAL = re.compile(r"[\s|\\=\x00-\x1f\x7f-\x9f\ufeff]|\A_\Z")
_CHARACTERS = {escape: character for character, escape in _ESCAPES.items()}


@dataclass(frozen=True)
class Passage:
    """A text and the positions of its words. `len(passage)` is the number of words.

    Attributes:
        text: The words and all that is around them, including the space after the last word.
        spans: The start and the end of each word in `text`, in order.
    """

    text: str
    spans: tuple[tuple[int, int], ...]

    def __len__(self) -> int:
        return len(self.spans)

    def parts(self) -> Iterator[tuple[str, str, str]]:
        """Yield what `passage_of` takes. Only the first word has any text before it."""
        stops = [start for start, _ in self.spans[1:]] + [len(self.text)]
        for number, ((start, end), stop) in enumerate(zip(self.spans, stops, strict=True)):
            yield (
                self.text[:start] if number == 0 else "",
                self.text[start:end],
                self.text[end:stop],
            )


def passage_of(parts: Iterable[tuple[str, str, str]]) -> Passage:
    """Build a passage from the text before each word, the word itself, and the text after it."""
    texts: list[str] = []
    spans: list[tuple[int, int]] = []
    at = 0
    for before, word, after in parts:
        texts += before, word, after
        spans.append((at + len(before), at + len(before) + len(word)))
        at = spans[-1][1] + len(after)
    return Passage("".join(texts), tuple(spans))


def spaced(forms: Iterable[str]) -> Passage:
    """Return the passage in which each word is followed by one space."""
    return passage_of(("", form, " ") for form in forms)


def concatenated(passages: Iterable[Passage]) -> Passage:
    """Join passages into one."""
    texts: list[str] = []
    spans: list[tuple[int, int]] = []
    at = 0
    for passage in passages:
        texts.append(passage.text)
        spans += ((at + start, at + end) for start, end in passage.spans)
        at += len(passage.text)
    return Passage("".join(texts), tuple(spans))


def from_misc(
    forms: Sequence[str], misc: Sequence[str], tokens: Mapping[int, tuple[int, str, str]]
) -> Passage:
    """Rebuild a sentence's text from its CoNLL-U rows.

    Args:
        forms: The form of each word.
        misc: The MISC column of each word.
        tokens: The multiword tokens by the index of their first word. Each has its number of words,
            its form and its MISC column. If the words do not spell the token, as "de" and "le" do
            not spell "du", they take its place with spaces between them.
    """
    spacings = list(map(_spacing, misc))
    for first, (count, form, column) in tokens.items():
        if first + count <= len(forms):
            inner = "" if "".join(forms[first : first + count]) == form else " "
            before, _, after = _spacing(column)
            befores, afters = [before] + [""] * (count - 1), [inner] * (count - 1) + [after]
            spacings[first : first + count] = zip(befores, [""] * count, afters, strict=True)
    rows = zip(forms, spacings, strict=True)
    return passage_of((before, exact or form, after) for form, (before, exact, after) in rows)


@lru_cache(maxsize=4096)
def _spacing(misc: str) -> tuple[str, str, str]:
    """Return the text before a word, its exact text if that is not its form, and the text after."""
    values = dict(item.partition("=")[::2] for item in misc.split("|"))
    before, exact, after = (
        _ESCAPED.sub(_unescaped, values.get(key, ""))
        for key in ("SpacesBefore", "SpacesInToken", "SpacesAfter")
    )
    return before, exact, after or ("" if values.get("SpaceAfter") == "No" else " ")


def _unescaped(found: re.Match[str]) -> str:
    if found[0] in _CHARACTERS:
        return _CHARACTERS[found[0]]
    code = int(found[0][2:], 16)
    return chr(code) if code <= sys.maxunicode and not 0xD800 <= code < 0xE000 else found[0]


def as_misc(form: str, before: str, word: str, after: str) -> str:
    """Return the MISC column of a word, given its form, its exact text and the text around it."""
    misc = [] if after else ["SpaceAfter=No"]
    if after not in ("", " "):
        misc.append(f"SpacesAfter={_escaped(after)}")
    if before:
        misc.append(f"SpacesBefore={_escaped(before)}")
    if form != word:
        misc.append(f"SpacesInToken={_escaped(word)}")
    return "|".join(misc) or "_"


@lru_cache(maxsize=1024)
def _escaped(text: str) -> str:
    """Return text as a value for the MISC column."""
    value = _SPECIAL.sub(lambda found: _ESCAPES.get(found[0]) or _code_point(found[0]), text)
    # CoNLL-U is in NFC, so a reader would change any other text. An equals sign can combine too.
    if unicodedata.is_normalized("NFC", f"={value}"):
        return value
    return "".join(c if c.isascii() else _code_point(c) for c in value)


def _code_point(character: str) -> str:
    code = ord(character)
    return f"\\u{code:04X}" if code <= 0xFFFF else f"\\U{code:08X}"
