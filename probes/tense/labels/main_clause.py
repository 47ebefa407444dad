"""Labels the sentences of treebanks with their main-clause tense and eight distractors."""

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
"""The names of the properties of a sentence that may mislead a probe about its tense."""
_CLAUSES = frozenset({"acl", "advcl", "ccomp", "csubj", "xcomp"})
_MIN_AUXILIARIES, _MIN_KNOWN_FRACTION = 5, 0.25


@dataclass(frozen=True)
class Labelled:
    """One sentence with the tense of its main clause.

    Attributes:
        sentence: The sentence and its tree.
        tense: `"past"` or `"present"`.
        carrier: The finite word of the main clause.
        responsible: The word that shows the tense: the carrier, or the participle of a perfect that
            counts as past.
        rule: The name of the `Rule` that gave the label.
        distractors: The value of each name in `DISTRACTORS`.
        carrier_index: The carrier's position among the sentence's words, from 0.
    """

    sentence: Sentence
    tense: str
    carrier: str
    responsible: str
    rule: str
    distractors: dict[str, int]
    carrier_index: int | None = None


@dataclass
class Labels:
    """The labelled sentences of some treebank files, and counts of those that got no label.

    Attributes:
        sentences: The labelled sentences, in the order of the files.
        left_out: The number of sentences without a label, by reason.
        sha256: The SHA-256 of each file as it was read, by path.
    """

    sentences: list[Labelled] = field(default_factory=list)
    left_out: Counter[str] = field(default_factory=Counter)
    sha256: dict[Path, str] = field(default_factory=dict)

    def rows(self) -> list[list[str]]:
        """Lay the labels out as the table that `hyperbolic tense label` prints.

        Returns:
            A header, and then each sentence's id, tense, carrier, rule and distractors.
        """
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
    """Label the sentences of treebank files with the tense of their main clause.

    Args:
        files: The treebank files, whose features must include `Tense`, and `VerbForm` or `Mood`.
        lang: A code in `LANGUAGES`, the path of a language's TOML file, or a `Language`.
        perfect: Whether a perfect counts as `"past"`, or has the tense of its `"auxiliary"`. None
            leaves that to the language.
        skip_invalid: Whether to drop and count the sentences that are not trees, in place of
            failing.

    Returns:
        The labelled sentences, and the number of the others by reason.

    Raises:
        InputError: A file is invalid or has no tense features, or the language is unknown.

    Example:
        >>> import tempfile
        >>> from hyperbolic import probes
        >>> from hyperbolic.probes import tense
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     files = probes.write_synthetic_treebank(folder, {"all": 50})
        ...     labels = tense.label([files["all"]], "en")
        >>> sorted({labelled.tense for labelled in labels.sentences})
        ['past', 'present']
    """
    rules, labels = language(lang), Labels()
    for file in files:
        treebank = read_reporting(file, skip_invalid)
        treebank.check_text()
        labels.sha256[treebank.path] = treebank.sha256
        outcomes = [label_sentence(s, rules, perfect=perfect) for s in treebank.sentences]
        words = [word for sentence in treebank.sentences for word in sentence.words]
        if not any(word.features.keys() & {"Tense", "Mood", "VerbForm"} for word in words) or (
            "no tense feature" in outcomes and not any("Tense" in word.features for word in words)
        ):
            raise InputError(
                f"{file} has no tense features: labels need Tense, and VerbForm or Mood, in FEATS"
            )
        _warn_of_another_language(file, words, rules)
        labels.sentences += [outcome for outcome in outcomes if isinstance(outcome, Labelled)]
        labels.left_out.update(outcome for outcome in outcomes if isinstance(outcome, str))
        labels.left_out.update("invalid tree" for _ in treebank.skipped)
    return labels


def _warn_of_another_language(file: str | Path, words: list[Word], rules: Language) -> None:
    """Warn if the language's rules name few of the auxiliaries that occur in the file."""
    lemmas = [word.lemma.lower() for word in words if word.upos == "AUX" and word.lemma != "_"]
    known = sum(map(rules.auxiliaries.__contains__, lemmas))
    has_evidence = rules.auxiliaries and len(lemmas) >= _MIN_AUXILIARIES
    if has_evidence and known < _MIN_KNOWN_FRACTION * len(lemmas):
        logger.warning(
            f"warning: few of the auxiliaries of {rules.name} occur in {file}: {known} of its "
            f"{len(lemmas)}. Is it in another language?"
        )


def label_sentence(
    sentence: Sentence, lang: Lang, *, perfect: Perfect | None = None
) -> Labelled | str:
    """Label one sentence with the tense of its main clause.

    Args:
        sentence: A sentence of a treebank, with its tree and morphological features.
        lang: A code in `LANGUAGES`, the path of a language's TOML file, or a `Language`.
        perfect: Whether a perfect counts as `"past"`, or has the tense of its `"auxiliary"`. None
            leaves that to the language.

    Returns:
        The labelled sentence, or the reason why it has no label, such as `"future"`.
    """
    rules, root = language(lang), sentence.parents.index(-1)
    if perfect not in (None, *get_args(Perfect)):
        raise InputError(f"perfect must be past or auxiliary, got {perfect!r}")
    groups = list(verb_groups(sentence, rules))
    tenses = [read_tense(sentence, group, rules, perfect or rules.perfect) for group in groups]
    clauses = [(group.head, tense) for group, tense in zip(groups, tenses, strict=True)]
    main = next((tense for head, tense in clauses if head == root), "verbless")
    if isinstance(main, str):
        return main
    conflicting = [head for head, r in clauses if isinstance(r, Tensed) and r.tense != main.tense]
    if reason := _exclusion(sentence, root, main.carrier, conflicting):
        return reason
    if rules.imperatives_look_present and _may_be_a_command(sentence, root):
        return "maybe imperative"
    tensed = sorted((r for r in tenses if isinstance(r, Tensed)), key=lambda r: r.carrier)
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


def _exclusion(sentence: Sentence, root: int, carrier: int, others: list[int]) -> str | None:
    """Return the reason why the root's clause may not be a main clause, or None.

    `others` lists the heads of the clauses that have the other tense.
    """
    words = sentence.words
    if words[carrier].features.get("Mood") == "Sub":  # a wish or a polite command
        return "subjunctive"
    if any((word.parent, word.relation) == (root, "mark") for word in words[:carrier]):
        return "subordinate fragment"
    # Treebanks disagree on whether a quotation or the "she said" beside it is the root.
    for head in others:
        is_aside = words[head].parent == root and words[head].relation.startswith("parataxis")
        has_object = {w.relation for w in words if w.parent == head} & {"obj", "ccomp", "xcomp"}
        if is_aside and words[head].upos == "VERB" and not has_object:
            return "reported speech"
    return None


def _may_be_a_command(sentence: Sentence, root: int) -> bool:
    """Return whether the root is a second person present with no subject, outside a question."""
    features = sentence.words[root].features
    return (
        (features.get("Person"), features.get("Tense")) == ("2", "Pres")
        and not _subjects(sentence, root)
        and "?" not in sentence.forms
    )


def _subjects(sentence: Sentence, root: int) -> list[int]:
    return [at for at, w in enumerate(sentence.words) if w.parent == root and "subj" in w.relation]


def _clause_depth(sentence: Sentence) -> int:
    """Return the deepest nesting of subordinate clauses in the sentence."""
    depths = {-1: 0}
    for at in hyperbolic.Trees(sentence.parents).order.tolist():  # parents first
        word = sentence.words[at]
        depths[at] = depths[word.parent] + (word.relation.partition(":")[0] in _CLAUSES)
    return max(depths.values())


def _subject_gap(sentence: Sentence, root: int, carrier: int) -> int:
    """Return the number of words between the subject and the carrier, or 0 with no subject."""
    return next((abs(at - carrier) - 1 for at in _subjects(sentence, root)), 0)
