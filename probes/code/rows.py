"""Writes a tree of code as the lines of a CoNLL-U sentence, from which its text can be rebuilt."""

import re
import unicodedata
from functools import lru_cache

from hyperbolic.probes.code.syntax import ParsedFile

MAX_WORD_LENGTH = 60  # in characters
_ESCAPES = {" ": r"\s", "\t": r"\t", "\r": r"\r", "\n": r"\n", "|": r"\p", "\\": "\\\\"}
# The package conllu cuts a value in MISC at an equals sign, and reads a lone underscore as None.
_SPECIAL = re.compile(r"[\s|\\=\x00-\x1f\x7f-\x9f\ufeff]|\A_\Z")
_UNIVERSAL_TAGS = {"punctuation": "PUNCT", "operator": "SYM"}


def sentence_lines(file: ParsedFile, tokens: range, start: int, end: int) -> list[str]:
    """Return the `# text` line and the rows of a subtree, whose text has these byte offsets."""
    rows, text = [], []
    before = file.source[start : file.tokens[tokens.start].start].decode()
    for number, index in enumerate(tokens, 1):
        token = file.tokens[index]
        stop = file.tokens[index + 1].start if index + 1 in tokens else end
        word = file.source[token.start : token.end].decode()[:MAX_WORD_LENGTH].rstrip()
        after = file.source[token.start : stop].decode()[len(word) :]
        form = unicodedata.normalize("NFC", " ".join(word.split()))
        misc = [] if after else ["SpaceAfter=No"]
        if after not in ("", " "):
            misc.append(f"SpacesAfter={_escaped(after)}")
        if number == 1 and before:
            misc.append(f"SpacesBefore={_escaped(before)}")
        if form != word:
            misc.append(f"SpacesInToken={_escaped(word)}")
        tags = f"{_UNIVERSAL_TAGS.get(token.kind, 'X')}\t{token.kind}"
        is_root = token.parent not in tokens
        link = "0\troot" if is_root else f"{token.parent - tokens.start + 1}\t{token.relation}"
        rows.append(f"{number}\t{form}\t_\t{tags}\t_\t{link}\t_\t{'|'.join(misc) or '_'}")
        text.append(f"{form} " if after else form)
    return [f"# text = {''.join(text).rstrip()}", *rows]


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
