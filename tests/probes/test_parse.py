import unicodedata

import numpy as np
import pytest
from hypothesis import given, strategies

import hyperbolic
from hyperbolic import probes
from hyperbolic.probes.data.sentences import untagged


def tree_of(name, forms, distances, depths):
    sentence = untagged(name, forms)
    counts = np.array([not word.is_punctuation for word in sentence.words])
    return probes.Distance().tree(sentence, distances, counts, depths)


@pytest.fixture
def runs(splits, tiny_model, tmp_path):
    for task in "distance", "depth":
        settings = probes.RunSettings(str(tiny_model()), 2, task=task, rank=4, epochs=1)
        probes.train(settings, {"train": splits["dev"], "dev": splits["dev"]}, tmp_path / task)
    return tmp_path / "distance", tmp_path / "depth"


def test_true_distances_and_depths_give_the_true_tree(splits):
    for sentence in probes.read_treebank(splits["dev"]).sentences:
        gold = hyperbolic.Trees(sentence.parents)
        found = tree_of("1", sentence.forms, gold.path_lengths().numpy(), gold.depths.numpy())
        assert found.parents == sentence.parents


def test_without_depths_the_root_is_the_centre():
    chain = abs(np.arange(6) - np.arange(6)[:, None])
    assert tree_of("1", [*"abcde."], chain, None).parents == [1, 2, -1, 2, 3, 4]
    assert tree_of("1", [*"?!?"], chain[:3, :3], None).parents == [1, -1, 1]


def test_text_tokens_and_treebanks_become_valid_conllu(cli, runs, splits, tmp_path):
    def parse(*arguments):
        (tmp_path / "out").write_text(cli("parse", runs[0], *arguments))
        return probes.read_treebank(tmp_path / "out").sentences

    found = [s.forms for s in parse("The cat didn't sleep. Why?")]
    assert found == [["The", "cat", "did", "n't", "sleep", "."], ["Why", "?"]]
    assert len(parse("a " * 300)[0]) == 300
    (tmp_path / "tokens.txt").write_text("e-mail # _ 猫\r\n\r\n.\r\n", "utf-16")
    assert [s.forms for s in parse(tmp_path / "tokens.txt")] == [["e-mail", "#", "_", "猫"], ["."]]

    gold = probes.read_treebank(splits["test"]).sentences
    pairs = list(zip(parse(splits["test"], "--depth", runs[1]), gold, strict=True))
    roots = [a.parents.index(-1) == b.parents.index(-1) for a, b in pairs]
    edges = [
        a.parents[at] == word.parent or a.parents[word.parent] == at
        for a, b in pairs
        for at, word in enumerate(b.words)
        if word.parent >= 0 and not word.is_punctuation
    ]
    assert np.mean(edges) == probes.evaluate(runs[0], splits["test"])["uuas"]
    assert np.mean(roots) == probes.evaluate(runs[1], splits["test"])["root"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("그는 학교에 간다. 나는 집에 있다.", "그는 학교에 간다 .|나는 집에 있다 ."),
        ("“well—no”", "“ well — no ”"),
        ("He didn\u2019t. «Why?»", "He did n\u2019t .|« Why ? »"),
        ("น้ำ ไม่ใช่ ข้าว", "น้ำ ไม่ใช่ ข้าว"),
        ("من می\u200cخواهم\u061f بله.", "من می\u200cخواهم \u061f|بله ."),
        ("यह किताब है। वह पढ़ता है।", "यह किताब है ।|वह पढ़ता है ।"),
        ("我看。你看。", "我 看 。|你 看 。"),
        ("soft\xadware 👩\u200d🚀! DOTMULTI...", "soft\xadware 👩\u200d🚀 !|DOTMULTI ..."),
    ],
)
def test_text_keeps_its_characters_in_whole_words(text, expected):
    assert probes.read_words(text) == [sentence.split() for sentence in expected.split("|")]


@pytest.mark.parametrize("lang", ["zh", "yue", "en"])
def test_chinese_is_cut_into_sentences_of_characters(lang):
    found = probes.read_words("我们知道谁赢了。他来了。", lang=lang)
    assert found == [list("我们知道谁赢了。"), list("他来了。")]


@given(strategies.text(strategies.characters(exclude_categories=["Cc", "Cs"]), min_size=1))
def test_no_character_is_lost_or_changed(text):
    words = probes.read_words(f"A {text}", "text")
    solid = "".join(unicodedata.normalize("NFC", f"A {text}").split())
    assert "".join(word for sentence in words for word in sentence) == solid


def test_the_users_text_keeps_its_spacing(cli, runs, tmp_path):
    (tmp_path / "out").write_text(out := cli("parse", runs[0], "I don't know, Sam.  Go\taway"))
    first, second = (block.split("\n") for block in out.strip().split("\n\n"))
    assert (first[1], second[1]) == ("# text = I don't know, Sam.", "# text = Go away")
    no_space, misc = "SpaceAfter=No", [line.split("\t")[9] for line in first[2:]]
    assert misc == ["_", no_space, "_", no_space, "_", no_space, r"SpacesAfter=\s\s"]
    assert probes.read_treebank(tmp_path / "out").sentences[1].passage.text == "Go\taway "


def test_a_spreadsheets_quotes_are_not_tokens(tmp_path):
    (tmp_path / "a").write_text('"Yes , now"\n"He said "" go """\nNo\n')
    (tmp_path / "b").write_text('Yes , now\nHe said " go "\nNo\n')
    assert probes.read_words(str(tmp_path / "a")) == probes.read_words(str(tmp_path / "b"))


@pytest.mark.parametrize("head", ["_", "0"])
def test_a_treebank_keeps_all_but_its_heads_and_relations(cli, runs, tmp_path, head):
    lines = ["# newdoc", "# sent_id = mine", "# text = cannot  go", "1-2 cannot _ _ _ _ _ _ _ _"]
    lines += [f"{i} {w} {w} AUX MD A=b {head} x 0:e SpaceAfter=No" for i, w in enumerate("abc", 1)]
    lines = [line if line[0] == "#" else line.replace(" ", "\t") for line in lines]
    (tmp_path / "in.conllu").write_text("\n".join(lines))
    (tmp_path / "out").write_text(written := cli("parse", runs[0], tmp_path / "in.conllu"))

    def others(line):
        return line.split("\t")[:6] + line.split("\t")[8:]

    assert list(map(others, written.strip().split("\n"))) == list(map(others, lines))
    (expected,) = probes.parse(runs[0], [list("abc")])
    assert probes.read_treebank(tmp_path / "out").sentences[0].parents == expected.parents


def test_a_picture_and_the_mistakes(cli, runs, tmp_path):
    def message(*arguments):
        return cli("parse", *arguments, fails=True)

    cli("parse", runs[0], "$x$ <b> ok", "--input", "tokens", "--out", tmp_path / "t.svg")
    assert ">$x$<" in (tmp_path / "t.svg").read_text()
    assert "--overwrite" in message(runs[0], "a", "--out", tmp_path / "t.svg")
    assert "60 words at most" in message(runs[0], "a " * 61, "--out", tmp_path / "t.pdf")
    assert "no such file" in message(runs[0], "sentences.txt")
    assert "has no words" in message(runs[0], " ")
    assert "where a distance probe is needed" in message(runs[1], "a")
    assert "where a depth probe is needed" in message(runs[0], "a", "--depth", runs[0])
