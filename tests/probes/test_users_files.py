"""No command removes or replaces a file unless it can show that it wrote it."""

import errno
import json
import os
import shutil

import pytest

from hyperbolic import probes
from hyperbolic.probes.data.synthetic import cached_synthetic_treebank
from hyperbolic.probes.store.output_folder import LEDGER
from hyperbolic.probes.tense import stages


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def plant(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text("mine")
    return {folder / name: b"mine" for name in names}


def as_an_earlier_release_left_it(folder):
    for ledger in folder.rglob(LEDGER):
        ledger.unlink()
    for path in folder.rglob("results.json"):
        results = json.loads(path.read_text())
        results = {key: value for key, value in results.items() if key not in {"checksums", "run"}}
        path.write_text(json.dumps(results))


@pytest.fixture
def sweep(small_sweep):
    def sweep(*flags, **options):
        return small_sweep("--probes", "euclidean", "--controls", "none", *flags, **options)

    return sweep


@pytest.fixture
def tense(cli, splits, tiny_model, tmp_path):
    def tense(*flags, **options):
        study = "--lang", "en", "--encoders", tiny_model(), "--probes", "logistic"
        study += "--out", tmp_path / "out"
        return cli("tense", "run", splits["train"], *study, *flags, **options)

    return tense


@pytest.mark.parametrize("is_older", [False, True])
def test_another_sweep_removes_only_the_last_ones_files(sweep, tmp_path, is_older):
    out = tmp_path / "out"
    best = sweep("--figures", "svg,pdf")["compared"][0]["run"]
    if is_older:
        as_an_earlier_release_left_it(out)
    mine = contents(shutil.copytree(out / best, out / "runs/my-best"))
    mine |= plant(out, "figures/mine.tex", "figures/distance-by-layer.png", f"{best}/notes.txt")
    plot = shutil.copy(out / "figures/distance-by-layer.svg", out / "figures/depth-by-rank.svg")
    mine[plot] = plot.read_bytes()
    sweep("--layers", 3, "--overwrite")
    left = contents(out)
    assert mine.items() <= left.items()
    ours = left.keys() - mine
    assert {path.suffix for path in ours if path.parent.name == "figures"} == {".svg"}
    runs = {path.parent.name for path in ours if path.parent.parent.name == "runs"}
    assert runs == {"distance-euclidean-layer3-rank4-seed0"}


@pytest.mark.parametrize("flags", [[], ["--overwrite"]])
@pytest.mark.parametrize("names", [[".lock", "results.csv"], [".lock"], ["sweep.json"], ["runs"]])
def test_a_sweep_takes_no_folder_for_its_own(sweep, tmp_path, names, flags):
    mine = plant(tmp_path / "out", *names)
    assert ("is in the way" if flags else "not empty") in sweep(*flags, fails=True)
    assert contents(tmp_path / "out") == mine


@pytest.mark.parametrize("name", ["results.json", "probe.safetensors", "loss.png"])
def test_overwrite_does_not_let_a_run_replace_a_strangers_file(train, tmp_path, name):
    mine = plant(tmp_path / "run", name)
    assert f"{name} is in the way" in train("--overwrite", fails=True)
    assert contents(tmp_path / "run") == mine


def test_nor_a_tense_study(tense, tmp_path):
    mine = plant(tmp_path / "out", ".unfinished", "accuracy.csv")
    assert "not empty" in tense(fails=True)
    assert "accuracy.csv is in the way" in tense("--overwrite", fails=True)
    assert contents(tmp_path / "out") == mine


def test_an_earlier_releases_results_can_be_overwritten(train, tense, tmp_path):
    train()
    tense()
    as_an_earlier_release_left_it(tmp_path)
    assert probes.load_run(tmp_path / "run").results["config"]["seed"] == 0
    assert train("--seed", 1, "--overwrite")["config"]["seed"] == 1
    assert tense("--seed", 1, "--overwrite", "--json")["config"]["seed"] == 1
    assert not list(tmp_path.rglob("*.kept-*"))


def test_a_strangers_file_among_an_earlier_releases_is_not_taken_for_one(train, tmp_path):
    train()
    as_an_earlier_release_left_it(tmp_path)
    plant(tmp_path / "run", "loss.png")
    assert "loss.png is in the way" in train("--overwrite", fails=True)


def test_an_earlier_releases_killed_study_is_finished(tense, tmp_path):
    expected = tense("--json")
    as_an_earlier_release_left_it(tmp_path)
    (tmp_path / "out/results.json").unlink()
    (tmp_path / "out/.unfinished").touch()
    assert tense("--json") == expected


def test_a_file_that_the_user_has_edited_is_kept(train, tmp_path):
    train()
    plant(tmp_path / "run", "tree.png")
    train("--seed", 1, "--overwrite")
    assert (tmp_path / "run/tree.png.kept-1").read_text() == "mine"
    assert (tmp_path / "run/tree.png").read_bytes().startswith(b"\x89PNG")


def test_clearing_the_cache_leaves_the_users_files(cli, cache, tiny_model):
    stages.write_arrays(stages.stage_path("probe", 1), {"a": 1})
    probes.word_vectors([["a"]], probes.Encoder(tiny_model()), [0])
    cached_synthetic_treebank({"train": 2})
    (vectors,) = (cache / "features").iterdir()
    names = "synthetic/mine.conllu", "synthetic/en_synthetic-mine.conllu", "synthetic/more/a"
    names += "tense/probe/mine.safetensors", "ud/2.16/UD_Mine-A/a-train.conllu"
    mine = plant(cache, *names, vectors / "notes.txt")
    assert len(cli("cache", "clear", "--all", "--json")) == 3
    assert contents(cache) == mine


@pytest.mark.parametrize("is_overwriting", [False, True])
def test_a_run_goes_on_after_a_full_disk(train, tmp_path, monkeypatch, is_overwriting):
    train(out="run" if is_overwriting else "other")  # The vectors are now cached.
    flags = ["--seed", 1, *["--overwrite"] * is_overwriting]
    before = {p: found for p, found in contents(tmp_path / "run").items() if p.name != LEDGER}
    for room in range(5):  # for the ledger and so many of the four files
        files = iter(range(room))

        def fsync(file, files=files):
            if next(files, None) is None:
                raise OSError(errno.ENOSPC, "No space left on device")

        with monkeypatch.context() as patch:
            patch.setattr(os, "fsync", fsync)
            assert "run the same command" in train(*flags, fails=True)
        assert before.items() <= contents(tmp_path / "run").items()
    assert train(*flags)["config"]["seed"] == 1
    assert len(contents(tmp_path / "run")) == 5
