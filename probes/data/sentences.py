"""Defines words and sentences with their dependency trees, and writes them as CoNLL-U."""

import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import count
from typing import Any, NamedTuple, NoReturn

from hyperbolic.probes.data.passages import Passage, as_misc, spaced

_UNIVERSAL_TAGS = frozenset(
    {"ADJ", "ADP", "ADV", "AUX", "CCONJ", "DET", "INTJ", "NOUN", "NUM"}
    | {"PART", "PRON", "PROPN", "PUNCT", "SCONJ", "SYM", "VERB", "X"}
)
_PENN_PUNCTUATION = frozenset({"''", "``", '"', ",", ".", ":", "-LRB-", "-RRB-", "(", ")"})


class _Features(dict[str, str]):
    """A word's morphological features, read-only because words with equal features share them.

    This is a subclass of dict because a `MappingProxyType` cannot be pickled.
    """

    def _refuse(self, *arguments: Any, **options: Any) -> NoReturn:
        raise TypeError("a word's features are read-only")

    __setitem__ = __delitem__ = __ior__ = clear = pop = popitem = setdefault = update = _refuse

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (dict(self),)


class Word(NamedTuple):
    """A syntactic word, which is one row of a CoNLL-U file.

    Attributes:
        form: The word as it is written.
        lemma: Its dictionary form.
        upos: Its universal part-of-speech tag.
        xpos: Its language-specific part-of-speech tag.
        features: Its morphological features, such as `{"Tense": "Past"}`.
        parent: The index of its head in the sentence, counted from 0, or -1 for the root.
        relation: Its dependency relation to its head, such as `nsubj`.
    """

    form: str
    lemma: str
    upos: str
    xpos: str
    features: Mapping[str, str]
    parent: int
    relation: str

    @property
    def is_punctuation(self) -> bool:
        """Whether the word is punctuation, by its universal tag or else by its Penn tag."""
        if self.upos in _UNIVERSAL_TAGS:
            return self.upos == "PUNCT"
        return self.upos in _PENN_PUNCTUATION or self.xpos in _PENN_PUNCTUATION


class Source(NamedTuple):
    """A sentence's original lines, including its comments, and the names of the file's columns."""

    lines: Sequence[str]
    columns: Sequence[str]


@dataclass(frozen=True)
class Sentence:
    """The words of one dependency tree. `len(sentence)` is their number.

    Attributes:
        id: The sentence's `sent_id`, or else its number in the file, counted from 1.
        words: Its syntactic words, in order.
        source: Its original lines, if it was read with `to_parse=True`.
        new_document: The name of the document that starts with this sentence, if one does.
        other_rows: The number of its multiword tokens and empty nodes, which are not words.
        passage: Its text as it was written, with each word's position, if that is known.
    """

    id: str
    words: tuple[Word, ...]
    source: Source | None = field(default=None, compare=False, repr=False)
    new_document: str | None = field(default=None, compare=False, repr=False)
    other_rows: int = field(default=0, compare=False, repr=False)
    passage: Passage | None = field(default=None, compare=False, repr=False)

    def __len__(self) -> int:
        return len(self.words)

    @property
    def forms(self) -> list[str]:
        """The words as they are written."""
        return [word.form for word in self.words]

    @property
    def parents(self) -> list[int]:
        """The index of each word's parent, or -1 for the root."""
        return [word.parent for word in self.words]

    @property
    def is_code(self) -> bool:
        """Whether the words have the tags that `hyperbolic treebank` gives to source code."""
        return any(word.xpos in {"keyword", "identifier"} for word in self.words)

    @property
    def written(self) -> Passage:
        """The `passage` if it is known, and otherwise the words with a space after each."""
        return self.passage or spaced(self.forms)

    def with_tree(self, parents: Sequence[int], relations: Sequence[str]) -> "Sentence":
        """Return a copy of the sentence that has another tree.

        Args:
            parents: The index of each word's parent, or -1 for the root.
            relations: Each word's relation to its parent.

        Returns:
            A sentence that differs from this one only in its words' parents and relations.
        """
        links = zip(self.words, parents, relations, strict=True)
        return replace(self, words=tuple(w._replace(parent=p, relation=r) for w, p, r in links))


def untagged(name: str, forms: Sequence[str], passage: Passage | None = None) -> Sentence:
    """Return a `Sentence` of these words with no tree, in which only punctuation is tagged."""
    words = (
        Word(form, "_", "PUNCT" if is_punctuation(form) else "X", "_", {}, -1, "_")
        for form in forms
    )
    return Sentence(name, tuple(words), passage=passage)


def is_punctuation(form: str) -> bool:
    """Return whether a word without tags is punctuation, judging by its characters."""
    return all(unicodedata.category(character)[0] == "P" for character in form)


def as_conllu(sentences: Iterable[Sentence]) -> str:
    """Format sentences as CoNLL-U.

    Args:
        sentences: The sentences to write. One that has a `source` keeps its original lines, in
            which only the columns HEAD and DEPREL are replaced.

    Returns:
        The text of a CoNLL-U file, with a blank line after each sentence.
    """
    return "".join(_rewritten(s.words, s.source) if s.source else _written(s) for s in sentences)


def _written(sentence: Sentence) -> str:
    """Format a sentence from its words alone."""
    from conllu import Metadata, Token, TokenList  # Training must work without this package.

    def token(number: int, word: Word, parts: tuple[str, str, str]) -> Token:
        tags = {"lemma": word.lemma, "upos": word.upos, "xpos": word.xpos}
        link = {"head": word.parent + 1, "deprel": word.relation, "deps": None}
        link["misc"] = as_misc(word.form, *parts)
        return Token(id=number, form=word.form, **tags, feats=dict(word.features) or None, **link)

    parts = list(sentence.written.parts())
    tokens = list(map(token, count(1), sentence.words, parts))
    # The comment has one line, so only spaces are kept between the words.
    gaps = (" " if after.strip(" ") else after for _, _, after in parts[:-1])
    text = "".join(form + gap for form, gap in zip(sentence.forms, [*gaps, ""], strict=False))
    metadata = Metadata(sent_id=sentence.id, text=text)
    return TokenList(tokens, metadata).serialize()


def _rewritten(words: Sequence[Word], source: Source) -> str:
    """Return the original lines, with the heads and relations of `words` filled in."""

    def rewritten(line: str) -> str:
        cells = dict(zip(source.columns, line.split("\t"), strict=False))
        if line.startswith("#") or not cells["ID"].isdecimal():
            return line
        word = words[int(cells["ID"]) - 1]
        cells |= {"HEAD": str(word.parent + 1), "DEPREL": word.relation}
        return "\t".join(cells[name] for name in source.columns)

    return "".join(rewritten(line) + "\n" for line in source.lines) + "\n"
