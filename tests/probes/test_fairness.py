"""Starts, soundness, seeds, and several models in little room."""

import csv
import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy import stats

from hyperbolic import probes
from hyperbolic.probes.structural.soundness import warnings_of
from hyperbolic.probes.sweeps import analysis, intervals, jobs, study
from hyperbolic.probes.sweeps.folder import Result
from hyperbolic.probes.sweeps.points import GridPoint, Trial


@pytest.fixture
def sweep(small_sweep, monkeypatch):
    monkeypatch.setattr(study, "write_sweep_report", lambda *_: None)
    return small_sweep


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


@pytest.mark.parametrize(
    ("uuas", "losses", "faults"),
    [
        (0.5, [3, 2, 1.99], []),
        (0.5, [3, 2], []),  # Its rate ran out.
        (0.5, [3, 2, 1.9], ["still fell by 5.0%"]),
        (0.3, [3, 2, 2.1], ["0.300, is below the chain's 0.400"]),
    ],
)
def test_what_is_unsound(uuas, losses, faults):
    results = {"dev": {"uuas": uuas}, "epochs": [{"dev_loss": loss} for loss in losses]}
    found = warnings_of(results | {"config": {"epochs": 3}}, {"uuas": 0.4})
    assert all(fault in warning for fault, warning in zip(faults, found, strict=True))


def test_train_keeps_its_defaults_and_warns(splits, tiny_model, tmp_path, capsys):
    run = probes.train(probes.RunSettings(str(tiny_model()), 1, epochs=2), splits, tmp_path / "a")
    assert run.results["config"]["initial_scale"] == 1
    assert f"unsound: {run.results['warnings'][0]}" in capsys.readouterr().err


def test_each_setting_has_the_start_that_is_best_on_dev(small_sweep, tmp_path):
    results = small_sweep("--initial-scales", "1,0.01", "--extra-seeds", 1, "--layers", 1)
    with (tmp_path / "out/results.csv").open() as file:
        runs = list(csv.DictReader(file))
    assert len(results["compared"]) == 5
    for row in results["compared"]:
        keys = "probe", "layer", "untrained"
        own = [run for run in runs if all(run[key] == str(row[key]) for key in keys)]
        first = {float(r["initial_scale"]): float(r["dev_uuas"]) for r in own if r["seed"] == "0"}
        assert first.keys() == {1, 0.01}
        assert first[row["initial_scale"]] == max(first.values())
        assert [float(r["initial_scale"]) for r in own if r["seed"] == "1"] == [
            row["initial_scale"]
        ]

    # After two epochs nothing has settled.
    assert any("still fell" in warning for warning in results["warnings"])
    assert [text[:21] for text in results["findings"]["distance"]] == ["No conclusion on bert"]
    assert all(row["uuas"] is None for row in results["clip_share"])
    page = (tmp_path / "out/report.html").read_text()
    assert "(unsound)" in page
    assert "The clip alone" not in page


def test_no_share_rests_on_a_probe_that_failed_to_train(splits):
    sentences = probes.read_treebank(splits["dev"]).sentences
    chain, best = (
        probes.score_chain(sentences, "distance"),
        GridPoint("distance", "poincare", 1, 2, 1),
    )
    done = {
        Trial(best.with_probe(probe), 0): Result(
            {"warnings": ["below the chain"] * (gain < 0)},
            {"dev": replace(chain, found=chain.found + gain)},
        )
        for probe, gain in {"euclidean": -1, "euclidean-clipped": 3, "poincare": 3}.items()
    }
    (share,) = analysis.Analysis(done, "distance", "dev", sentences).clip_share([best])
    assert (share["is_sound"], share["uuas"]) == (False, None)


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
    first = {path: path.stat().st_mtime_ns for path in tmp_path.glob("out/runs/*/results.json")}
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
        monkeypatch.setattr("hyperbolic.probes.sweeps.supply.free_space", lambda _: limit - used())
    with pytest.raises(AssertionError, match="interrupted"):
        small_sweep(*flags)
    assert small_sweep(*flags)["summary"] == expected
    assert max(*held, used()) == layer


def test_an_earlier_releases_sweep_of_a_decoder_names_its_way_on(sweep, tiny_model, tmp_path):
    folder = shutil.copytree(tiny_model("gpt2"), tmp_path / "model")
    config = json.loads((folder / "tokenizer_config.json").read_text())
    (folder / "tokenizer_config.json").write_text(json.dumps(config | {"bos_token": "<s>"}))
    flags = "--model", folder, "--layers", 1, "--probes", "euclidean", "--controls", "none"
    sweep(*flags, "--start-token", "none")
    assert "which --start-token none goes on with" in sweep(*flags, fails=True)


def test_only_the_vectors_that_a_sweep_made_make_way(sweep, train, cache):
    train("--layer", 3)
    kept = set(cache.rglob("*.f32"))
    limit = sum(path.stat().st_size for path in kept)
    sweep("--layers", "1-3", "--controls", "none", "--probes", "euclidean", "--cache-limit", limit)
    assert kept < set(cache.rglob("*.f32"))
