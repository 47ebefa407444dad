"""Generates a synthetic English treebank, with nested clauses and tense features, from a grammar.

The demos use it so that they need no download of a treebank.
"""

import random
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from conllu import Metadata, Token, TokenList
from conllu.parser import DEFAULT_FIELDS

from hyperbolic.probes.store.atomic import text_bytes
from hyperbolic.probes.store.disk import cache_folder
from hyperbolic.probes.store.output_folder import OutputFolder

NOTE = "synthetic treebank, made by a grammar"
SIZES = {"train": 2400, "dev": 300, "test": 300}

_PEOPLE = "teacher doctor farmer pilot student lawyer painter sailor singer judge nurse baker"
_THINGS = "letter book picture song report bridge door map story boat engine window basket coin"
_PLACES = "garden market station river village kitchen harbour forest school tower"
_ADJECTIVES = "old young quiet famous small strange clever tired careful bright heavy new"
_ADVERBS = "often quietly rarely suddenly still finally slowly"
_PREPOSITIONS = "near in behind beside outside"
_CONJUNCTIONS = "because while although before after"
# Each verb lists its base form, its past tense and, if that differs, its past participle.
_TRANSITIVE = (
    "see/saw/seen find/found write/wrote/written paint/painted hide/hid/hidden buy/bought "
    "take/took/taken sell/sold open/opened bring/brought repair/repaired keep/kept lose/lost "
    "steal/stole/stolen clean/cleaned draw/drew/drawn hold/held want/wanted"
)
_INTRANSITIVE = (
    "sleep/slept arrive/arrived laugh/laughed sing/sang/sung wait/waited run/ran/run "
    "work/worked speak/spoke/spoken smile/smiled win/won leave/left listen/listened"
)
_REPORTING = (
    "say/said know/knew/known think/thought believe/believed hear/heard hope/hoped "
    "forget/forgot/forgotten notice/noticed explain/explained suspect/suspected"
)


@dataclass(eq=False)
class _Node:
    """A word with the dependents that come to its left and to its right."""

    form: str
    lemma: str
    upos: str
    relation: str
    features: dict[str, str] = field(default_factory=dict)
    left: list["_Node"] = field(default_factory=list)
    right: list["_Node"] = field(default_factory=list)

    def in_order(self, parent: "_Node | None" = None) -> Iterator[tuple["_Node", "_Node | None"]]:
        """Yield each word of this subtree with its parent, in the order of the sentence."""
        for child in self.left:
            yield from child.in_order(self)
        yield self, parent
        for child in self.right:
            yield from child.in_order(self)


def _leaf(form: str, upos: str, relation: str) -> _Node:
    return _Node(form, form, upos, relation)


class _Grammar:
    """Draws random sentences. `nesting` is how many more levels of clauses a phrase may hold."""

    def __init__(self, seed: int) -> None:
        self._random = random.Random(seed)

    def sentence(self) -> _Node:
        root = self._clause("root", nesting=2)
        root.right.append(_leaf(".", "PUNCT", "punct"))
        return root

    def _chance(self, probability: float) -> bool:
        return self._random.random() < probability

    def _pick(self, words: str) -> str:
        return self._random.choice(words.split())

    def _noun(self, words: str, relation: str, nesting: int) -> _Node:
        lemma, is_plural = self._pick(words), self._chance(0.3)
        form = (lemma[:-1] + "ies" if lemma[-1] == "y" else lemma + "s") if is_plural else lemma
        noun = _Node(form, lemma, "NOUN", relation, {"Number": "Plur" if is_plural else "Sing"})
        noun.left.append(
            _leaf(self._pick("the the some" if is_plural else "the this"), "DET", "det")
        )
        if self._chance(0.35):
            noun.left.append(_leaf(self._pick(_ADJECTIVES), "ADJ", "amod"))
        if words == _PEOPLE and nesting and self._chance(0.3):
            clause = self._predicate("acl:relcl", is_plural, nesting - 1)
            clause.left.insert(0, _leaf("who", "PRON", "nsubj"))
            noun.right.append(clause)
        return noun

    def _clause(self, relation: str, nesting: int) -> _Node:
        subject = self._noun(_PEOPLE, "nsubj", nesting)
        head = self._predicate(relation, subject.features["Number"] == "Plur", nesting)
        head.left.insert(0, subject)
        if nesting and self._chance(0.25):
            clause = self._clause("advcl", nesting - 1)
            clause.left.insert(0, _leaf(self._pick(_CONJUNCTIONS), "SCONJ", "mark"))
            if relation == "root" and self._chance(0.6):
                clause.right.append(_leaf(",", "PUNCT", "punct"))
                head.left.insert(0, clause)
            else:
                head.right.append(clause)
        return head

    def _predicate(self, relation: str, is_plural: bool, nesting: int) -> _Node:
        verbs = self._random.choice([_TRANSITIVE, _INTRANSITIVE, _REPORTING][: 3 if nesting else 2])
        head = self._verb(verbs, relation, is_plural)
        if self._chance(0.2):
            head.left.append(_leaf(self._pick(_ADVERBS), "ADV", "advmod"))
        if verbs == _TRANSITIVE:
            head.right.append(self._noun(_THINGS, "obj", 0))
        if verbs == _REPORTING:
            clause = self._clause("ccomp", nesting - 1)
            clause.left.insert(0, _leaf("that", "SCONJ", "mark"))
            head.right.append(clause)
        elif self._chance(0.3):
            place = self._noun(_PLACES, "obl", 0)
            place.left.insert(0, _leaf(self._pick(_PREPOSITIONS), "ADP", "case"))
            head.right.append(place)
        return head

    def _verb(self, verbs: str, relation: str, is_plural: bool) -> _Node:
        forms = self._pick(verbs).split("/")
        is_past = self._chance(0.5)
        finite = {"Mood": "Ind", "Tense": "Past" if is_past else "Pres", "VerbForm": "Fin"}
        if self._chance(0.15):
            auxiliary = "had" if is_past else "have" if is_plural else "has"
            head = _Node(
                forms[-1], forms[0], "VERB", relation, {"Tense": "Past", "VerbForm": "Part"}
            )
            head.left.append(_Node(auxiliary, "have", "AUX", "aux", finite))
            return head
        form = forms[1] if is_past else forms[0] if is_plural else forms[0] + "s"
        return _Node(form, forms[0], "VERB", relation, finite)


def _tokens(root: _Node) -> list[Token]:
    """Flatten a tree into the rows of a CoNLL-U sentence."""
    words = list(root.in_order())
    ids = {node: number for number, (node, _) in enumerate(words, 1)}
    tokens = []
    for node, parent in words:
        form = node.form.capitalize() if ids[node] == 1 else node.form
        head = 0 if parent is None else ids[parent]
        values = ids[node], form, node.lemma, node.upos, None, node.features or None, head
        tokens.append(Token(zip(DEFAULT_FIELDS, (*values, node.relation, None, None), strict=True)))
    return tokens


def write_synthetic_treebank(
    folder: str | Path, sizes: dict[str, int] | None = None, seed: int = 0
) -> dict[str, Path]:
    """Generate an English treebank from a small grammar, and write it as CoNLL-U files.

    No sentence occurs twice, whether within a split or across splits.

    Args:
        folder: The folder for the files, which is created if necessary.
        sizes: The number of sentences in each split. The default is 2,400 for `train`, and 300 each
            for `dev` and `test`.
        seed: The random seed. The same seed and sizes give the same files.

    Returns:
        The path of each split's file, by the name of the split.

    Example:
        >>> from hyperbolic import probes
        >>> paths = probes.write_synthetic_treebank("toy", {"train": 20, "dev": 5})
        >>> paths["dev"].name
        'en_synthetic-dev.conllu'
    """
    grammar, seen, files, paths = _Grammar(seed), set(), {}, {}
    for split, size in (sizes or SIZES).items():
        blocks: list[str] = []
        while len(blocks) < size:
            tokens = _tokens(grammar.sentence())
            text = " ".join(token["form"] for token in tokens)
            if text not in seen:
                seen.add(text)
                metadata = Metadata(sent_id=f"synthetic-{split}-{len(blocks) + 1}", text=text)
                blocks.append(TokenList(tokens, metadata).serialize())
        paths[split] = Path(folder, f"en_synthetic-{split}.conllu")
        files[paths[split].name] = text_bytes("".join(blocks))
    OutputFolder(Path(folder)).write(files)
    return paths


def cached_synthetic_treebank(sizes: dict[str, int] | None = None) -> dict[str, Path]:
    """Write the synthetic treebank into the cache, and return the path of each split."""
    return write_synthetic_treebank(cache_folder() / "synthetic", sizes)
