"""Sentences are written as form/lemma/tag/head/relation, with the tags of TAGS."""

import pytest

from hyperbolic.probes import tense
from hyperbolic.probes.tense import LANGUAGES


def finite(upos, name, mood="Ind"):
    return upos, f"Mood={mood}|Tense={name}|VerbForm=Fin"


TAGS = {
    **{
        f"{upos[0]}{name}": finite(upos, name)
        for upos in ("VERB", "AUX")
        for name in ("Pres", "Past", "Imp", "Fut")
    },
    "N": ("NOUN", "_"),
    "J": ("ADJ", "_"),
    "X": ("X", "_"),
    "Inf": ("VERB", "VerbForm=Inf"),
    "Ger": ("VERB", "VerbForm=Ger"),
    "Ing": ("VERB", "Tense=Pres|VerbForm=Part"),
    "Part": ("VERB", "Tense=Past|VerbForm=Part"),
    "APart": ("AUX", "Tense=Past|VerbForm=Part"),
    "AInf": ("AUX", "VerbForm=Inf"),
    "To": ("PART", "_"),
    "ASub": finite("AUX", "Past", "Sub"),
    "Modal": ("AUX", "VerbForm=Fin"),
    "Cnd": finite("VERB", "Pres", "Cnd"),
    "Order": finite("VERB", "Pres", "Imp"),
    "You": ("VERB", "Mood=Ind|Person=2|Tense=Pres"),
    "Sub": finite("VERB", "Pres", "Sub"),
    "MoodOnly": ("VERB", "Mood=Ind|Tense=Past"),
}
CASES = [
    ("en", "Ducks/_/N/2/nsubj swim/_/VPres/0/root", "present swim swim simple"),
    ("en", "Ducks/_/N/2/nsubj swam/_/MoodOnly/0/root", "past swam swam simple"),
    ("en", "It/_/N/3/nsubj was/be/APast/3/cop cold/_/J/0/root", "past was was copula"),
    ("en", "Snow/_/N/3/nsubj has/have/APres/3/aux fallen/_/Part/0/root", "present has has perfect"),
    ("en", "Snow/_/N/3/nsubj had/have/APast/3/aux fallen/_/Part/0/root", "past had had perfect"),
    ("en", "Tea/_/N/3/nsubj is/be/APres/3/aux:pass grown/_/Part/0/root", "present is is passive"),
    ("en", "It/_/N/3/nsubj was/be/APast/3/aux raining/_/Ing/0/root", "past was was progressive"),
    ("en", "Did/do/APast/3/aux it/_/N/3/nsubj rain/_/Inf/0/root", "past Did Did auxiliary"),
    ("en", "Fact/_/N/6/nsubj:outer is/be/APres/6/cop that/_/X/6/mark it/_/N/6/nsubj had/have/APast/6/aux gone/_/Part/0/root", "present is is copula"),
    ("en", "It/_/N/3/nsubj will/will/Modal/3/aux rain/_/Inf/0/root", "modal"),
    ("en", "Such/_/J/2/amod rain/_/N/0/root", "verbless"),
    ("en", "Gone/_/Part/0/root", "verbless"),
    ("en", "If/_/X/3/mark it/_/N/3/nsubj rains/_/VPres/0/root", "subordinate fragment"),
    ("en", "It/_/N/2/nsubj rains/_/VPres/0/root he/_/N/4/nsubj said/_/VPast/2/parataxis", "reported speech"),
    ("es", "Llovía/_/VImp/0/root", "past Llovía Llovía simple"),
    ("es", "Es/ser/APres/2/cop tarde/_/J/0/root", "present Es Es copula"),
    ("es", "Ha/haber/APres/2/aux nevado/_/Part/0/root", "present Ha Ha perfect"),
    ("es", "Ha/haber/APast/2/aux salido/_/Part/0/root", "present Ha Ha perfect"),
    ("es", "Hubo/haber/APast/2/aux salido/_/Part/0/root", "past Hubo Hubo perfect"),
    ("es", "Fue/ser/APast/2/aux:pass pintado/_/Part/0/root", "past Fue Fue passive"),
    ("es", "Está/estar/APres/2/aux nevando/_/Ger/0/root", "present Está Está progressive"),
    ("es", "Pudo/poder/APast/2/aux nadar/_/Inf/0/root", "past Pudo Pudo auxiliary"),
    ("es", "Nevará/_/VFut/0/root", "future"),
    ("es", "Pasen/_/Sub/0/root", "subjunctive"),
    ("fr", "Il/_/N/2/nsubj pleuvait/_/VImp/0/root", "past pleuvait pleuvait simple"),
    ("fr", "Il/_/N/3/nsubj est/être/APres/3/cop tard/_/J/0/root", "present est est copula"),
    ("fr", "Il/_/N/3/nsubj a/avoir/APres/3/aux:tense neigé/_/Part/0/root", "past a neigé perfect-avoir"),
    ("fr", "Il/_/N/3/nsubj a/avoir/APres/3/aux:tense fait/_/VPres/0/root", "past a fait perfect-avoir"),
    ("fr", "Il/_/N/4/nsubj a/avoir/APres/4/aux été/être/APart/4/aux:pass peint/_/Part/0/root", "past a été perfect-avoir"),
    ("fr", "Il/_/N/3/nsubj est/être/APres/3/aux:tense tombé/_/Part/0/root", "past est tombé perfect-être"),
    ("fr", "Il/_/N/3/nsubj est/être/APres/3/aux:pass peint/_/Part/0/root", "present est est passive"),
    ("fr", "Il/_/N/3/nsubj fait/faire/APres/3/aux:caus rire/_/Inf/0/root", "present fait fait auxiliary"),
    ("fr", "Il/_/N/3/nsubj aura/avoir/AFut/3/aux:tense neigé/_/Part/0/root", "future"),
    ("fr", "Il/_/N/2/nsubj neigerait/_/Cnd/0/root", "conditional"),
    ("it", "Piove/_/VPres/0/root", "present Piove Piove simple"),
    ("it", "Era/essere/AImp/2/cop tardi/_/J/0/root", "past Era Era copula"),
    ("it", "Ha/avere/APres/2/aux nuotato/_/Part/0/root", "past Ha nuotato perfect-avere"),
    ("it", "È/essere/APres/2/aux caduto/_/Part/0/root", "past È caduto perfect-essere"),
    ("it", "È/essere/APres/3/aux:pass stato/essere/APart/3/aux:pass dipinto/_/Part/0/root", "past È stato perfect-stato"),
    ("it", "Si/si/X/3/expl è/essere/APres/3/aux:pass lavato/_/Part/0/root", "past è lavato perfect-essere"),
    ("it", "Si/si/X/3/expl:impers viene/venire/APres/3/aux:pass lavati/_/Part/0/root", "present viene viene passive"),
    ("it", "È/essere/APres/2/aux:pass dipinto/_/Part/0/root", "present È È passive"),
    ("it", "Va/andare/APres/2/aux dipinto/_/Part/0/root", "present Va Va auxiliary"),
    ("it", "Resti/_/You/0/root ?/_/X/1/punct", "present Resti Resti simple"),
    ("it", "Scrivi/_/You/0/root", "maybe imperative"),
    ("it", "Nuota/_/Order/0/root", "imperative"),
    ("de", "Es/_/N/2/nsubj regnete/_/VPast/0/root", "past regnete regnete simple"),
    ("de", "Ist/sein/APres/2/cop spät/_/J/0/root", "present Ist Ist copula"),
    ("de", "Wird/werden/APres/2/aux kommen/_/Inf/0/root", "future"),
    ("de", "Wird/_/APres/2/aux kommen/_/Inf/0/root", "no lemma"),
    ("de", "Wird/werden/APres/2/aux:pass verkauft/_/Part/0/root", "present Wird Wird passive"),
    ("de", "Wird/werden/APres/2/aux verkauft/_/Part/0/root werden/werden/AInf/2/aux:pass", "future"),
    ("de", "Verkauft/_/Part/0/root werden/werden/AInf/1/aux:pass wird/werden/APres/1/aux es/_/N/1/nsubj", "future"),
    ("de", "Wird/werden/APres/2/aux verkauft/_/Part/0/root worden/werden/APart/2/aux:pass sein/sein/AInf/2/aux", "future"),
    ("de", "Hat/haben/APres/2/aux gegessen/_/Part/0/root", "past Hat gegessen perfect-haben"),
    ("de", "Hat/haben/APres/2/aux kommen/_/Inf/0/root müssen/müssen/AInf/2/aux", "past Hat müssen perfect-infinitive"),
    ("de", "Hat/haben/APres/3/aux zu/zu/To/3/mark zahlen/_/Inf/0/root", "present Hat Hat auxiliary"),
    ("de", "Ist/sein/APres/2/aux gekommen/_/Part/0/root", "past Ist gekommen perfect-sein"),
    ("de", "Ist/sein/APres/2/aux:pass verkauft/_/Part/0/root", "present Ist Ist passive"),
    ("de", "Ist/sein/APres/2/aux:pass verkauft/_/Part/0/root worden/werden/APart/2/aux:pass", "past Ist worden perfect-worden"),
    ("de", "Konnte/können/APast/2/aux kommen/_/Inf/0/root", "past Konnte Konnte auxiliary"),
    ("de", "Wäre/sein/ASub/2/cop spät/_/J/0/root", "subjunctive"),
]  # fmt: skip


def write(path, *sentences):
    lines = []
    for sentence in sentences:
        for number, word in enumerate(sentence.split(), 1):
            form, lemma, tag, head, relation = word.split("/")
            upos, features = TAGS[tag]
            cells = str(number), form, lemma, upos, "_", features, head, relation, "_", "_"
            lines.append("\t".join(cells))
        lines.append("")
    path.write_text("\n".join(lines), encoding="utf-8")
    return path


def outcome(tmp_path, lang, sentence, **options):
    file = write(tmp_path / "a.conllu", sentence, "Oh/_/Order/0/root")
    labels = tense.label([file], lang, **options)
    labels.left_out["imperative"] -= 1
    found = [f"{s.tense} {s.carrier} {s.responsible} {s.rule}" for s in labels.sentences]
    return [*found, *labels.left_out.elements()]


@pytest.mark.parametrize(("lang", "sentence", "expected"), CASES)
def test_a_sentence(tmp_path, lang, sentence, expected):
    assert outcome(tmp_path, lang, sentence) == [expected]


@pytest.mark.parametrize("lang", LANGUAGES)
def test_every_rule_has_a_case(lang):
    tested = {case[2].split()[3] for case in CASES if case[0] == lang and case[2].count(" ") == 3}
    assert tested == {rule.name for rule in LANGUAGES[lang].rules if not rule.is_future}
    assert len(tested) >= 5


def test_the_option_for_perfects(tmp_path):
    spanish = "Ha/haber/APres/2/aux nevado/_/Part/0/root"
    italian = "È/essere/APres/2/aux caduto/_/Part/0/root"
    assert outcome(tmp_path, "es", spanish, perfect="past") == ["past Ha nevado perfect"]
    assert outcome(tmp_path, "it", italian, perfect="auxiliary") == ["present È È perfect-essere"]


@pytest.mark.parametrize(
    ("lang", "sentence"),
    [
        ("es", "ha/haber/APast/2/aux salido/_/Part/0/root"),
        ("fr", "a/avoir/APast/2/aux:tense neigé/_/Part/0/root"),
        ("it", "è/essere/APast/2/aux caduto/_/Part/0/root"),
        ("de", "hat/haben/APast/2/aux gegessen/_/Part/0/root"),
    ],
)
def test_a_present_auxiliary_that_is_marked_as_past(tmp_path, lang, sentence):
    assert outcome(tmp_path, lang, sentence, perfect="auxiliary")[0].startswith("present ")


def test_a_treebank_in_another_language(tmp_path, caplog):
    german = [sentence for lang, sentence, _ in CASES if lang == "de"]
    tense.label([write(tmp_path / "a.conllu", *german)], "de")
    assert not caplog.text
    tense.label([tmp_path / "a.conllu"], "en")
    assert "few of the auxiliaries of English occur" in caplog.text


def test_the_table_and_its_distractors(tmp_path, cli):
    sentence = (
        "Those/_/N/5/nsubj who/_/N/3/nsubj came/_/VPast/1/acl:relcl singing/_/Ing/3/advcl "
        "know/_/VPres/0/root who/_/N/7/nsubj won/_/VPast/5/ccomp and/_/X/10/cc "
        "are/be/APres/10/cop glad/_/J/5/conj"
    )
    printed = cli("tense", "label", write(tmp_path / "a.conllu", sentence), "--lang", "en")
    header, values = (line.split("\t") for line in printed.splitlines())
    expected = {"sent_id": "1", "tense": "present", "carrier": "know", "rule": "simple"}
    expected |= {"conflicts": "2", "agreeing": "1", "first_conflicts": "1", "last_conflicts": "0"}
    expected |= {"length": "10", "distance_from_end": "5", "clause_depth": "2", "subject_gap": "3"}
    assert dict(zip(header, values, strict=True)) == expected


def test_a_treebank_without_tense_features(tmp_path, cli):
    file = write(tmp_path / "a.conllu", "Ducks/_/N/2/nsubj swim/_/X/0/root")
    assert "has no tense features" in cli("tense", "label", file, "--lang", "en", fails=True)
