import re

import pytest

from hyperbolic.probes import InputError, tense
from hyperbolic.probes.data.language_file import SHIPPED
from hyperbolic.probes.tense.labels.languages import language
from tests.probes.tense.test_labels import write
from tests.support import ROOT

SMALLEST = 'name = "Mine"\nperfect = "past"\n[[rules]]\nname = "simple"\nrelations = ["head"]\n'


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("code", SHIPPED)
def test_a_copy_of_a_shipped_file_is_the_same_language(tmp_path, code, encoding):
    text = SHIPPED[code].read_text("utf-8").replace("\n", "\r\n")
    (tmp_path / "copy.toml").write_bytes(text.encode(encoding))
    assert language(tmp_path / "copy.toml") == tense.LANGUAGES[code]


def test_the_manuals_sixth_language(tmp_path, cli):
    manual = (ROOT / "docs/guides/languages.md").read_text("utf-8")
    (tmp_path / "nl.toml").write_text(re.search(r"```toml\n(.*?)```", manual, re.S)[1], "utf-8")
    file = write(
        tmp_path / "a.conllu",
        "Heeft/hebben/APres/2/aux gegeten/_/Part/0/root",
        "Zal/zullen/APres/2/aux komen/_/Inf/0/root",
        "Wordt/worden/APres/2/aux:pass verkocht/_/Part/0/root",
    )
    rows = cli("tense", "label", file, "--lang", tmp_path / "nl.toml").splitlines()[1:]
    assert [row.split("\t")[1:3] for row in rows] == [["past", "Heeft"], ["present", "Wordt"]]


def test_a_study_names_its_language_and_needs_the_file_no_more(tense_run, corpus, tmp_path):
    (file := tmp_path / "xx.toml").write_text(SMALLEST)
    flags = "--corpus", corpus, "--encoders", "untrained-lstm", "--dims", 4
    config = tense_run("--lang", file, *flags, "--json")["config"]
    assert (config["lang"], config["language"]) == ("xx", "Mine")
    assert config["inputs"]["language"][0]["path"] == str(file)
    file.unlink()
    figure = tense.draw_figure([tense.load_results(tmp_path / "out")])
    assert figure.legends[0].get_texts()[0].get_text() == "Mine"


def test_a_program_may_add_a_language(tmp_path, monkeypatch):
    added = tense.Language("Mine", "past", (tense.Rule("plain", "", "head"),))
    monkeypatch.setitem(tense.LANGUAGES, "xx", added)
    labels = tense.label([write(tmp_path / "a.conllu", "Ran/_/VPast/0/root")], "xx")
    assert [s.rule for s in labels.sentences] == ["plain"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "name is missing"),
        (SMALLEST.replace("Mine", ""), "name is empty"),
        ('code = "nl."\n' + SMALLEST, "code must be a language's code"),
        ("name = Mine", "not valid TOML"),
        (SMALLEST.replace('"past"', '"present"'), "perfect must be one of past, auxiliary"),
        (SMALLEST.replace("[[rules]]", "[rules]"), r"rules must be tables, each under \[\[rules"),
        (SMALLEST.replace('["head"]', "[]"), "relations is empty"),
        (SMALLEST.replace('["head"]', "[1]"), "relations must be a list of words"),
        (SMALLEST.replace("head", "root"), "relations must be one of head, .*got 'root'"),
        (SMALLEST + 'lemma = ["be"]', r"\[\[rules\]\] 1: .*'lemma'; did you mean lemmas"),
        (SMALLEST + 'present_forms = ["is"]', r"belongs to the last \[table\] above it"),
        (SMALLEST + 'governs = "supine"', "governs must be one of participle"),
        (SMALLEST + 'is_perfect = "yes"', "is_perfect must be true or false"),
        (SMALLEST + "is_perfect = true\nis_future = true", "both a perfect and a future"),
        (SMALLEST + '[spelling]\nbefore_moses = [["(", ""]]', "is no substitution"),
        (SMALLEST + '[spelling]\nafter_moses = ["a", "b"]', r"list of \[pattern, replacement\]"),
        (SMALLEST + "[spelling.contractions]\nim = 1", "contractions: im must be text"),
    ],
)
def test_a_fault_in_the_file_is_named(tmp_path, text, message):
    (tmp_path / "xx.toml").write_text(text)
    with pytest.raises(InputError, match=f"xx.toml.*{message}"):
        language(tmp_path / "xx.toml")


@pytest.mark.parametrize(
    ("lang", "message"),
    [("nl", "one of en, es, fr, it, de, or a TOML file"), ("a.toml", "No such")],
)
def test_a_language_that_is_not_there(splits, cli, lang, message):
    assert message in cli("tense", "label", splits["dev"], "--lang", lang, fails=True)
