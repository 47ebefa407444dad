"""Sentences within their documents, and documents as trees."""

import numpy as np
import pytest
import torch

from hyperbolic import probes
from hyperbolic.probes.data import documents
from hyperbolic.probes.structural.runs.input_options import InputOptions
from hyperbolic.probes.structural.runs.inputs import Inputs
from tests.probes.support import row, sentence

TEXT = (
    f"# newdoc id = first\n{row(1, 'the', 2)}{row(2, 'cat')}\n{row(1, 'a')}{row(2, 'b', 1)}\n"
    f"# newdoc\n{row(1, 'cat')}\n"
)


@pytest.fixture
def file(tmp_path):
    (tmp_path / "t.conllu").write_text(TEXT)
    return tmp_path / "t.conllu"


def test_a_document_survives_the_loss_of_its_first_sentence(tmp_path):
    (tmp_path / "t").write_text(f"{row(1)}\n# newdoc id = x\n{row(1, head=7)}\n{row(1)}\n{row(1)}")
    found = documents.documents(probes.read_treebank(tmp_path / "t", skip_invalid=True).sentences)
    assert [(own[0].new_document, len(own)) for own in found] == [(None, 1), ("x", 2)]


def test_each_sentence_before_the_first_newdoc_is_a_document(file, tiny_model, caplog):
    file.write_text(f"{row(1)}\n{row(1)}\n{TEXT}")
    options = InputOptions(join_documents=True)
    inputs = Inputs({"dev": file}, probes.Encoder(tiny_model()), options=options)
    assert list(map(len, inputs.sentences["dev"])) == [2, 2, 5, 2]
    assert f"{file} has 2 sentence(s) before its first `# newdoc`" in caplog.text
    assert len(documents.documents([sentence([-1]), sentence([-1])])) == 1


@pytest.mark.parametrize("context", ["sentence", "document"])
@pytest.mark.parametrize("joins", [False, True])
def test_trees_and_vectors(file, tiny_model, context, joins):
    encoder = probes.Encoder(tiny_model())
    options = InputOptions(context=context, join_documents=joins)
    inputs = Inputs({"dev": [file, file]}, encoder, options=options)
    text = [["the", "cat", "a", "b"]] if context == "document" else [["the", "cat"], ["a", "b"]]
    expected = torch.cat(encoder.encode([*text, ["cat"]], [2]), 1)[0]
    parents = [[1, -1], [-1, 0], [-1]]
    if joins:
        parents, zero = [[1, 4, 4, 2, -1], [1, -1]], torch.zeros(1, 48)
        expected = torch.cat([expected[:4], zero, expected[4:], zero])
    assert [tree.parents for tree in inputs.sentences["dev"]] == parents * 2
    torch.testing.assert_close(inputs.vectors(2)["dev"], expected.repeat(2, 1))


@pytest.mark.parametrize("task", ["distance", "head"])
def test_a_run_on_long_documents(train, evaluate, splits, tmp_path, task):
    blocks = splits["train"].read_text().strip().split("\n\n")
    marked = ("# newdoc\n" * (n % 100 == 0) + block for n, block in enumerate(blocks))
    (path := tmp_path / "long.conllu").write_text("\n\n".join(marked) + "\n")
    flags = "--context", "document", "--join-documents", "--task", task
    results = train("--train", path, "--dev", path, *flags)
    assert results["config"]["inputs"]["dev"]["documents"] == 2
    assert evaluate(tmp_path / "run", path) == results["dev"]


def test_parse_reads_each_sentence_within_its_document(train, cli, splits, tmp_path):
    (path := tmp_path / "t.conllu").write_text("# newdoc\n" + splits["dev"].read_text())
    results = train("--train", path, "--dev", path, "--context", "document", "--task", "head")
    found = probes.parse(tmp_path / "run", sentences := probes.read_treebank(path).sentences)
    pairs = zip(*([w for s in own for w in s.words] for own in (found, sentences)), strict=True)
    is_right = [a.parent == b.parent for a, b in pairs]
    assert sum(is_right) / len(is_right) == results["dev"]["uas"]


def test_parse_finds_the_roots_of_a_probe_that_learned_joined_documents(train, splits, tmp_path):
    blocks = splits["train"].read_text().strip().split("\n\n")
    marked = ("# newdoc\n" * (n % 2 == 0) + block for n, block in enumerate(blocks))
    (path := tmp_path / "t.conllu").write_text("\n\n".join(marked) + "\n")
    train("--train", path, "--dev", path, "--join-documents", "--task", "head")
    words = [w.form for s in probes.read_treebank(path).sentences[:20] for w in s.words]
    (found,) = probes.parse(tmp_path / "run", [words])  # It has the main verbs of 20 sentences.
    assert [w.relation == "root" for w in found.words] == [p < 0 for p in found.parents]


def test_the_added_root_stands_for_the_root_of_a_sentence():
    task = probes.Head()
    task.relations = ["root", "obj", "root"]
    # Both words prefer the relation `root`, and the second one takes the added root as its head.
    predicted = np.array([[-1, -1, -9, 0, 5], [-1, -20, 0, 0, 5], [-9, -9, 0, 0, 0]], float)
    tree = task.tree(sentence([-1, 0]), task.without_added_root(predicted), np.ones(2, bool))
    assert [(word.parent, word.relation) for word in tree.words] == [(1, "obj"), (-1, "root")]


def test_a_sweep_of_joined_documents_has_a_report(small_sweep, file, tmp_path):
    flags = "--train", file, "--dev", file, "--layers", 1, "--controls", "none"
    assert small_sweep(*flags, "--join-documents", "--probes", "lorentz")["failed"] == []
    assert "[root]" in (tmp_path / "out/report.html").read_text()
    assert "other join documents" in small_sweep(*flags, "--probes", "lorentz", fails=True)


def test_mistakes(train, file, tmp_path):
    message = train("--context", "document", fails=True)
    assert "no `# newdoc` comments, which --context document" in message
    assert "which --join-documents needs" in train("--join-documents", fails=True)
    assert "must be one of sentence, document" in train("--context", "page", fails=True)
    data = "--train", file, "--dev", file, "--join-documents"
    assert "every root is the added one" in train(*data, "--task", "depth", fails=True)
    file.write_text("# newdoc\n" + f"{row(1)}\n" * 10_000)
    assert "has 10,001 words" in train(*data, fails=True)
