"""Source code in `parse`, and its trees in pictures."""

from dataclasses import replace

import numpy as np
import pytest
from matplotlib.colors import to_hex

from hyperbolic import Trees, probes
from hyperbolic.probes.report import arcs, listing
from hyperbolic.probes.report.words import MISSED, RIGHT, WRONG
from tests.probes.support import ONE_RUN, read_csv


@pytest.fixture
def run(train, code, tiny_model, tmp_path):
    train("--train", code["train"], "--dev", code["dev"], "--model", tiny_model("roberta"))
    return tmp_path / "run"


def test_parse_reads_source_code_as_training_read_it(cli, run, code, tmp_path):
    (gold,) = probes.read_treebank(code["dev"]).sentences
    (tmp_path / "out").write_text(cli("parse", run, tmp_path / f"{gold.forms[1]}.py"))
    (found,) = probes.read_treebank(tmp_path / "out").sentences
    assert found.passage == gold.passage
    probes.evaluate(run, code["dev"], predictions=tmp_path / "scored.csv")
    heads = [int(line["predicted_head"]) - 1 for line in read_csv(tmp_path / "scored.csv")]
    assert found.parents == heads
    assert probes.parse(run, [replace(gold, passage=None)])[0].parents != heads
    (inline,) = probes.parse(run, probes.read_code(gold.passage.text, "python"))
    assert inline.parents == heads


def test_a_picture_of_code_and_the_mistakes(cli, run, tmp_path):
    def message(*arguments):
        return cli("parse", run, *arguments, fails=True)

    source, picture = 'x = "<b>$a$" + 猫\n' * 100, tmp_path / "t.svg"
    cli("parse", run, source, "--lang", "python", "--unit", "file", "--out", picture)
    assert "(the first 400 of 500 tokens)" in picture.read_text()
    assert '>"&lt;b&gt;$a$"<' in picture.read_text()
    assert "has no function: pass --unit file" in message("x = 1", "--lang", "python")
    assert "has no tokens" in message("# x", "--lang", "python")
    assert "as python: syntax error" in message("def (", "--lang", "python")
    assert "language in --lang" in message("x = 1", "--input", "code")
    assert "no such file" in message("missing.py")
    many = ("def f():\n" + "  x\n" * 50) * 8, "--lang", "python", "--out", tmp_path / "t.png"
    assert "400 lines of code at most" in message(*many)


def test_a_listing_has_the_codes_lines_and_the_edges_found_and_missed(code):
    (gold,) = probes.read_treebank(code["dev"]).sentences
    parents = gold.parents
    parents[-2] = 0  # The last number moves from its sign to `def`.
    (axes,) = arcs.unlabelled(gold, Trees(parents).path_lengths().numpy()).axes
    counts = {to_hex(lines.get_color()[0]): len(lines.get_segments()) for lines in axes.collections}
    assert counts == {RIGHT: len(listing.dependencies(gold)) - 1, WRONG: 1, MISSED: 1}
    places = {text.get_text(): text.get_position() for text in axes.texts}
    assert [places[word] for word in ("def", "if", "return")] == [(1.5, 0), (5, 1), (11, 2)]
    assert places["4"][1] == 2  # The comment's line is left out, and the numbers show that.


def test_a_long_line_wraps_and_a_long_tree_is_cut(code):
    (tree,) = probes.read_code(f"x = [{'item, ' * 2500}]", "python", "file")
    tree = tree.with_tree(np.arange(-1, len(tree) - 1).tolist(), ["dep"] * len(tree))
    for figure in listing.parses([tree]), arcs.labelled(tree, tree):
        assert max(figure.get_size_inches()) < 12
        assert len(figure.axes[0].texts) == listing.MOST_TOKENS_SHOWN + 1


def test_a_sweeps_report_lists_the_code(small_sweep, code, tmp_path):
    small_sweep("--train", code["train"], "--dev", code["dev"], *ONE_RUN)
    assert "tokens)" in (tmp_path / "out/figures/distance-sentence1.svg").read_text()
