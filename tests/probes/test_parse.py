import numpy as np
import pytest

import hyperbolic
from hyperbolic import probes
from hyperbolic.probes.parsing import tree_of


@pytest.fixture
def runs(splits, tiny_model, tmp_path):
    for task in "distance", "depth":
        settings = probes.Settings(str(tiny_model()), 2, task=task, rank=4, epochs=1)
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

    assert [s.forms for s in parse("The cat didn't sleep. Why?")] == [
        ["The", "cat", "did", "n't", "sleep", "."],
        ["Why", "?"],
    ]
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
