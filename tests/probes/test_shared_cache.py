"""Commands share a cache, are killed in it, and may find that it cannot be locked."""

import errno
import fcntl
import threading
from pathlib import Path
from unittest.mock import Mock

import pytest

from hyperbolic import probes
from hyperbolic.probes.store import locks
from hyperbolic.probes.sweeps import jobs
from tests.probes.support import FLAT

LAYER_BYTES_PER_WORD = 48 * 4


@pytest.fixture
def sweep(small_sweep, splits, monkeypatch):
    """Its limit has room for one layer."""
    monkeypatch.setattr("hyperbolic.probes.sweeps.report.report_files", lambda *_: {"a.html": b"a"})
    files = splits["dev"], splits["test"]
    words = sum(len(s) for file in files for s in probes.read_treebank(file).sentences)
    flags = "--train", files[0], "--dev", files[1], *FLAT
    limit = "--cache-limit", int(1.5 * words * LAYER_BYTES_PER_WORD)
    return lambda *more, **options: small_sweep(*flags, *limit, *more, **options)


def test_a_sweep_evicts_nothing_that_another_is_using(sweep, cli, tmp_path, monkeypatch):
    work, others = jobs.work, []

    def work_after_another_sweep(shared, trials):
        monkeypatch.setattr(jobs, "work", work)
        others.append(sweep("--out", tmp_path / "other"))
        assert "being written or read" in cli("cache", "clear", "--all", fails=True)
        return work(shared, trials)

    monkeypatch.setattr(jobs, "work", work_after_another_sweep)
    results = sweep()
    assert results["failed"] == others[0]["failed"] == []
    assert results["summary"] == others[0]["summary"]


def test_what_a_kill_leaves_is_cleared_on_resuming(sweep, cache, tmp_path, monkeypatch):
    unlink = Path.unlink

    def killed_before_the_vectors_go(path, **options):
        if path.suffix == ".f32":
            raise KeyboardInterrupt
        unlink(path, **options)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "unlink", killed_before_the_vectors_go)
        with pytest.raises(AssertionError, match="interrupted"):
            sweep()
    assert len(list(cache.rglob("entry.json"))) < len(list(cache.rglob("*.f32")))
    sweep()
    assert len(list(cache.rglob("entry.json"))) == len(list(cache.rglob("*.f32")))

    out, run = tmp_path / "out", next(tmp_path.glob("out/runs/*"))
    for path in out / "a.html", out / ".written.json", run / "probe.safetensors", out / "mine":
        path.with_name(f"{path.name}.0123abcd.partial").write_text("half")
    sweep()
    assert list(out.rglob("*.partial")) == [out / "mine.0123abcd.partial"]


@pytest.mark.parametrize("code", [errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP])
def test_a_file_system_without_flock_is_named(tiny_model, sweep, monkeypatch, code):
    encoder = probes.Encoder(tiny_model())
    cached = probes.word_vectors([["a", "cat"]], encoder, [1])
    monkeypatch.setattr(fcntl, "flock", Mock(side_effect=OSError(code, "no locks")))
    assert probes.word_vectors([["a", "cat"]], encoder, [1])[1].equal(cached[1])
    with pytest.raises(probes.InputError, match=r"cannot lock files .* set HYPERBOLIC_CACHE"):
        probes.word_vectors([["a", "cat"]], encoder, [2])
    assert "set --out to a folder" in sweep(fails=True)


def test_a_lock_whose_folder_is_deleted_while_it_is_awaited(tmp_path, monkeypatch):
    path, flock = tmp_path / "entry/lock", fcntl.flock
    is_waiting, is_held, is_done = (threading.Event() for _ in range(3))

    def watched(descriptor, kind):
        if not kind & fcntl.LOCK_NB:
            is_waiting.set()
        flock(descriptor, kind)

    def hold():
        with locks.locked(path, shared=True):
            is_held.set()
            is_done.wait()

    monkeypatch.setattr(fcntl, "flock", watched)
    with locks.locked(path):
        threading.Thread(target=hold, daemon=True).start()
        is_waiting.wait()
        path.unlink()
        path.parent.rmdir()
    is_held.wait()
    with pytest.raises(locks.BusyError), locks.locked(path, wait=False):
        pass
    is_done.set()
