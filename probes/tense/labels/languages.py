"""What the study knows of each language. A new language is one more entry in `LANGUAGES`."""

from dataclasses import dataclass, field
from typing import Literal

from hyperbolic.probes.data.tokens import SPELLINGS, Spelling
from hyperbolic.probes.errors import InputError

Perfect = Literal["past", "auxiliary"]


@dataclass(frozen=True)
class Rule:
    """A kind of verb group, by its finite word. The first rule that fits is the clause's.

    The clause has that word's tense, unless it is a perfect and perfects count as past.
    """

    name: str
    example: str
    # Of the finite word to its clause's head, or "head" for the head itself. "aux:reflexive" is a
    # passive's auxiliary beside a clitic such as "si": treebanks mark some perfects so.
    relations: str
    lemmas: str = ""  # any, if empty
    governs: str = ""  # what must come next: "participle", "participle auxiliary" or "gerund"
    is_perfect: bool = False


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

    @property
    def spelling(self) -> Spelling:
        """What makes running text and a treebank's words come out alike."""
        return Spelling(self.before_moses, self.after_moses, self.contractions)


_AUX = "aux aux:tense aux:pass aux:caus"

LANGUAGES = {
    "en": Language(
        "English",
        "auxiliary",
        (
            Rule("perfect", "she has left", _AUX, "have", "participle", is_perfect=True),
            Rule("passive", "it was sold", _AUX, "be get", "participle"),
            Rule("progressive", "she is leaving", _AUX, "be", "gerund"),
            Rule("auxiliary", "she did not leave", _AUX),
            Rule("copula", "she was late", "cop"),
            Rule("simple", "she leaves", "head"),
        ),
        modals="can could may might must ought shall should will would",
        **SPELLINGS["en"]._asdict(),
    ),
    "es": Language(
        "Spanish",
        "auxiliary",
        (
            Rule("perfect", "ha salido", _AUX, "haber", "participle", is_perfect=True),
            Rule("passive", "fue vendido", _AUX, "ser estar", "participle"),
            Rule("progressive", "está saliendo", _AUX, governs="gerund"),
            Rule("auxiliary", "pudo salir", _AUX),
            Rule("copula", "era tarde", "cop"),
            Rule("simple", "sale", "head"),
        ),
        **SPELLINGS["es"]._asdict(),
    ),
    "fr": Language(
        "French",
        "past",
        (
            Rule("perfect-avoir", "a mangé, a été mangé", _AUX, "avoir", "participle", True),
            Rule("perfect-être", "est parti", "aux aux:tense", "être", "participle", True),
            Rule("passive", "est mangé", "aux:pass"),
            Rule("auxiliary", "fait manger", _AUX),
            Rule("copula", "était tard", "cop"),
            Rule("simple", "mange", "head"),
        ),
        **SPELLINGS["fr"]._asdict(),
    ),
    "it": Language(
        "Italian",
        "past",
        (
            Rule("perfect-avere", "ha mangiato", _AUX, "avere", "participle", True),
            Rule(
                "perfect-essere",
                "è andato, si è mosso",
                "aux aux:tense aux:reflexive",
                "essere",
                "participle",
                True,
            ),
            Rule(
                "perfect-stato",
                "è stato visto",
                f"{_AUX} cop",
                "essere",
                "participle auxiliary",
                True,
            ),
            Rule("passive", "è mangiato, viene mangiato", "aux:pass"),
            Rule("auxiliary", "può mangiare, sta mangiando", _AUX),
            Rule("copula", "era tardi", "cop"),
            Rule("simple", "mangia", "head"),
        ),
        imperatives_look_present=True,
        **SPELLINGS["it"]._asdict(),
    ),
}


def language(code: str) -> Language:
    if code not in LANGUAGES:
        raise InputError(f"the language must be one of {', '.join(LANGUAGES)}, got {code!r}")
    return LANGUAGES[code]
