"""Words and their dependency trees, and how they are written as CoNLL-U."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, NoReturn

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


class Source(NamedTuple):
    """A sentence's lines in its file, with the comments, and the names of the columns."""

    lines: Sequence[str]
    columns: Sequence[str]


@dataclass(frozen=True)
class Sentence:
    """The words of one tree. `id` is its `sent_id`, or else its number in the file.

    `new_document` is the name of the document that starts with it, if one does. `other_rows` counts
    its multiword tokens and empty nodes.
    """

    id: str
    words: tuple[Word, ...]
    source: Source | None = field(default=None, compare=False, repr=False)
    new_document: str | None = field(default=None, compare=False, repr=False)
    other_rows: int = field(default=0, compare=False, repr=False)

    def __len__(self) -> int:
        return len(self.words)

    @property
    def forms(self) -> list[str]:
        return [word.form for word in self.words]

    @property
    def parents(self) -> list[int]:
        return [word.parent for word in self.words]

    def with_tree(self, parents: Sequence[int], relations: Sequence[str]) -> "Sentence":
        """Return a copy of the sentence that has another tree.

        Args:
            parents: The index of each word's parent, or -1 for the root.
            relations: Each word's relation to its parent.
        """
        links = zip(self.words, parents, relations, strict=True)
        return replace(self, words=tuple(w._replace(parent=p, relation=r) for w, p, r in links))


def as_conllu(sentences: Iterable[Sentence]) -> str:
    """A sentence that has its `source` is written as it came, but for its heads and relations."""
    return "".join(_rewritten(s.words, s.source) if s.source else _written(s) for s in sentences)


def _written(sentence: Sentence) -> str:
    from conllu import Metadata, Token, TokenList  # Training must work without this package.

    def token(number: int, word: Word) -> Token:
        tags = {"lemma": word.lemma, "upos": word.upos, "xpos": word.xpos}
        link = {"head": word.parent + 1, "deprel": word.relation, "deps": None, "misc": None}
        return Token(id=number, form=word.form, **tags, feats=dict(word.features) or None, **link)

    tokens = [token(number, word) for number, word in enumerate(sentence.words, 1)]
    metadata = Metadata(sent_id=sentence.id, text=" ".join(sentence.forms))
    return TokenList(tokens, metadata).serialize()


def _rewritten(words: Sequence[Word], source: Source) -> str:
    def rewritten(line: str) -> str:
        cells = dict(zip(source.columns, line.split("\t"), strict=False))
        if line.startswith("#") or not cells["ID"].isdecimal():
            return line
        word = words[int(cells["ID"]) - 1]
        cells |= {"HEAD": str(word.parent + 1), "DEPREL": word.relation}
        return "\t".join(cells[name] for name in source.columns)

    return "".join(rewritten(line) + "\n" for line in source.lines) + "\n"
