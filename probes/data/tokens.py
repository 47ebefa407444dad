"""One tokenizer for running text and for a treebank's words, so that the two come out alike."""

import re
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import accumulate, islice, pairwise
from typing import NamedTuple

from hyperbolic.probes.data.language_file import SHIPPED, Keys, read_language_file
from hyperbolic.probes.errors import InputError

DEFAULT_LANGUAGE = "en"
_PLAIN = str.maketrans("’‘´`“”„«»–—", '\'\'\'\'"""""--')  # noqa: RUF001
_HYPHEN = re.compile(r"(?<=\w)-+|-+(?=\w)")
_CONTROL = re.compile("[\0-\x08\x0e-\x1b]")
_ENDS, _CLOSERS = frozenset(".!?。！？؟।۔"), frozenset("\"')]」』")  # noqa: RUF001
_JOINER = "\u200d"
_CLINGING = re.compile("[\xad\u200c\u200d\u2060\U0001f3fb-\U0001f3ff]")  # as an accent does


class Spelling(NamedTuple):
    """Substitutions before and after Moses, and then the words that treebanks split."""

    before_moses: tuple[tuple[str, str], ...] = ()
    after_moses: tuple[tuple[str, str], ...] = ()
    contractions: Mapping[str, str] = {}


def spelling_of(language: Keys) -> Spelling:
    keys = language.table("spelling")
    before, after = map(keys.substitutions, ("before_moses", "after_moses"))
    spelling = Spelling(before, after, keys.texts("contractions"))
    keys.refuse_others()
    return spelling


SPELLINGS = {code: spelling_of(read_language_file(path)[0]) for code, path in SHIPPED.items()}


class Tokenizer:
    """Moses, with hyphens and the language's contractions split off, in lower case."""

    def __init__(self, lang: str, spelling: Spelling | None = None) -> None:
        from sacremoses import MosesTokenizer
        from sacremoses.corpus import NonbreakingPrefixes

        known = sorted(set(NonbreakingPrefixes().available_langs.values()))
        if spelling is None and lang not in known:
            raise InputError(f"the language must be one of {', '.join(known)}, got {lang!r}")
        self._spelling = spelling or SPELLINGS.get(lang, Spelling())
        # For these languages Moses would join Han characters, and their stops too, into one word.
        self._moses = MosesTokenizer(DEFAULT_LANGUAGE if lang in {"zh", "ja", "ko"} else lang)

    def words(self, forms: Sequence[str]) -> list[str]:
        """The tokens of one sentence that a treebank has already cut into words."""
        return self._lowered(self._cased(" ".join(forms)))

    def sentences(self, paragraph: str) -> Iterator[list[str]]:
        return map(self._lowered, _sentences(self._cased(paragraph)))

    def sentences_as_written(self, paragraph: str) -> Iterator[list[str]]:
        """With the paragraph's own capitals, quotation marks and dashes."""
        characters = iter("".join(_CONTROL.sub("", paragraph).split()))
        for tokens in _sentences(self._cased(paragraph)):
            yield ["".join(islice(characters, len(token))) for token in tokens]

    def _cased(self, text: str) -> list[str]:
        text = _CONTROL.sub("", text).translate(_PLAIN)
        for pattern, replacement in self._spelling.before_moses:
            text = re.sub(pattern, replacement, text)
        text = " ".join(self._by_moses(_HYPHEN.sub(r" \g<0> ", text)))
        for pattern, replacement in self._spelling.after_moses:
            text = re.sub(pattern, replacement, text)
        return text.split()

    def _by_moses(self, text: str) -> list[str]:
        """Cut where Moses cuts, unless that is inside a word."""
        solid, spaces = "".join(text.split()), set(accumulate(map(len, text.split())))
        # Moses would take that word for its own stand-in for an ellipsis.
        tokens = self._moses.tokenize(text.replace("DOTMULTI", "DOTMULTX"), escape=False)
        ends = accumulate(map(len, tokens))
        cuts = (at for at in ends if at in spaces or not _belong_together(solid[at - 1 : at + 1]))
        return [solid[start:end] for start, end in pairwise([0, *cuts])]

    def _lowered(self, tokens: list[str]) -> list[str]:
        split = self._spelling.contractions.get
        return " ".join([split(token, token) for token in map(str.lower, tokens)]).split()


def _sentences(tokens: list[str]) -> Iterator[list[str]]:
    """Moses has left the stop on every abbreviation, so a lone one may end a sentence."""
    start, has_ended, in_quotes = 0, False, False
    for at, token in enumerate(tokens):
        closes = token in _CLOSERS and (token != '"' or in_quotes)
        in_quotes ^= token == '"'
        if has_ended and not closes and _may_open_a_sentence(token):
            yield tokens[start:at]
            start = at
        has_ended = token in _ENDS or (has_ended and closes)
    if tokens:
        yield tokens[start:]


def _may_open_a_sentence(token: str) -> bool:
    """Many scripts have no capitals."""
    return (token[0].isalpha() and not token[0].islower()) or token in '"¿¡' or token.isdigit()


@lru_cache(maxsize=4096)
def _belong_together(pair: str) -> bool:
    """Moses sets apart each character that it does not know, Korean and Thai tones among them."""

    def clings(character: str) -> bool:
        return unicodedata.category(character)[0] == "M" or bool(_CLINGING.match(character))

    def is_in_a_word(character: str) -> bool:
        is_chinese = unicodedata.name(character, "").startswith("CJK")  # with no spaces to go by
        return (
            clings(character) or (character.isalpha() and not is_chinese) or character.isdecimal()
        )

    if pair[0] == _JOINER or clings(pair[1]):
        return True
    return not pair.isascii() and all(map(is_in_a_word, pair))
