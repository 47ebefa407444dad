import numpy as np
import pytest

from hyperbolic.probes import InputError, tense
from hyperbolic.probes.tense import classifiers, diagnostics
from hyperbolic.probes.tense.encoders import bags
from hyperbolic.probes.tense.splits import Split
from tests.probes.support import edit_json, read_csv
from tests.support import needs_gensim


def nothing(sentences):
    return np.ones((len(sentences), 2))


@tense.TakesRecords
def answers(records):
    return [[record.label == "past", len(record.words)] for record in records]


def study(splits, out, encoders, **settings):
    settings = tense.TenseSettings(encoders, probes=["logistic"], **settings)
    return tense.run(splits["train"], "en", out, settings)


def test_one_large_fold_does_not_choose_the_strength():
    """Its form is always of the commonest class, and looks like the other class."""
    random = np.random.default_rng(0)
    groups = np.concatenate([np.zeros(700, int), np.arange(1, 2001) // 4 + 1])
    classes = np.where(groups == 0, 0, groups % 5 < 2).astype(int)
    looks = np.where(groups == 0, 0.9, classes) + random.normal(0, 0.35, len(groups))
    is_train = groups < 380
    found = classifiers.predict("logistic", looks[:, None], classes, groups, is_train, 0)
    assert found["choice"] > 0.003
    assert found["predicted"][classes[~is_train] == 1].mean() > 0.1


@pytest.mark.parametrize(
    ("won", "lost", "expected"),
    [
        (0, 0, ["gives one class to every test sentence", "does not beat the majority"]),
        (9, 9, ["does not beat the majority"]),
        (12, 9, ["does not beat the majority by more than chance"]),
        (4, 0, ["does not beat the majority by more than chance"]),
        (5, 0, []),
        (30, 9, []),
    ],
)
def test_the_warnings(won, lost, expected):
    truth = np.repeat([0, 1], [60, 40])
    predicted = np.concatenate([np.arange(60) < lost, np.arange(40) < won]).astype(int)
    assert diagnostics.warnings_of(predicted, Split(0, None, truth, truth == 0, {}), {}) == expected


def test_a_probe_that_gives_one_class_is_marked_everywhere(splits, tmp_path):
    tmp_path /= "out"
    results = study(splits, tmp_path, [nothing, answers])
    blind, seeing = results["encoders"]
    assert (blind["balanced_accuracy"], seeing["balanced_accuracy"]) == (0.5, 1)
    assert "one class" in blind["warnings"][0]
    assert (seeing["warnings"], seeing["pooling"]) == ([], None)
    assert [entry["is_sound"] for entry in results["summary"]] == [False, True]
    for name in "accuracy.csv", "distractors.csv":
        marked = {(row["name"], bool(row["warnings"])) for row in read_csv(tmp_path / name)}
        assert marked == {("nothing", True), ("answers", False)}
    assert "It supports no conclusion" in (tmp_path / "report.html").read_text("utf-8")
    assert [bool(axes.patches) for axes in tense.draw_figure([results]).axes] == [False, True]


def test_an_earlier_releases_results_are_judged_too(splits, tmp_path):
    tmp_path /= "out"
    results = study(splits, tmp_path, [nothing, answers])
    for entry in *results["encoders"], *results["summary"]:
        for key in "is_sound", "warnings", "pooling", "layer", "is_upper_bound", "seed":
            entry.pop(key, None)
    del results["config"]["language"]
    edit_json(tmp_path / "results.json", **results)
    figure = tense.draw_figure([tense.load_results(tmp_path)])
    assert [bool(axes.patches) for axes in figure.axes] == [False, True]


def test_the_rises_of_the_one_sound_run_claim_no_spread_over_seeds(splits, tmp_path, monkeypatch):
    monkeypatch.setattr(diagnostics, "warnings_of", lambda _, split, __: ["fails"] * split.seed)
    (summary,) = study(splits, tmp_path / "out", [answers], seeds=[0, 1])["summary"]
    assert summary["interval"] == "across sentences and seeds"
    assert summary["distractors_interval"] == "across sentences"
    rows = read_csv(tmp_path / "out/distractors.csv")
    assert {row["interval"] for row in rows} == {"across sentences"}


def test_a_message_counts_the_sentences_that_the_corpus_loses(splits, corpus, tmp_path, caplog):
    corpus.write_text("".join(corpus.read_text().splitlines(keepends=True)[:25]))
    settings = tense.TenseSettings([answers], probes=["logistic"])
    data = tense.run(splits["train"], "en", tmp_path / "out", settings, corpus=corpus)["data"]
    lost = data["left_out"]["unknown carrier"]
    assert f"{lost} of the {lost + data['sentences']} labelled sentences are left" in caplog.text


def test_each_file_of_word_vectors_is_named_in_its_row(tense_run, corpus, tmp_path):
    words, files = sorted(set(corpus.read_text().lower().split())), ["a.txt", "b.txt"]
    for name in files:
        (tmp_path / name).write_text("".join(f"{word} {len(word)} 0.5 1\n" for word in words))
    vectors = [part for name in files for part in ("--vectors", tmp_path / name)]
    tense_run("--corpus", corpus, "--encoders", "mean", *vectors)
    rows = read_csv(tmp_path / "out/accuracy.csv")
    assert [row["vectors"] for row in rows] == [str(tmp_path / name) for name in files]


def test_an_encoder_outside_a_list_is_refused():
    with pytest.raises(InputError, match="encoders must be a list, got the function nothing"):
        tense.TenseSettings(nothing)


def test_the_command_prints_no_rise_of_an_unsound_probe(tense_run, corpus):
    printed = tense_run("--corpus", corpus, "--encoders", "untrained-lstm", "--dims", 1)
    assert printed.splitlines()[2].endswith("unsound: no conclusion")
    assert "does not beat the majority" in printed


@needs_gensim
def test_each_seed_repeats_the_split_and_the_training(tense_run, corpus, tmp_path, monkeypatch):
    def run(*flags):
        flags += "--corpus", corpus, "--dims", 8, "--encoders", "sif"
        return tense_run(*flags, "--overwrite", "--json")

    alone = [run("--seed", seed)["encoders"][0] for seed in (3, 4)]
    results = run("--seeds", "3-4")
    assert results["encoders"] == alone
    (summary,) = results["summary"]
    assert summary["accuracy"] == pytest.approx(np.mean([entry["accuracy"] for entry in alone]))
    assert summary["interval"] == "across sentences and seeds"
    rows = read_csv(tmp_path / "out/sentences.tsv", delimiter="\t")
    assert any(row["split"] != row["seed 4"] for row in rows)

    seeds, skipgram = set(), bags.skipgram
    monkeypatch.setattr(bags, "skipgram", lambda *given: seeds.add(given[2]) or skipgram(*given))
    assert run("--seeds", "3,4", "--encoder-seed", 3)["encoders"][0] == alone[0]
    assert seeds == {3}


def test_without_standardising_a_faint_coordinate_is_lost(splits, tmp_path):
    @tense.TakesRecords
    def faint(records):
        return np.array(answers(records)) * [1e-6, 1]

    found = [study(splits, tmp_path / str(s), [faint], standardise=s) for s in (True, False)]
    assert [results["summary"][0]["is_sound"] for results in found] == [True, False]
