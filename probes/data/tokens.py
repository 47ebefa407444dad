"""Tokenises running text and a treebank's words in the same way, so that their tokens match."""

import re
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import accumulate, islice, pairwise
from typing import NamedTuple

from hyperbolic.probes.data.language_file import SHIPPED, Keys, read_language_file
from hyperbolic.probes.data.passages import Passage, passage_of
from hyperbolic.probes.errors import InputError

DEFAULT_LANGUAGE = "en"
_TO_ASCII = str.maketrans("’‘´`“”„«»–—", '\'\'\'\'"""""--')  # noqa: RUF001
_HYPHEN = re.compile(r"(?<=\w)-+|-+(?=\w)")
_CONTROL = re.compile("[\0-\x08\x0e-\x1b]")
_ENDS, _CLOSERS = frozenset(".!?。！？؟।۔"), frozenset("\"')]」』")  # noqa: RUF001
_JOINER = "\u200d"
# Like combining accents, these characters attach to the one before them. They are the soft hyphen,
# the zero-width joiners and non-joiner, and the skin tones of emoji.
_COMBINING = re.compile("[\xad\u200c\u200d\u2060\U0001f3fb-\U0001f3ff]")


class Spelling(NamedTuple):
    """A language's rules for splitting text as its treebanks do.

    Attributes:
        before_moses: The (pattern, replacement) pairs that apply before the Moses tokenizer.
        after_moses: The pairs that apply after it.
        contractions: The words that treebanks split, such as German "im" into "in dem".
    """

    before_moses: tuple[tuple[str, str], ...] = ()
    after_moses: tuple[tuple[str, str], ...] = ()
    contractions: Mapping[str, str] = {}


def spelling_of(language: Keys) -> Spelling:
    """Read the table `[spelling]` of a language file."""
    keys = language.table("spelling")
    before, after = map(keys.substitutions, ("before_moses", "after_moses"))
    spelling = Spelling(before, after, keys.texts("contractions"))
    keys.refuse_others()
    return spelling


SPELLINGS = {code: spelling_of(read_language_file(path)[0]) for code, path in SHIPPED.items()}


class Tokenizer:
    """The Moses tokenizer, extended to split off hyphens and the language's contractions."""

    def __init__(self, lang: str, spelling: Spelling | None = None) -> None:
        from sacremoses import MosesTokenizer
        from sacremoses.corpus import NonbreakingPrefixes

        known = sorted(set(NonbreakingPrefixes().available_langs.values()))
        if spelling is None and lang not in known:
            raise InputError(f"the language must be one of {', '.join(known)}, got {lang!r}")
        self._spelling = spelling or SPELLINGS.get(lang, Spelling())
        # For these languages Moses would join Han characters, and their full stops too, into one
        # word.
        self._moses = MosesTokenizer(DEFAULT_LANGUAGE if lang in {"zh", "ja", "ko"} else lang)

    def words(self, forms: Sequence[str]) -> list[str]:
        """Return the lower-case tokens of a sentence that a treebank has already cut into words."""
        return self._lowered(self._cased(" ".join(forms)))

    def sentences(self, paragraph: str) -> Iterator[list[str]]:
        """Split a paragraph into sentences of lower-case tokens."""
        return map(self._lowered, _sentences(self._cased(paragraph)))

    def sentences_as_written(self, paragraph: str) -> Iterator[Passage]:
        """Split a paragraph into sentences of tokens, keeping its characters and its spacing."""
        # Each character comes with the white space after it, and the last one with one space.
        characters = iter(re.findall(r"\S\s*", _CONTROL.sub("", paragraph).rstrip() + " "))
        for tokens in _sentences(self._cased(paragraph)):
            texts = ("".join(islice(characters, len(token))) for token in tokens)
            yield passage_of(("", t.rstrip(), t[len(t.rstrip()) :]) for t in texts)

    def _cased(self, text: str) -> list[str]:
        """Tokenise text without changing its case, with ASCII quotation marks and dashes."""
        text = _CONTROL.sub("", text).translate(_TO_ASCII)
        for pattern, replacement in self._spelling.before_moses:
            text = re.sub(pattern, replacement, text)
        text = " ".join(self._by_moses(_HYPHEN.sub(r" \g<0> ", text)))
        for pattern, replacement in self._spelling.after_moses:
            text = re.sub(pattern, replacement, text)
        return text.split()

    def _by_moses(self, text: str) -> list[str]:
        """Cut the text where Moses cuts it, except inside a word."""
        unspaced, spaces = "".join(text.split()), set(accumulate(map(len, text.split())))
        # Moses uses the word DOTMULTI internally as a placeholder for an ellipsis.
        tokens = self._moses.tokenize(text.replace("DOTMULTI", "DOTMULTX"), escape=False)
        ends = accumulate(map(len, tokens))
        cuts = (i for i in ends if i in spaces or not _belong_together(unspaced[i - 1 : i + 1]))
        return [unspaced[start:end] for start, end in pairwise([0, *cuts])]

    def _lowered(self, tokens: list[str]) -> list[str]:
        """Put the tokens in lower case, and expand the contractions among them."""
        split = self._spelling.contractions.get
        return " ".join([split(token, token) for token in map(str.lower, tokens)]).split()


def _sentences(tokens: list[str]) -> Iterator[list[str]]:
    """Split tokens into sentences.

    Moses leaves an abbreviation's full stop attached, so a stop that is a token may end a sentence.
    """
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
    """Return whether a sentence may start here. Any letter of a script without case qualifies."""
    return (token[0].isalpha() and not token[0].islower()) or token in '"¿¡' or token.isdigit()


@lru_cache(maxsize=4096)
def _belong_together(pair: str) -> bool:
    """Return whether two adjacent characters are part of one word, though Moses cut between them.

    Moses splits off each character that it does not know, such as Korean letters and Thai tones.
    """

    def combines(character: str) -> bool:
        return unicodedata.category(character)[0] == "M" or bool(_COMBINING.match(character))

    def is_in_a_word(character: str) -> bool:
        is_chinese = unicodedata.name(character, "").startswith("CJK")  # Chinese has no spaces.
        return (
            combines(character) or (character.isalpha() and not is_chinese) or character.isdecimal()
        )

    if pair[0] == _JOINER or combines(pair[1]):
        return True
    return not pair.isascii() and all(map(is_in_a_word, pair))
