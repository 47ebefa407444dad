import pytest
import torch

from hyperbolic import probes
from hyperbolic.probes import InputError, tense
from hyperbolic.probes.tense import classifiers
from hyperbolic.probes.tense.settings import POOLINGS
from hyperbolic.probes.vectors.encoder import Encoder


def test_each_pooling_reads_its_word_at_each_layer(
    tense_run, splits, tiny_model, train, cli, tmp_path, monkeypatch
):
    train("--task", "depth", out="depth")
    train(out="distance")
    probed, predict = [], classifiers.predict
    monkeypatch.setattr(classifiers, "predict", lambda *a: probed.append(a[1]) or predict(*a))
    flags = "--layers", "1,3", "--pooling", ",".join(POOLINGS), "--depth", tmp_path / "depth"
    results = tense_run(*flags, "--json")

    labelled = tense.label([splits["train"]], "en").sentences
    text = [s.sentence.forms for s in labelled]
    parsed = probes.parse(tmp_path / "distance", text, depth=tmp_path / "depth")
    vectors = Encoder(str(tiny_model())).encode(text, [1, 3])
    assert all(s.sentence.forms[s.carrier_index] == s.carrier for s in labelled)
    words = {
        "mean": [slice(None)] * len(text),
        "first": [[0]] * len(text),
        "last": [[-1]] * len(text),
        "carrier": [[s.carrier_index] for s in labelled],
        "root": [[s.sentence.parents.index(-1)] for s in labelled],
        "predicted-root": [[s.parents.index(-1)] for s in parsed],
    }
    places = [(entry["layer"], entry["pooling"]) for entry in results["encoders"]]
    assert places == [(layer, pooling) for layer in (1, 3) for pooling in POOLINGS]
    for (layer, pooling), found in zip(places, probed, strict=True):
        pairs = zip(vectors, words[pooling], strict=True)
        rows = [own[layer // 2, at].mean(0) for own, at in pairs]
        torch.testing.assert_close(torch.from_numpy(found), torch.stack(rows))

    assert {e["pooling"] for e in results["summary"] if e["is_upper_bound"]} == {"carrier", "root"}
    assert "layer 1, root (upper bound)" in (tmp_path / "out/report.html").read_text("utf-8")
    assert (tmp_path / "out/figures/layers.svg").exists()
    cli("tense", "figure", tmp_path / "out", "--by-layer", "--out", tmp_path / "layers.png")
    assert sum(axes.axison for axes in tense.draw_figure([results]).axes) == len(POOLINGS)


def test_all_layers_and_the_depth_probe_take_one_pass(tense_run, train, tmp_path, monkeypatch):
    passes, encode = set(), Encoder.vectors_of
    monkeypatch.setattr(Encoder, "vectors_of", lambda *a: passes.add(tuple(a[3])) or encode(*a))
    tense_run("--layers", "0-2")
    assert passes == {(0, 1, 2)}
    train("--task", "depth", out="depth")
    passes.clear()
    monkeypatch.setenv("HYPERBOLIC_CACHE", str(tmp_path / "other cache"))
    rooted = "--pooling", "predicted-root", "--depth", tmp_path / "depth"
    tense_run("--layers", "1,3", *rooted, "--overwrite")
    assert passes == {(1, 2, 3)}


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--pooling max", "a pooling must be one of mean, first"),
        ("--pooling mean,mean", "pooling has an entry twice"),
        ("--pooling predicted-root", "needs --depth"),
        ("--pooling predicted-root --depth absent", "absent is not a run folder"),
        ("--layers 1,9", "has no layer 9"),
        ("--layer 1 --layers 2,3", "either --layer or --layers"),
        ("--seed 0 --seeds 1,2", "either --seed or --seeds"),
        ("--seeds 0-500", "at most 100"),
    ],
)
def test_a_bad_option(tense_run, tmp_path, flags, message):
    assert message in tense_run(*flags.split(), fails=True)
    assert not (tmp_path / "out").exists()


def test_a_distance_probe_predicts_no_root(tense_run, train, tmp_path):
    train()
    flags = "--pooling", "predicted-root", "--depth", tmp_path / "run"
    assert "a depth probe is needed" in tense_run(*flags, fails=True)


def test_a_table_has_no_carrier(tiny_model, tmp_path):
    (tmp_path / "a.tsv").write_text("".join(f"{'ab'[n % 2]}\tthe cat {n}\n" for n in range(40)))
    settings = tense.TenseSettings([str(tiny_model())], pooling=["carrier"])
    with pytest.raises(InputError, match="carrier needs a treebank"):
        tense.probe_table(tmp_path / "a.tsv", tmp_path / "out", settings)


def test_an_own_encoder_may_take_records_in_another_process(splits, tmp_path):
    @tense.TakesRecords
    def carriers_tense(records):
        carriers = (record.tree.words[record.carrier_index] for record in records)
        return [[word.features["Tense"] == "Past"] for word in carriers]

    def lengths(sentences):
        return [[len(words)] for words in sentences]

    settings = tense.TenseSettings([carriers_tense, lengths], probes=["logistic"])
    workers = probes.Workers(processes=2)
    results = tense.run(splits["train"], "en", tmp_path / "out", settings, workers=workers)
    first = results["encoders"][0]
    assert (first["name"], first["accuracy"]) == ("carriers_tense", 1)
