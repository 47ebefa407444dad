import numpy as np
import pytest

from hyperbolic.probes import InputError, tense
from hyperbolic.probes.tense import classifiers, outputs
from hyperbolic.probes.tense.encoders import bags
from hyperbolic.probes.tense.table import read_table
from tests.probes.support import read_csv
from tests.support import needs_gensim


@needs_gensim
def test_a_whole_run(splits, corpus, tiny_model, cli, tmp_path):
    out, model = tmp_path / "out", str(tiny_model())
    command = "tense", "run", *splits.values(), splits["dev"], "--lang", "en", "--corpus", corpus
    command += "--encoders", f"sif,srn,untrained-lstm,{model}"
    command += "--dims", "8,12", "--recurrent-dims", "6"
    results = cli(*command, "--epochs", 1, "--out", out, "--json")
    assert results == tense.load_results(out)
    assert [(e["name"], e["dim"], e["probe"]) for e in results["encoders"]] == [
        (name, dim, probe)
        for name, dim in [("sif", 8), ("sif", 12), ("srn", 6), ("untrained-lstm", 6), (model, 48)]
        for probe in ("logistic", "poincare")
    ]
    data = results["data"]
    assert data["left_out"]["duplicate"] == 30
    assert data["sentences"] + sum(data["left_out"].values()) == 290
    assert abs(data["train_past_share"] - data["test_past_share"]) < 0.03
    for entry in results["encoders"]:
        assert list(entry["distractors"]) == list(tense.DISTRACTORS)
        for rows in entry["distractors"].values():
            errors = sum(row["n"] * row["error"] for row in rows)
            assert errors / data["test"] == pytest.approx(1 - entry["accuracy"])
    items = read_table(out / "sentences.tsv")[0]
    assert not {i.group for i in items if i.is_train} & {i.group for i in items if not i.is_train}
    accuracies = [float(line["accuracy"]) for line in read_csv(out / "accuracy.csv")]
    assert accuracies == [entry["accuracy"] for entry in results["encoders"]]
    assert "--overwrite" in cli(*command, "--out", out, fails=True)
    cli("tense", "figure", out, out, "--out", tmp_path / "both.svg", "--distractor", "length")
    assert "<svg" in (tmp_path / "both.svg").read_text()


@needs_gensim
def test_a_killed_run_repeats_no_stage(splits, corpus, tmp_path, monkeypatch):
    def run():
        settings = tense.TenseSettings(["sum"], [8], probes=["logistic"])
        return tense.run(splits["train"], "en", tmp_path / "out", settings, corpus=corpus)

    with monkeypatch.context() as patch:
        patch.setattr(outputs, "tense_report", None)
        with pytest.raises(TypeError):
            run()
    monkeypatch.setattr(bags, "import_gensim", None)
    monkeypatch.setattr(classifiers, "regression", None)
    assert run() == tense.load_results(tmp_path / "out")


@needs_gensim
def test_the_papers_filter_drops_any_sentence_with_an_unknown_word(splits, corpus, tmp_path):
    corpus.write_text(corpus.read_text().replace("garden", "park").replace(" has ", " hath "))

    def left_out(known_words):
        settings = tense.TenseSettings(["sum"], [4], probes=["logistic"], known_words=known_words)
        out = tmp_path / known_words
        return tense.run(splits["train"], "en", out, settings, corpus=corpus)["data"]["left_out"]

    labelled = tense.label([splits["train"]], "en").sentences
    assert left_out("carrier") == {"unknown carrier": sum(s.carrier == "has" for s in labelled)}
    unknown = sum(bool({"garden", "gardens", "has"} & {*s.sentence.forms}) for s in labelled)
    assert left_out("all") == {"unknown word": unknown}


def count_colours(sentences):
    noise = np.random.default_rng(0).normal(size=(len(sentences), 5)) / 20
    return noise + [[c in words for c in ("red", "green", "blue", "", "")] for words in sentences]


def probe_table(tmp_path, content):
    (tmp_path / "a.tsv").write_text(content)
    settings = tense.TenseSettings([count_colours])
    return tense.probe_table(tmp_path / "a.tsv", tmp_path / "out", settings)


@pytest.mark.parametrize(
    ("header", "line"),
    [
        ("", "{label}\t{text}"),
        ("", "{split}\t{label}\textra\t{text}"),
        ("Text\tLabel\n", "{text}\t{label}"),
    ],
    ids=["plain", "SentEval", "header"],
)
def test_both_probes_learn_a_table_through_an_own_encoder(tmp_path, header, line):
    rows = [
        line.format(label=colour[0], text=f'"a {colour} thing {n}', split=split)
        for n, split in enumerate(["tr", "tr", "va", "te"] * 10)
        for colour in ("red", "green", "blue")
    ]
    results = probe_table(tmp_path, header + "\n".join(rows))
    assert [(e["name"], e["accuracy"]) for e in results["encoders"]] == [("count_colours", 1)] * 2
    assert results["data"]["test"] == (30 if "split" in line else 36)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "no sentences"),
        ("a one two\n", ":1: the row has 1 column"),
        ("a\tone\nb\n", ":2: the sentence is empty"),
        ("a\tone\n\ttwo\n", ":2: the label is empty"),
        ("tr\ta\tone\nxx\tb\ttwo\n", ":2: the split 'xx'"),
        ("a\tone\nA\ttwo\n", ":2: the label 'A' was 'a'"),
        ("past\tone\npast.\ttwo\n", ":2: the label 'past.' was 'past'"),
        ("a\tone\na\ttwo\n", "needs two labels"),
        ("tr\ta\tone\nte\tb\ttwo\n", "no training sentence has the label b"),
        ("tr\ta\tone\ntr\tb\ttwo\nte\tb\tsix\n", "too few"),
    ],
)
def test_a_bad_table(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        probe_table(tmp_path, content)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("", "needs a corpus"),
        ("--encoders lstm --corpus absent.txt", "absent.txt: No such file"),
        ("--dims 0", "at least 1"),
        ("--dims 1000000000", "at most 65,536"),
        ("--steps 0", "steps must be"),
        ("--epochs 99999999999999999999", "epochs must be at most"),
        ("--corpus-sentences 99999999999999999999", "must be at most"),
        ("--threads 99999999999999999999", "must be at most"),
        ("--dims 4,4", "twice"),
        ("--probes svm", "logistic, poincare"),
    ],
)
def test_a_bad_option(splits, cli, tmp_path, flags, message):
    command = "tense", "run", splits["dev"], "--lang", "en", "--out", tmp_path / "out"
    assert message in cli(*command, *flags.split(), fails=True)
    assert not (tmp_path / "out").exists()


@pytest.mark.full
@needs_gensim
def test_the_demo(cli, tmp_path):
    assert "synthetic" in cli("tense", "demo", "--out", tmp_path / "out")
    assert (tmp_path / "out/figure.png").stat().st_size > 10_000
