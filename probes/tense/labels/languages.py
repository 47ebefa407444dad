"""Reads a language's rules for tense labels from its TOML file: see docs/guides/languages.md."""

import re
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal, cast, get_args

from hyperbolic.probes.data.language_file import SHIPPED, Keys, read_language_file
from hyperbolic.probes.data.tokens import Spelling, spelling_of
from hyperbolic.probes.errors import InputError
from hyperbolic.probes.store.paths import full_name

Perfect = Literal["past", "auxiliary"]
_RELATIONS = "head", "cop", "aux", "aux:tense", "aux:pass", "aux:caus", "aux:reflexive"
_GOVERNED = "participle", "participle auxiliary", "gerund", "infinitive", "bare infinitive"


@dataclass(frozen=True)
class Rule:
    """One kind of verb group, recognised by its finite word. The first rule that fits applies.

    The clause has the finite word's tense, unless it is a future or a perfect that counts as past.

    Attributes:
        name: The name that the labels record.
        example: An example, for the reader only.
        relations: The relations that the finite word may have to its clause's head, separated by
            spaces. `head` means the head itself. `aux:reflexive` means a passive auxiliary beside a
            clitic such as "si", which is how treebanks mark some perfects.
        lemmas: The lemmas that the finite word may have, separated by spaces. Empty allows any.
        governs: What the next verb of the group must be: `"participle"`, `"participle auxiliary"`,
            `"gerund"`, `"infinitive"` or `"bare infinitive"`. Empty allows anything.
        is_perfect: Whether the group is a perfect.
        is_future: Whether the group is a future, which gets no label.
    """

    name: str
    example: str
    relations: str
    lemmas: str = ""
    governs: str = ""
    is_perfect: bool = False
    is_future: bool = False


@dataclass(frozen=True)
class Language:
    """The rules by which one language's sentences are labelled and its text is tokenised.

    Attributes:
        name: The name that reports show.
        perfect: Whether a perfect counts as `"past"`, or has the tense of its `"auxiliary"`.
        rules: The kinds of verb group, in the order in which they are tried.
        modals: The lemmas of the auxiliaries that have no tense, separated by spaces.
        imperatives_look_present: Whether an imperative looks like a present. If so, a second person
            present with no subject gets no label, unless it is in a question.
        before_moses: Pairs of a regular expression and its replacement, which are applied to the
            text before the Moses tokenizer.
        after_moses: Such pairs that are applied after it.
        contractions: The words that each contraction stands for, separated by spaces.
        code: The language's code, which chooses the abbreviations that Moses knows.
        present_forms: The present forms of a perfect's auxiliary that some treebanks mark as past,
            separated by spaces.
        auxiliaries_follow: Whether a non-finite auxiliary follows the verb that it governs.
        subjunctive_has_tense: Whether a subjunctive counts as a tensed form.
        source: The path and SHA-256 of a user's language file, or None.
    """

    name: str
    perfect: Perfect
    rules: tuple[Rule, ...]
    modals: str = ""
    imperatives_look_present: bool = False
    before_moses: tuple[tuple[str, str], ...] = ()
    after_moses: tuple[tuple[str, str], ...] = ()
    contractions: dict[str, str] = field(default_factory=dict)
    code: str = ""
    present_forms: str = ""
    auxiliaries_follow: bool = False
    subjunctive_has_tense: bool = True
    source: tuple[str, str] | None = field(default=None, compare=False)

    @property
    def spelling(self) -> Spelling:
        """The substitutions that make running text and a treebank's words tokenise alike."""
        return Spelling(self.before_moses, self.after_moses, self.contractions)

    @property
    def auxiliaries(self) -> set[str]:
        """All lemmas that the rules and `modals` name."""
        return set(" ".join([self.modals, *(rule.lemmas for rule in self.rules)]).split())


Lang = str | Path | Language  # a code of LANGUAGES, or a file


def _read(path: Path) -> Language:
    keys, sha256 = read_language_file(path)
    found = Language(
        name=keys.text("name"),
        code=_code(keys) or path.name.partition(".")[0].lower(),
        perfect=cast(Perfect, keys.text("perfect", choices=get_args(Perfect))),
        rules=tuple(map(_rule, keys.tables("rules"))),
        modals=keys.words("modals", ""),
        present_forms=keys.words("present_forms", ""),
        imperatives_look_present=keys.flag("imperatives_look_present"),
        auxiliaries_follow=keys.flag("auxiliaries_follow"),
        subjunctive_has_tense=keys.flag("subjunctive_has_tense", True),
        source=(full_name(path), sha256),
        **spelling_of(keys)._asdict(),
    )
    keys.refuse_others()
    return found


def _code(keys: Keys) -> str:
    if not re.fullmatch("[a-z0-9_-]*", code := keys.text("code", "").lower()):
        raise keys.error(f"code must be a language's code, such as nl, got {code!r}")
    return code


def _rule(keys: Keys) -> Rule:
    rule = Rule(
        name=keys.text("name"),
        example=keys.text("example", ""),
        relations=keys.words("relations", choices=_RELATIONS),
        lemmas=keys.words("lemmas", ""),
        governs=keys.text("governs", "", _GOVERNED),
        is_perfect=keys.flag("is_perfect"),
        is_future=keys.flag("is_future"),
    )
    keys.refuse_others()
    if not rule.relations:
        raise keys.error("relations is empty")
    if rule.is_perfect and rule.is_future:
        raise keys.error("a rule cannot be both a perfect and a future")
    return rule


# The package's version identifies the built-in files, so a study does not list them as inputs.
LANGUAGES = {code: replace(_read(path), source=None) for code, path in SHIPPED.items()}
"""The built-in languages, by their codes: `en`, `es`, `fr`, `it` and `de`."""


def language(lang: Lang) -> Language:
    """Return the `Language` that a code or the path of a TOML file stands for."""
    if isinstance(lang, Language):
        return lang
    if isinstance(lang, str) and lang in LANGUAGES:
        known = LANGUAGES[lang]  # A program may have added it, under any code.
        return known if known.code == lang else replace(known, code=lang, source=None)
    if (path := Path(lang)).suffix.lower() == ".toml" or (path.exists() and not path.is_dir()):
        return _read(path)
    raise InputError(
        f"the language must be one of {', '.join(LANGUAGES)}, or a TOML file, got {str(lang)!r}"
    )
