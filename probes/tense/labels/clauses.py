"""Finds a sentence's finite verb groups, and gives each its tense or the reason why it has none."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from hyperbolic.probes.data.sentences import Sentence, Word
from hyperbolic.probes.tense.labels.languages import Language, Perfect, Rule

_TENSES = {"Pres": "present", "Past": "past", "Imp": "past", "Pqp": "past"}
_MOODS = {"Cnd": "conditional", "Imp": "imperative"}


class VerbGroup(NamedTuple):
    """The indices of a finite word (the carrier), the word it governs, and its clause's head."""

    carrier: int
    governed: int | None
    head: int


class Tensed(NamedTuple):
    """A verb group's tense, with the name of the rule that gave it.

    `responsible` is the index of the word that shows the tense. That is the carrier, or the
    participle of a perfect that counts as past.
    """

    tense: str
    carrier: int
    responsible: int
    rule: str


def is_finite(word: Word) -> bool:
    return word.features.get("VerbForm") == "Fin" or "Mood" in word.features


def verb_groups(sentence: Sentence, language: Language) -> Iterator[VerbGroup]:
    """Yield a group for each finite word that heads a clause or is an auxiliary or copula.

    Of one head's groups the outermost comes first, as "is" does in "the point is that he left".
    """
    words, auxiliaries = sentence.words, defaultdict(list)
    for at, word in enumerate(words):
        if word.relation.partition(":")[0] in {"aux", "cop"} and word.parent >= 0:
            auxiliaries[word.parent].append(at)
    attached = {at for group in auxiliaries.values() for at in group}
    for head in (at for at in range(len(words)) if at not in attached):
        chain = auxiliaries[head]
        if language.auxiliaries_follow:  # In "ist verkauft worden", "ist" governs "worden".
            chain = sorted(chain, key=lambda at: (0, at) if is_finite(words[at]) else (1, -at))
        # Below a finite auxiliary, a head that is marked finite is really a participle.
        is_governed = any(is_finite(words[at]) and words[at].relation != "cop" for at in chain)
        has_head_group = is_finite(words[head]) and not is_governed
        for at, following in zip(chain, [*chain[1:], head], strict=False):
            if is_finite(words[at]):
                is_apart = has_head_group if following == head else is_finite(words[following])
                yield VerbGroup(at, None if is_apart else following, head)
        if has_head_group:
            yield VerbGroup(head, None, head)


def read_tense(
    sentence: Sentence, group: VerbGroup, language: Language, perfect: Perfect
) -> Tensed | str:
    """Return the group's tense, or the reason why it has none."""
    carrier = sentence.words[group.carrier]
    features = carrier.features
    is_modal = carrier.upos == "AUX" and carrier.lemma.lower() in language.modals.split()
    if is_modal or carrier.xpos == "MD":
        return "modal"
    if features.get("Mood") in _MOODS:
        return _MOODS[features["Mood"]]
    if features.get("Mood") == "Sub" and not language.subjunctive_has_tense:
        return "subjunctive"
    if features.get("Tense") == "Fut":
        return "future"
    if features.get("Tense") not in _TENSES:
        return "no tense feature"
    rule = next((rule for rule in language.rules if _fits(rule, sentence, group)), None)
    if rule is None:
        return "no rule"
    if rule.is_future:
        return "no lemma" if rule.lemmas and carrier.lemma == "_" else "future"
    if rule.is_perfect and perfect == "past" and group.governed is not None:
        return Tensed("past", group.carrier, group.governed, rule.name)
    is_present = rule.is_perfect and carrier.form.lower() in language.present_forms.split()
    tense = "present" if is_present else _TENSES[features["Tense"]]
    return Tensed(tense, group.carrier, group.carrier, rule.name)


def _fits(rule: Rule, sentence: Sentence, group: VerbGroup) -> bool:
    """Return whether the group has the relation, lemma and governed word that the rule asks for."""
    carrier = sentence.words[group.carrier]
    relation = "head" if group.carrier == group.head else carrier.relation
    if relation not in {"aux:pass", "aux:tense", "aux:caus"}:
        relation = relation.partition(":")[0]
    clitics = (w for w in sentence.words if w.parent == group.head and "expl" in w.relation)
    if relation == "aux:pass" and "aux:reflexive" in rule.relations and any(clitics):
        relation = "aux:reflexive"
    # Where a treebank has no lemmas, the relation must tell a perfect from a passive.
    is_any_lemma = carrier.lemma == "_" and relation != "aux:pass"
    return (
        relation in rule.relations.split()
        and (not rule.lemmas or is_any_lemma or carrier.lemma.lower() in rule.lemmas.split())
        and (not rule.governs or rule.governs in _kinds(sentence, group))
    )


def _kinds(sentence: Sentence, group: VerbGroup) -> set[str]:
    """Return the values of `Rule.governs` that describe the governed word.

    Participles are recognised by elimination, because their features vary most among treebanks.
    """
    if group.governed is None:
        return set()
    word = sentence.words[group.governed]
    form = word.features.get("VerbForm")
    if form == "Ger" or (form, word.features.get("Tense")) == ("Part", "Pres"):
        return {"gerund"}
    if form == "Inf":
        is_marked = group.governed == group.head and any(
            (w.parent, w.relation, w.upos) == (group.head, "mark", "PART") for w in sentence.words
        )
        return {"infinitive"} if is_marked else {"infinitive", "bare infinitive"}
    if word.upos not in {"VERB", "AUX", "ADJ"}:
        return set()
    is_head = group.governed == group.head
    return {"participle"} if is_head else {"participle", "participle auxiliary"}
