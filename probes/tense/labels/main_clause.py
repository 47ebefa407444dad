"""Main-clause tense, and the eight distractors, for the sentences of treebanks."""

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import get_args

import hyperbolic
from hyperbolic.probes.data.sentences import Sentence, Word
from hyperbolic.probes.data.treebank import read_reporting
from hyperbolic.probes.errors import InputError
from hyperbolic.probes.tense.labels.clauses import Tensed, read_tense, verb_groups
from hyperbolic.probes.tense.labels.languages import Lang, Language, Perfect, language

logger = logging.getLogger(__name__)

DISTRACTORS = (
    *("conflicts", "agreeing", "first_conflicts", "last_conflicts"),
    *("length", "distance_from_end", "clause_depth", "subject_gap"),
)
_CLAUSES = frozenset({"acl", "advcl", "ccomp", "csubj", "xcomp"})
_LEAST_AUXILIARIES, _LEAST_KNOWN_SHARE = 5, 0.25


@dataclass(frozen=True)
class Labelled:
    """`carrier` is the main clause's finite word, and `responsible` what shows its tense."""

    sentence: Sentence
    tense: str
    carrier: str
    responsible: str
    rule: str
    distractors: dict[str, int]
    carrier_index: int | None = None  # in the sentence's words


@dataclass
class Labels:
    sentences: list[Labelled] = field(default_factory=list)
    left_out: Counter[str] = field(default_factory=Counter)  # by reason
    sha256: dict[Path, str] = field(default_factory=dict)  # of each file, as it was read

    def rows(self) -> list[list[str]]:
        """A table with a header."""
        rows = [["sent_id", "tense", "carrier", "rule", *DISTRACTORS]]
        for s in self.sentences:
            values = (str(s.distractors[name]) for name in DISTRACTORS)
            rows.append([s.sentence.id, s.tense, s.carrier, s.rule, *values])
        return rows


def label(
    files: Sequence[str | Path],
    lang: Lang,
    *,
    perfect: Perfect | None = None,
    skip_invalid: bool = False,
) -> Labels:
    """Label the sentences of treebank files, and count the others by reason.

    `lang` is a code or a language's file. `perfect` says whether a perfect is "past" or follows its
    "auxiliary"; by default, as is usual for the language.
    """
    table, labels = language(lang), Labels()
    for file in files:
        treebank = read_reporting(file, skip_invalid)
        treebank.check_text()
        labels.sha256[treebank.path] = treebank.sha256
        outcomes = [label_sentence(s, table, perfect=perfect) for s in treebank.sentences]
        words = [word for sentence in treebank.sentences for word in sentence.words]
        if not any(word.features.keys() & {"Tense", "Mood", "VerbForm"} for word in words) or (
            "no tense feature" in outcomes and not any("Tense" in word.features for word in words)
        ):
            raise InputError(
                f"{file} has no tense features: labels need Tense, and VerbForm or Mood, in FEATS"
            )
        _warn_of_another_language(file, words, table)
        labels.sentences += [outcome for outcome in outcomes if isinstance(outcome, Labelled)]
        labels.left_out.update(outcome for outcome in outcomes if isinstance(outcome, str))
        labels.left_out.update("invalid tree" for _ in treebank.skipped)
    return labels


def _warn_of_another_language(file: str | Path, words: list[Word], table: Language) -> None:
    lemmas = [word.lemma.lower() for word in words if word.upos == "AUX" and word.lemma != "_"]
    known = sum(map(table.auxiliaries.__contains__, lemmas))
    is_telling = table.auxiliaries and len(lemmas) >= _LEAST_AUXILIARIES
    if is_telling and known < _LEAST_KNOWN_SHARE * len(lemmas):
        logger.warning(
            f"warning: few of the auxiliaries of {table.name} occur in {file}: {known} of its "
            f"{len(lemmas)}. Is it in another language?"
        )


def label_sentence(
    sentence: Sentence, lang: Lang, *, perfect: Perfect | None = None
) -> Labelled | str:
    """A sentence's label, or the reason why it has none."""
    table, root = language(lang), sentence.parents.index(-1)
    if perfect not in (None, *get_args(Perfect)):
        raise InputError(f"perfect must be past or auxiliary, got {perfect!r}")
    groups = list(verb_groups(sentence, table))
    readings = [read_tense(sentence, group, table, perfect or table.perfect) for group in groups]
    clauses = [(group.head, tense) for group, tense in zip(groups, readings, strict=True)]
    main = next((tense for head, tense in clauses if head == root), "verbless")
    if isinstance(main, str):
        return main
    rivals = [head for head, r in clauses if isinstance(r, Tensed) and r.tense != main.tense]
    if objection := _objection(sentence, root, main.carrier, rivals):
        return objection
    if table.imperatives_look_present and _may_be_a_command(sentence, root):
        return "maybe imperative"
    tensed = sorted((r for r in readings if isinstance(r, Tensed)), key=lambda r: r.carrier)
    conflicts = [other.tense != main.tense for other in tensed]
    values = (
        *(sum(conflicts), conflicts.count(False) - 1, int(conflicts[0]), int(conflicts[-1])),
        *(len(sentence), len(sentence) - 1 - main.carrier),
        *(_clause_depth(sentence), _subject_gap(sentence, root, main.carrier)),
    )
    carrier, responsible = sentence.words[main.carrier].form, sentence.words[main.responsible].form
    distractors = dict(zip(DISTRACTORS, values, strict=True))
    return Labelled(
        sentence, main.tense, carrier, responsible, main.rule, distractors, main.carrier
    )


def _objection(sentence: Sentence, root: int, carrier: int, rivals: list[int]) -> str | None:
    """Why the root's clause may not be a main one. `rivals` head the clauses of the other tense."""
    words = sentence.words
    if words[carrier].features.get("Mood") == "Sub":  # a wish or a polite command
        return "subjunctive"
    if any((word.parent, word.relation) == (root, "mark") for word in words[:carrier]):
        return "subordinate fragment"
    # Treebanks disagree on whether a quotation or the "she said" beside it is the root.
    for head in rivals:
        is_aside = words[head].parent == root and words[head].relation.startswith("parataxis")
        has_object = {w.relation for w in words if w.parent == head} & {"obj", "ccomp", "xcomp"}
        if is_aside and words[head].upos == "VERB" and not has_object:
            return "reported speech"
    return None


def _may_be_a_command(sentence: Sentence, root: int) -> bool:
    features = sentence.words[root].features
    return (
        (features.get("Person"), features.get("Tense")) == ("2", "Pres")
        and not _subjects(sentence, root)
        and "?" not in sentence.forms
    )


def _subjects(sentence: Sentence, root: int) -> list[int]:
    return [at for at, w in enumerate(sentence.words) if w.parent == root and "subj" in w.relation]


def _clause_depth(sentence: Sentence) -> int:
    depths = {-1: 0}
    for at in hyperbolic.Trees(sentence.parents).order.tolist():  # parents first
        word = sentence.words[at]
        depths[at] = depths[word.parent] + (word.relation.partition(":")[0] in _CLAUSES)
    return max(depths.values())


def _subject_gap(sentence: Sentence, root: int, carrier: int) -> int:
    """0 where the subject is not spoken."""
    return next((abs(at - carrier) - 1 for at in _subjects(sentence, root)), 0)
