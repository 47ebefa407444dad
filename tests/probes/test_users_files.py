"""No command removes or replaces a file unless it can show that it wrote it."""

import errno
import os
import shutil
from functools import partial

import pytest

from hyperbolic import probes
from hyperbolic.probes.data.synthetic import cached_synthetic_treebank
from hyperbolic.probes.store.output_folder import LEDGER
from hyperbolic.probes.tense import stages
from tests.probes.support import FLAT


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def plant(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text("mine")
    return {folder / name: b"mine" for name in names}


def test_another_sweep_removes_only_the_last_ones_files(small_sweep, tmp_path):
    out = tmp_path / "out"
    best = small_sweep(*FLAT, "--figures", "svg,pdf")["compared"][0]["run"]
    mine = contents(shutil.copytree(out / best, out / "runs/my-best"))
    mine |= plant(out, "figures/mine.tex", "figures/distance-by-layer.png", f"{best}/notes.txt")
    plot = shutil.copy(out / "figures/distance-by-layer.svg", out / "figures/depth-by-rank.svg")
    mine[plot] = plot.read_bytes()
    small_sweep(*FLAT, "--layers", 3, "--overwrite")
    left = contents(out)
    assert mine.items() <= left.items()
    ours = left.keys() - mine
    assert {path.suffix for path in ours if path.parent.name == "figures"} == {".svg"}
    runs = {path.parent.name for path in ours if path.parent.parent.name == "runs"}
    assert runs == {"distance-euclidean-layer3-rank4-seed0"}


@pytest.mark.parametrize(
    ("command", "names"),
    [
        ("train", "results.json probe.safetensors loss.png"),
        ("sweep", "sweep.json results.csv runs/distance-euclidean-layer1-rank4-seed0/results.json"),
        ("tense", "results.json accuracy.csv"),
    ],
)
def test_overwrite_sets_unknown_files_aside(train, sweep, tense_run, tmp_path, command, names):
    run = {"train": partial(train, out="out"), "sweep": partial(sweep, *FLAT), "tense": tense_run}
    mine = plant(tmp_path / "out", *names.split())
    assert "not empty" in run[command](fails=True)
    assert contents(tmp_path / "out") == mine
    run[command]("--overwrite")
    for path in mine:
        assert path.with_name(f"{path.name}.kept-1").read_bytes() == b"mine" != path.read_bytes()


@pytest.mark.parametrize(
    ("name", "flags"), [(".lock", []), ("runs", []), ("runs", ["--overwrite"])]
)
def test_a_sweep_takes_no_folder_for_its_own(sweep, tmp_path, name, flags):
    mine = plant(tmp_path / "out", name)
    assert ("is not a folder" if name == "runs" else "not empty") in sweep(*flags, fails=True)
    assert contents(tmp_path / "out") == mine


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
