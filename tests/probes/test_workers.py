import os
import signal
import socket
import threading
import time
from dataclasses import replace

import pytest
from distributed import Client, LocalCluster

from hyperbolic import probes
from hyperbolic.probes import tense
from hyperbolic.probes.store import workers
from tests.support import needs_gensim


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    loopback["worker_dashboard_address"] = "127.0.0.1:0"
    environment = {"HYPERBOLIC_CACHE": str(tmp_path_factory.mktemp("cache"))}
    options = {"n_workers": 2, "threads_per_worker": 1, "env": environment, "memory_limit": 0}
    with LocalCluster(**loopback, **options) as cluster:
        yield cluster


@pytest.fixture
def sweep(splits, tiny_model, tmp_path, no_report):
    def sweep(name, workers):
        grid = probes.Grid(str(tiny_model()), [1, 2], ranks=[4], seeds=[0, 1, 2], epochs=3)
        grid = replace(grid, extra_seeds=[])
        results = probes.sweep(grid, splits, tmp_path / name, workers=workers)
        files = sorted((tmp_path / name).glob("runs/*/*.safetensors"))
        return results, [file.read_bytes() for file in files]

    return sweep


def test_results_are_the_same_in_processes_and_on_a_cluster_that_loses_a_worker(
    sweep, cluster, tmp_path
):
    killed, deadline = [], time.monotonic() + 300

    def kill_a_busy_worker():
        while not killed and time.monotonic() < deadline:
            time.sleep(0.01)
            if any(tmp_path.glob("dask/runs/*")):
                busy = [a for a, w in list(cluster.scheduler.workers.items()) if w.processing]
                killed.extend(pids[address] for address in busy[:1])
        os.kill(killed[0], signal.SIGKILL)

    with Client(cluster, set_as_default=False) as client:
        pids = client.run(os.getpid)
    expected = sweep("here", probes.Workers())
    assert sweep("processes", probes.Workers(processes=2)) == expected
    killer = threading.Thread(target=kill_a_busy_worker, daemon=True)
    killer.start()
    assert sweep("dask", probes.Workers(cluster.scheduler_address)) == expected
    assert len(killed) == 1
    assert expected[0]["failed"] == []


@pytest.mark.full
@needs_gensim
def test_a_tense_study_is_the_same_on_a_cluster(cluster, splits, corpus, tiny_model, tmp_path):
    settings = tense.TenseSettings(["sum", "lstm", str(tiny_model())], [6], epochs=1)

    def run(name, workers):
        options = {"corpus": corpus, "workers": workers}
        return tense.run(splits["train"], "en", tmp_path / name, settings, **options)["summary"]

    assert run("dask", probes.Workers(cluster.scheduler_address)) == run("here", probes.Workers())


def test_a_failed_encoder_is_named_and_the_others_are_kept(splits, tmp_path, cache):
    def broken(sentences):
        raise RuntimeError("out of memory")

    def lengths(sentences):
        return [[len(words)] for words in sentences]

    settings = tense.TenseSettings([broken, lengths], probes=["logistic"])
    with pytest.raises(probes.InputError, match="broken: RuntimeError: out of memory"):
        tense.run(splits["train"], "en", tmp_path / "out", settings)
    assert len(list(cache.glob("tense/probe/*"))) == 1


def test_a_local_worker_that_is_killed_costs_only_its_own_job():
    def work(fatal, job):
        if job == fatal:
            os.kill(os.getpid(), signal.SIGKILL)
        return 10 * job

    outcomes = dict(probes.Workers(processes=2).run(work, 1, range(8)))
    assert "its process died" in str(outcomes.pop(1))
    assert outcomes == {job: 10 * job for job in range(8) if job != 1}


def test_a_scheduler_that_has_gone_is_one_message(monkeypatch):
    monkeypatch.setattr(workers, "_CONNECT_SECONDS", 0.2)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        with pytest.raises(probes.InputError, match="cannot reach a Dask scheduler"):
            probes.Workers(f"tcp://127.0.0.1:{closed.getsockname()[1]}")
