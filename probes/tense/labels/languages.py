"""What the study knows of a language. Each is a TOML file: see docs/languages.md."""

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
    """A kind of verb group, by its finite word. The first rule that fits is the clause's.

    The clause has that word's tense, unless it is a future, or a perfect that counts as past.
    """

    name: str
    example: str
    # Of the finite word to its clause's head, or "head" for the head itself. "aux:reflexive" is a
    # passive's auxiliary beside a clitic such as "si": treebanks mark some perfects so.
    relations: str
    lemmas: str = ""  # any, if empty
    governs: str = ""  # what the next verb of the group must be
    is_perfect: bool = False
    is_future: bool = False


@dataclass(frozen=True)
class Language:
    name: str
    perfect: Perfect
    rules: tuple[Rule, ...]
    modals: str = ""  # auxiliaries that have no tense
    imperatives_look_present: bool = False  # and have no subject to tell them apart
    before_moses: tuple[tuple[str, str], ...] = ()
    after_moses: tuple[tuple[str, str], ...] = ()
    contractions: dict[str, str] = field(default_factory=dict)
    code: str = ""  # picks the abbreviations that Moses knows
    present_forms: str = ""  # of a perfect's auxiliary, which some treebanks mark as past
    auxiliaries_follow: bool = False  # the verbs that they govern, unless they are finite
    subjunctive_has_tense: bool = True
    source: tuple[str, str] | None = field(default=None, compare=False)  # a path and its SHA-256

    @property
    def spelling(self) -> Spelling:
        """What makes running text and a treebank's words come out alike."""
        return Spelling(self.before_moses, self.after_moses, self.contractions)

    @property
    def auxiliaries(self) -> set[str]:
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


# The package's version stands for its own files, so only a user's is among a study's inputs.
LANGUAGES = {code: replace(_read(path), source=None) for code, path in SHIPPED.items()}


def language(lang: Lang) -> Language:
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
