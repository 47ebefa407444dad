import errno
import json
import os
import shutil
from dataclasses import replace
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from filelock import FileLock

from hyperbolic import probes
from hyperbolic.__main__ import main
from hyperbolic.probes.structural.scoring import intervals
from hyperbolic.probes.sweeps import analysis, choice, jobs
from hyperbolic.probes.sweeps.folder import Result
from hyperbolic.probes.sweeps.points import GridPoint, Trial
from hyperbolic.probes.vectors import features
from tests.probes.support import read_csv, row


def table(folder):
    return {line["run"]: line for line in read_csv(folder / "results.csv")}


@pytest.fixture
def trained(monkeypatch):
    """The names of the runs that are trained."""
    names, work = [], jobs.work

    def spy(shared, trials):
        names.extend(trial.name for trial in trials)
        return work(shared, trials)

    monkeypatch.setattr(jobs, "work", spy)
    return names


def test_a_sweep_has_its_grid_its_controls_and_one_pass_of_the_encoder(
    sweep, cli, splits, tmp_path, monkeypatch
):
    passes, extract = [], features.Features._extract

    def spy(self, entries, is_temporary):
        passes.append(list(entries))
        extract(self, entries, is_temporary)

    monkeypatch.setattr(features.Features, "_extract", spy)
    other = probes.write_synthetic_treebank(tmp_path, {"other": 12}, seed=5)["other"]
    results = sweep("--curvatures", "1,0.5", "--extra-seeds", 1, "--transfer", other)
    best, runs = results["compared"][0], table(tmp_path / "out")
    assert passes == [[0, 1, 2]] * 4 + [[best["layer"]]] * 4
    assert len(runs) == results["runs"] == 2 * 5 + len(results["compared"]) + 2
    assert [c["role"] for c in results["compared"][-2:]] == ["layer 0", "untrained model"]
    curved = next(c for c in results["compared"] if c["probe"] == "poincare")["setting"]
    assert curved.replace("poincare", "euclidean-clipped") + "-seed1" in runs

    for compared in best, results["compared"][-1]:
        own = [runs[f"{compared['setting']}-seed{seed}"] for seed in (0, 1)]
        for split, file in ("test", splits["test"]), ("transfer1", other):
            scores = [float(run[f"{split}_uuas"]) for run in own]
            alone = cli("evaluate", tmp_path / "out" / compared["run"], file, "--json")
            assert alone["uuas"] == scores[0]
            where = {"setting": compared["setting"], "split": split}.items()
            (summary,) = (line for line in results["summary"] if where <= line.items())
            assert summary["uuas"] == pytest.approx(np.mean(scores))
            assert summary["uuas_sd"] == pytest.approx(np.std(scores, ddof=1))
            for by in "relation", "edge length", "sentence length":
                rows = [r for r in results["breakdown"] if where <= r.items() and r["by"] == by]
                pooled = np.average([r["accuracy"] for r in rows], weights=[r["n"] for r in rows])
                assert pooled == pytest.approx(summary["uuas"])


def test_a_run_that_shares_its_batches_equals_one_alone(sweep, splits, tiny_model, tmp_path):
    flags = "--tasks", "depth,distance", "--controls", "clipped", "--seeds", 3
    sweep("--layers", 2, *flags, "--threads", torch.get_num_threads())
    settings = probes.RunSettings(str(tiny_model()), 2, "euclidean", "depth", 4, seed=3, epochs=2)
    alone = probes.train(settings, splits, tmp_path / "alone")
    shared = probes.load_run(tmp_path / "out/runs/depth-euclidean-layer2-rank4-seed3")
    assert torch.equal(shared.probe.projection, alone.probe.projection)


def test_a_job_reads_no_treebank(sweep, splits, tmp_path, monkeypatch):
    copy, work = shutil.copytree(splits["dev"].parent, tmp_path / "copy"), jobs.work

    def work_without_files(shared, trials):
        shutil.rmtree(copy, ignore_errors=True)
        return work(shared, trials)

    monkeypatch.setattr(jobs, "work", work_without_files)
    assert sweep("--treebank", copy, "--controls", "none")["runs"] == 4


def test_the_best_is_chosen_on_dev_and_by_the_grids_seeds():
    def result(dev, test):
        scores = {"dev": {"uuas": dev}, "test": {"uuas": test}}
        return Result(scores | {"epochs": [{"dev_loss": 1}], "kept_epoch": 1}, {})

    one, two = (GridPoint("distance", "euclidean", layer, 64, 1.0) for layer in (1, 2))
    done = {Trial(one, 0): result(0.5, 0.9), Trial(two, 0): result(0.6, 0.1)}
    done[Trial(one, 1)] = result(1, 1)
    grid = probes.Grid("m", [1, 2], ["euclidean"], extra_seeds=[1])
    assert list(choice.choose(grid, done, "distance")) == [two]


def test_intervals_are_paired_and_as_wide_as_theory_says():
    random, count = np.random.default_rng(1), 2000
    found = random.binomial(8, 0.5, count).astype(float)
    a = probes.Scores("distance", np.full(count, 11), found, np.full(count, 10), found / 8, found)
    first, second = map(intervals.resampled, (a, replace(a, found=found + 1)))
    alone = intervals.estimate("x", first[:, 0])
    half = 1.96 * found.std() / 10 / count**0.5
    assert (alone["x_high"] - alone["x_low"]) / 2 == pytest.approx(half, rel=0.1)
    difference = intervals.estimate("x", (second - first)[:, 0])
    assert list(difference.values()) == pytest.approx([0.1] * 3)


@pytest.mark.parametrize(("flat_gain", "expected"), [(0, 0.75), (-1, None)])
def test_the_clips_share_needs_a_clear_gain_and_sound_runs(splits, flat_gain, expected):
    sentences = probes.read_treebank(splits["dev"]).sentences
    chain = probes.score_chain(sentences, "distance")
    best, done = GridPoint("distance", "poincare", 1, 2, 1), {}
    for probe, gain in {"euclidean": flat_gain, "euclidean-clipped": 3, "poincare": 4}.items():
        results = {"warnings": ["below the chain"] if gain < 0 else []}
        scores = {"dev": replace(chain, found=chain.found + gain)}
        done[Trial(best.with_probe(probe), 0)] = Result(results, scores)
    (share,) = analysis.Analysis(done, "distance", "dev", sentences).clip_share([best])
    assert (share["uuas"], share["dspr"]) == (pytest.approx(expected), None)
    assert share["is_sound"] == (flat_gain == 0)


def test_a_killed_sweep_resumes_and_a_wider_one_extends_it(sweep, trained, tmp_path, monkeypatch):
    spy = jobs.work

    def work_until_killed(shared, trials):
        if trained:
            raise SystemExit
        return spy(shared, trials)

    with monkeypatch.context() as patch:
        patch.setattr(jobs, "work", work_until_killed)
        with pytest.raises(SystemExit):
            sweep()
    whole = sweep()
    assert len(trained) == len(set(trained)) == whole["runs"] == 8
    (tmp_path / "out/runs" / trained[0] / "scores.safetensors").write_bytes(b"half")
    assert sweep() == whole
    assert trained[8:] == trained[:1]
    sweep("--layers", "1-3")
    assert not set(trained[9:]) & set(trained[:8])

    assert "more layers" in sweep(fails=True)
    assert "other epochs" in sweep("--layers", "1-3", "--epochs", 1, fails=True)
    with FileLock(tmp_path / "out/.lock"):
        assert "another sweep is running" in sweep("--overwrite", fails=True)
    assert sweep("--epochs", 1, "--overwrite")["runs"] == 8
    assert {run["epochs"] for run in table(tmp_path / "out").values()} == {"1"}
    assert len(list((tmp_path / "out/runs").iterdir())) == 8


def test_a_failed_run_is_reported_and_tried_again(sweep, trained, tmp_path, monkeypatch):
    loss, read = probes.StructuralProbe.loss, features.Entry.read

    def bad_loss(probe, *batch):
        return loss(probe, *batch) * (torch.nan if probe.kind == "euclidean" else 1)

    def bad_read(entry):
        return 1 / 0 if entry.key["layer"] == 1 else read(entry)

    with monkeypatch.context() as patch:
        patch.setattr(probes.StructuralProbe, "loss", bad_loss)
        patch.setattr(features.Entry, "read", bad_read)
        with pytest.raises(SystemExit, match="1"):
            sweep("--controls", "none")
    errors = {name[9:-6]: run["error"][:22] for name, run in table(tmp_path / "out").items()}
    assert errors == {
        "euclidean-layer1-rank4": "ZeroDivisionError: div",
        "poincare-layer1-rank4-c1": "ZeroDivisionError: div",
        "euclidean-layer2-rank4": "the loss is not finite",
        "poincare-layer2-rank4-c1": "",
    }
    assert sweep("--controls", "none")["failed"] == []
    assert len(trained) == 4 + 3


def test_disk_space_is_checked_first_and_a_full_disk_loses_nothing(sweep, cache, monkeypatch):
    usage, fsync, calls = shutil.disk_usage("."), os.fsync, []

    def fsync_until_full(file):
        calls.append(file)
        if len(calls) > 4:
            raise OSError(errno.ENOSPC, "No space left on device")
        fsync(file)

    with monkeypatch.context() as patch:
        patch.setattr(shutil, "disk_usage", lambda _: usage._replace(free=100_000))
        assert "MB needed, 0.1 MB free" in sweep(fails=True)
    assert not cache.exists()
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fsync_until_full)
        assert "the disk is full" in sweep(fails=True)
    resumed = sweep()
    shutil.rmtree(cache)
    assert sweep("--out", cache / "out")["summary"] == resumed["summary"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--layers", "2-9"], "valid layers are 0 to 3"),
        (["--probes", "round"], "the probe must be one of"),
        (["--ranks", "0"], "rank must be at least 1"),
        (["--curvatures", "nan"], "must be above 0"),
        (["--seeds", "0-9999"], "the limit is 10,000"),
        (["--controls", "all"], "a control is one of"),
        (["--figures", "gif"], "one of svg, pdf, png"),
        (["--threads", "0"], "threads must be at least 1"),
        (["--transfer", "absent.conllu"], "No such file"),
    ],
)
def test_a_mistake_comes_before_any_work(sweep, cache, tmp_path, flags, message):
    assert message in sweep(*flags, fails=True)
    assert not cache.exists()
    assert not (tmp_path / "out").exists()


def test_a_sentence_past_the_limit_is_refused(sweep, tmp_path):
    (tmp_path / "long").write_text("".join(row(i + 1, head=i) for i in range(10_001)))
    assert "has 10,001 words" in sweep("--transfer", tmp_path / "long", fails=True)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_options_come_from_toml_unless_a_flag_gives_them(sweep, tmp_path, encoding):
    lines = ["probes = ['euclidean']", "seeds = '1-2'", "controls = []", "ranks = 9"]
    lines += ["batch_size = 100", "learning-rate = 1e-2", "skip-invalid = true"]
    (tmp_path / "o.toml").write_text("\r\n".join(lines), encoding)
    config = sweep("--config", tmp_path / "o.toml", "--layers", 1)["config"]
    expected = {"probes": ["euclidean"], "seeds": [1, 2], "controls": [], "ranks": [4]}
    expected |= {"batch_size": 100, "learning_rate": 0.01, "skip_invalid": True}
    assert {name: config[name] for name in expected} == expected
    assert json.loads((tmp_path / "out/sweep.json").read_text())["format"] == 1


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("layer = 3", "no option 'layer'; did you mean layers?"),
        ("[sweep]\nlayers = 3", "before any [table]"),
        ("layers = 0-12", "not valid TOML"),
        ("layers = '3-1'", "layers: a range must rise"),
        ("epochs = 1.5", "epochs: invalid literal"),
        ("overwrite = 'no'", "expected true or false"),
        ("batch-size = 1\nbatch_size = 2", "the same option"),
        ("device = ['a', 'b']", "device: expected one value"),
        pytest.param("#\n" * 2_000_001, "more than 4.0 MB", id="long"),
    ],
)
def test_a_faulty_toml_file_is_named(sweep, tmp_path, text, message):
    (tmp_path / "o.toml").write_text(text)
    assert message in sweep("--config", tmp_path / "o.toml", fails=True)


def test_a_tilde_that_no_shell_has_seen_is_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setattr(probes, "sweep", sweep := Mock(side_effect=probes.InputError))
    options = 'out = "~/runs/a"\ntrain = ["~/a", "b~"]\ndev = "~/c"\nmodel = "~/model"'
    (tmp_path / "o.toml").write_text(options)
    assert main(["sweep", "--config=~/o.toml"]) == 2
    grid, splits, out = sweep.call_args.args
    assert (out, *grid.models.values()) == (f"{tmp_path}/runs/a", f"{tmp_path}/model")
    assert splits == {"train": [tmp_path / "a", Path("b~")], "dev": [tmp_path / "c"]}


def test_the_cache_marks_the_vectors_of_an_untrained_model(cli, cache, tiny_model):
    encoder = probes.Encoder(tiny_model("bert"))
    for source in encoder, encoder.untrained():
        probes.word_vectors([["a", "cat"]], source, [1])
    marks = ["(untrained)" in entry["content"] for entry in cli("cache", "--json")]
    assert sorted(marks) == [False, True]


def test_the_cache_lists_and_clears_only_its_own(cli, cache, tiny_model):
    for family in "bert", "gpt2":
        probes.word_vectors([["a", "cat"]], probes.Encoder(tiny_model(family)), [0, 1])
    (cache / "features/mine").mkdir()
    entries = cli("cache", "--json")
    contents = [entry["content"].split("/")[-1][:14] for entry in entries[:2]]
    assert contents == ["bert, layer  0", "bert, layer  1"]
    assert "say what to clear" in cli("cache", "clear", fails=True)
    assert "no entry .." in cli("cache", "clear", entries[0]["id"], "..", fails=True)
    with FileLock(entries[3]["path"] + "/lock"):
        assert "being written" in cli("cache", "clear", "--all", fails=True)
    cli("cache", "clear", entries[0]["id"], "--model", tiny_model("gpt2"))
    assert cli("cache", "list", "--json") == entries[1:2]
    cli("cache", "clear", "--all")
    assert [path.name for path in (cache / "features").iterdir()] == ["mine"]
