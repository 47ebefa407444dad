from itertools import combinations, starmap
from xml.etree import ElementTree

import pytest
import torch
from playwright.sync_api import sync_playwright

import hyperbolic
from hyperbolic import probes
from hyperbolic.probes import tense
from hyperbolic.probes.data.sentences import untagged
from hyperbolic.probes.report import disc, files
from hyperbolic.probes.tense.table import read_table
from tests.probes.support import read_csv, row
from tests.support import need_program

WORDS = ["<script>alert(1)</script>", "$x$", "=1+1", "猫", "كتاب", "a&b", "]]>", "$\\frac$"]


def overlap(*texts):
    a, b = (text.bounding_box() for text in texts)
    axes = ("x", "width"), ("y", "height")
    return all(a[at] < b[at] + b[size] and b[at] < a[at] + a[size] for at, size in axes)


def look_at(path):
    """The text of the page and of each figure, in a browser, which must do nothing else."""
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=need_program("chromium"))
        page, events = browser.new_page(offline=True), []
        for event in "dialog", "pageerror", "console", "request":
            page.on(event, lambda what: events.append(getattr(what, "url", what)))
        page.goto(path.as_uri())
        assert events == [path.as_uri()]
        assert page.locator("script").count() == 0
        figures = {}
        for figure in page.locator("figure").all():
            assert figure.locator("svg").bounding_box()["height"] > 100
            if figure.get_attribute("id").endswith("-disc"):
                assert not any(starmap(overlap, combinations(figure.locator("text").all(), 2)))
            figures[figure.get_attribute("id")] = figure.locator("text").all_text_contents()
        return page.locator("body").text_content(), figures


def test_a_sweeps_report_keeps_words_as_text(cli, splits, tiny_model, tmp_path):
    lines = [row(i, word, i - 1).split("\t") for i, word in enumerate([*WORDS, "\x01"], 1)]
    text = "".join("\t".join([*cells[:7], cells[1], *cells[8:]]) for cells in lines)
    (tmp_path / "odd.conllu").write_text("# sent_id = <script>1</script>\n" + text)
    data = "--train", splits["dev"], "--dev", tmp_path / "odd.conllu", "--transfer", splits["test"]
    grid = "--layers", 1, "--ranks", "2,4", "--tasks", "distance,depth", "--epochs", 1
    grid += "--initial-scales", 1
    out = tmp_path / "out"
    printed = cli("sweep", *data, *grid, "--model", tiny_model(), "--workers", 1, "--out", out)
    assert "left-to-right chain" in printed

    page, figures = look_at(out / "report.html")
    assert all(text in page for text in ("Sentence <script>1</script>", "untrained model", "Depth"))
    assert {"distance-by-layer", "distance-by-rank", "depth-by-length"} <= figures.keys()
    for name in "distance-{}", "distance-{}-distances", "distance-{}-disc", "depth-{}":
        name = name.format("sentence1")
        saved = ElementTree.parse(out / "figures" / f"{name}.svg").getroot().itertext()
        assert {*WORDS[1:], WORDS[0][:23] + "…"} <= set(figures[name]) & set(saved)
    values = {line["value"] for line in read_csv(out / "breakdown.csv")}
    assert {"'=1+1", "猫", "$x$"} <= values


def test_the_tense_study_has_the_same_report(tmp_path):
    labels = "=1+1", "<script>"
    (tmp_path / "t.tsv").write_text("".join(f"{labels[n % 2]}\t={n} x\n" for n in range(40)))

    def parity(sentences):
        return [[int(words[0][1:]) % 2] for words in sentences]

    settings, out = tense.TenseSettings([parity], probes=["logistic"]), tmp_path / "out"
    tense.probe_table(tmp_path / "t.tsv", out, settings, figures=["pdf"])
    page, figures = look_at(out / "report.html")
    assert "labels: <script>" in page
    assert "parity" in figures["length"]
    assert (out / "figures/length.pdf").read_bytes().startswith(b"%PDF")
    assert "\t=" not in (out / "sentences.tsv").read_text()
    assert {item.label for item in read_table(out / "sentences.tsv")[0]} == set(labels)


def test_a_missing_font_is_one_message(monkeypatch, caplog, recwarn, tmp_path):
    monkeypatch.setattr(files, "_family_with", lambda _: None)
    files._say_that_a_font_is_missing.cache_clear()
    sentences = [untagged("1", "그는간").with_tree([-1, 0, 1], ["dep"] * 3)]
    probes.save_trees(sentences, tmp_path / "a.svg")
    assert not caplog.text
    for name in "a.png", "a.pdf":
        probes.save_trees(sentences, tmp_path / name)
    assert [line[:17] for line in caplog.messages] == ["No installed font"]
    assert not recwarn


@pytest.mark.parametrize("width", [1, 2, 5])
def test_points_in_a_plane_keep_their_distances_in_the_disc(width):
    tangents = torch.randn(9, min(width, 2), dtype=torch.float64)
    points = hyperbolic.expmap0(torch.nn.functional.pad(tangents, (0, width - tangents.shape[1])))
    found, expected = map(hyperbolic.cdist, (disc.flatten(points), points))
    torch.testing.assert_close(found, expected, rtol=0, atol=1e-9 if width <= 2 else 0.03)


def test_an_edge_is_a_geodesic():
    x, y = torch.tensor([[0.9, 0.0], [-0.2, 0.8]], dtype=torch.float64)
    line = disc.geodesic(x, y)
    torch.testing.assert_close(line[[0, -1]], torch.stack([x, y]))
    torch.testing.assert_close(hyperbolic.dist(line[1:], line[:-1]).sum(), hyperbolic.dist(x, y))
