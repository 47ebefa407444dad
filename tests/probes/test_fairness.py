"""Starts, soundness, seeds, and several models in little room."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy import stats

from hyperbolic import probes
from hyperbolic.probes.store.output_folder import OutputFolder
from hyperbolic.probes.structural.scoring import intervals
from hyperbolic.probes.sweeps import analysis, jobs
from tests.probes.support import ONE_RUN, modification_times, read_csv


def test_the_lorentz_probe_is_the_poincare_probe_without_its_clip():
    lorentz, poincare = (
        probes.RunSettings(None, 0, kind, rank=4, curvature=0.5).new_probe(10).double()
        for kind in ("lorentz", "poincare")
    )
    vectors = torch.randn(7, 10, dtype=torch.float64)
    torch.testing.assert_close(lorentz.answer(vectors), poincare.answer(vectors))
    assert lorentz.answer(1000 * vectors).max() > 2 * poincare.answer(1000 * vectors).max()


def test_the_initial_scale_is_of_p_alone_and_rms_is_part_of_the_probe(train, tmp_path):
    usual, small = (probes.RunSettings(None, 0, initial_scale=s).new_probe(9) for s in (1, 0.01))
    torch.testing.assert_close(small.projection * 100, usual.projection)
    assert torch.equal(small.transform, usual.transform)
    train("--normalize", "rms", "--probe", "euclidean")
    probe, vectors = probes.load_run(tmp_path / "run").probe, 50 * torch.randn(5, 48)
    unit = vectors / vectors.square().mean(1, keepdim=True).sqrt()
    torch.testing.assert_close(probe(vectors), unit @ probe.projection / 2)


def test_each_setting_has_the_start_that_is_best_on_dev(small_sweep, tmp_path):
    options = "--initial-scales", "1,0.01", "--extra-seeds", 1, "--layers", 1, "--losses", "l1"
    results = small_sweep(*options)
    runs = read_csv(tmp_path / "out/results.csv")
    assert len(results["compared"]) == 5
    for row in results["compared"]:
        keys = "probe", "layer", "untrained"
        own = [run for run in runs if all(run[key] == str(row[key]) for key in keys)]
        first = {float(r["initial_scale"]): float(r["dev_uuas"]) for r in own if r["seed"] == "0"}
        assert first.keys() == {1, 0.01}
        assert first[row["initial_scale"]] == max(first.values())
        second = [float(r["initial_scale"]) for r in own if r["seed"] == "1"]
        assert second == [row["initial_scale"]]

    # After two epochs nothing has settled.
    assert any("still fell" in warning for warning in results["warnings"])
    assert [text[:21] for text in results["findings"]["distance"]] == ["No conclusion on bert"]
    assert all(row["uuas"] is None for row in results["clip_share"])
    page = (tmp_path / "out/report.html").read_text()
    assert "(unsound)" in page
    assert "The clip alone" not in page


def test_with_equal_sentences_the_interval_is_students_over_seeds():
    ones = np.ones(50)
    seeds = [
        probes.Scores("distance", np.full(50, 11), found * ones, 100 * ones, ones / 2, ones)
        for found in (50, 52, 51, 55, 49)
    ]
    found = intervals.estimate("x", intervals.resampled_with(seeds, "a")[:, 0])
    half = stats.t.ppf(0.975, 4) * stats.sem([0.5, 0.52, 0.51, 0.55, 0.49])
    assert (found["x_high"] - found["x_low"]) / 2 == pytest.approx(half, rel=0.15)


def test_a_sweep_gains_a_model_and_compares_them(small_sweep, cli, splits, tiny_model, tmp_path):
    flags = "--probes", "euclidean", "--controls", "layer0", "--layers", 1
    flags += "--normalize", "none,rms", "--model", tiny_model()
    small_sweep(*flags)
    first = modification_times(tmp_path / "out")
    results = small_sweep(*flags, "--model", tiny_model("gpt2"))
    assert all(path.stat().st_mtime_ns == stamp for path, stamp in first.items())
    bests = [row for row in results["compared"] if row["role"] == "best on dev"]
    assert {row["model"] for row in bests} == {str(tiny_model()), str(tiny_model("gpt2"))}
    scores = {r["setting"]: r["uuas"] for r in results["summary"] if r["split"] == "test"}
    for row in bests:
        found = cli("evaluate", tmp_path / "out" / row["run"], splits["test"], "--json")
        assert found["uuas"] == scores[row["setting"]]
    last = results["differences"][-1]
    assert last["uuas"] == pytest.approx(scores[bests[0]["setting"]] - scores[bests[1]["setting"]])
    assert "probes of bert and gpt2 on" in (tmp_path / "out/report.html").read_text()
    assert "other models" in small_sweep(*flags, fails=True)


@pytest.mark.parametrize("is_stated", [True, False])
def test_layers_take_turns_in_little_room(
    small_sweep, splits, cache, tmp_path, monkeypatch, is_stated
):
    flags = "--layers", "0-3", "--probes", "euclidean", "--extra-seeds", 1
    flags += "--train", splits["dev"], "--dev", splits["test"]
    monkeypatch.setattr("hyperbolic.probes.sweeps.report.report_files", lambda *_: {})
    expected = small_sweep(*flags, "--out", tmp_path / "roomy")["summary"]
    layer = sum(path.stat().st_size for path in cache.rglob("*.f32")) // 5
    shutil.rmtree(cache)
    limit, held, work = int(1.5 * layer), [], jobs.work

    def used():
        return sum(path.stat().st_size for path in cache.rglob("*.f32"))

    def watched_work(shared, trials):
        held.append(used())
        if len(held) == 2:
            raise KeyboardInterrupt
        return work(shared, trials)

    monkeypatch.setattr(jobs, "work", watched_work)
    if is_stated:
        assert "one layer takes" in small_sweep(*flags, "--cache-limit", layer - 9, fails=True)
        flags += "--cache-limit", f"{limit / 1000} kB"
    else:
        monkeypatch.setattr(
            "hyperbolic.probes.sweeps.vector_cache.free_space", lambda _: limit - used()
        )
    with pytest.raises(AssertionError, match="interrupted"):
        small_sweep(*flags)
    assert small_sweep(*flags)["summary"] == expected
    assert max(*held, used()) == layer


def test_only_the_vectors_that_a_sweep_made_make_way(sweep, train, cache):
    train("--layer", 3)
    kept = set(cache.rglob("*.f32"))
    limit = sum(path.stat().st_size for path in kept)
    sweep("--layers", "1-3", "--controls", "none", "--probes", "euclidean", "--cache-limit", limit)
    assert kept < set(cache.rglob("*.f32"))


def test_by_default_there_is_one_start_and_all_that_is_compared_has_three_seeds(
    splits, tiny_model, tmp_path, sweep
):
    grid = probes.Grid(str(tiny_model()), [1, 2], ranks=[2, 12], epochs=1)
    small = {"train": splits["dev"], "dev": splits["test"]}
    results = probes.sweep(grid, small, tmp_path / "out", workers=probes.Workers(processes=1))
    seeds = {row["setting"]: row["seeds"] for row in results["summary"] if row["seeds"]}
    pairs = results["differences"] + results["by_rank"]
    compared = {row[side] for row in pairs for side in "ab"} - {analysis.CHAIN}
    assert len(results["by_rank"]) == 4
    assert all(own == ([0, 1, 2] if name in compared else [0]) for name, own in seeds.items())
    assert not any("scale" in name for name in seeds)


@pytest.mark.parametrize(
    ("seeds", "extra", "expected"),
    [
        ([1], None, [1, 0, 2]),
        ([7, 8, 9, 5], None, [7, 8, 9, 5]),
        ([0], [], [0]),
        ([0], [4], [0, 4]),
    ],
)
def test_extra_seeds_fill_up_to_three_unless_they_are_given(seeds, extra, expected):
    assert probes.Grid("m", seeds=seeds, extra_seeds=extra).all_seeds == expected


def test_a_control_below_the_chain_is_compared(sweep, monkeypatch):
    def score(training, gold, vectors):
        """The first run is the model's best, and finds every edge. The controls find none."""
        chain = {split: probes.score_chain(gold[split], "distance") for split in ("dev", "test")}
        scored.append(training)
        share = float(len(scored) == 1)
        return {split: replace(own, found=share * own.wanted) for split, own in chain.items()}

    scored = []
    monkeypatch.setattr(jobs, "score_splits", score)
    results = sweep("--probes", "euclidean", "--layers", 1, "--epochs", 20)
    assert results["warnings"] == []
    for control in "embeddings, which know no context", "model with random weights":
        sentence = f"It is better than the same probe on the {control}: +1.000"
        assert any(text.startswith(sentence) for text in results["findings"]["distance"])


@pytest.mark.parametrize("key", ["recipe", "encoder"])
def test_a_sweep_of_another_recipe_is_not_resumed(sweep, tmp_path, key):
    sweep(*ONE_RUN)
    manifest = json.loads((tmp_path / "out/sweep.json").read_text())
    del manifest["basis"][key]
    OutputFolder(tmp_path / "out").write({"sweep.json": json.dumps(manifest).encode()})
    stored = {path: path.read_bytes() for path in tmp_path.glob("out/**/*.*")}
    message = sweep(*ONE_RUN, fails=True)
    assert f"{key} of another release" in message
    assert "--overwrite" in message
    assert all(path.read_bytes() == content for path, content in stored.items())
    assert sweep(*ONE_RUN, "--overwrite")["runs"] == 1


def test_an_untrained_model_has_another_cache_key_under_another_transformers(
    tiny_model, cache, monkeypatch
):
    for release in "4.56.0", "5.0.0", "5.0.0":
        versions = {"transformers": release, "torch": "2.11.0"}
        monkeypatch.setattr("hyperbolic.probes.vectors.model.version", versions.get)
        probes.word_vectors([["a", "cat"]], probes.Encoder(tiny_model("roberta")).untrained(), [1])
    assert len(list(cache.rglob("*.f32"))) == 2
