"""One tokenizer for running text and for a treebank's words, so that the two come out alike."""

import re
from collections.abc import Iterator, Sequence

from sacremoses import MosesTokenizer

from hyperbolic.probes.tense.languages import language

_PLAIN = str.maketrans("’‘´`“”„«»–—", '\'\'\'\'"""""--')  # noqa: RUF001
_HYPHEN = re.compile(r"(?<=\w)-+|-+(?=\w)")
_ENDS, _CLOSERS = frozenset(".!?"), frozenset("\"')]")


class Tokenizer:
    """Moses, with hyphens and the language's contractions split off, in lower case."""

    def __init__(self, lang: str) -> None:
        self._language = language(lang)
        self._moses = MosesTokenizer(lang)

    def words(self, forms: Sequence[str]) -> list[str]:
        """The tokens of one sentence that a treebank has already cut into words."""
        return self._lowered(self._cased(" ".join(forms)))

    def sentences(self, paragraph: str) -> Iterator[list[str]]:
        return map(self._lowered, self.sentences_as_written(paragraph))

    def sentences_as_written(self, paragraph: str) -> Iterator[list[str]]:
        """Moses has left the stop on every abbreviation, so a lone one may end a sentence."""
        tokens, start, has_ended, in_quotes = self._cased(paragraph), 0, False, False
        for at, token in enumerate(tokens):
            closes = token in _CLOSERS and (token != '"' or in_quotes)
            in_quotes ^= token == '"'
            if (
                has_ended
                and not closes
                and (token[0].isupper() or token in '"¿¡' or token.isdigit())
            ):
                yield tokens[start:at]
                start = at
            has_ended = token in _ENDS or (has_ended and closes)
        if tokens:
            yield tokens[start:]

    def _cased(self, text: str) -> list[str]:
        text = text.translate(_PLAIN)
        for pattern, replacement in self._language.before_moses:
            text = re.sub(pattern, replacement, text)
        text = self._moses.tokenize(_HYPHEN.sub(r" \g<0> ", text), escape=False, return_str=True)
        for pattern, replacement in self._language.after_moses:
            text = re.sub(pattern, replacement, text)
        return text.split()

    def _lowered(self, tokens: list[str]) -> list[str]:
        split = self._language.contractions.get
        return " ".join([split(token, token) for token in map(str.lower, tokens)]).split()
