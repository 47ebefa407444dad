"""What the GPU commands do with faults and times. `make gpu-rehearsal` runs them in full."""

import math
import os
import runpy
import sys
import time
from functools import partial

import pytest

from tests.gpu.check.workers import FAILED, NOT_RUN, PASSED, SKIPPED, Job, Workers
from tests.gpu.toy_jobs import fail, poison, set_up, skip
from tests.support import ROOT, run

pytest.importorskip("triton")

# The commands must run on a machine that lacks these.
ABSENT = "conllu", "geoopt", "gensim", "platformdirs", "pooch", "sacremoses", "xopen"


def test_the_commands_list_their_jobs_without_the_probes_packages():
    code = f"""
import pickle, sys
sys.modules.update(dict.fromkeys({ABSENT}))
from tests.gpu.check import __main__, basic, hard, tune
jobs = [*basic.checks("cuda"), *basic.work_jobs("", print, basic.OURS), *hard.checks("cuda", None)]
pickle.dumps((jobs, tune.searches(132), tune.ladders()))
basic.probes.StructuralProbe, basic.probes.fit, basic.random_examples(2, 4, "cpu")
print(*{{job.group for job in jobs}}, sep=",")
"""
    groups = run(sys.executable, "-c", code, cwd=ROOT).stdout.strip().split(",")
    assert {"every op", "probe trains", "memcheck", "branches", "graphs"} <= set(groups)


@pytest.fixture
def run_jobs(tmp_path):
    """Runs (back end, function) pairs, and returns their statuses and values."""

    def run_them(*calls, at_once=1, seconds=60, deadline=math.inf, obstacle=lambda backend: None):
        reported = []
        workers = Workers(set_up, tmp_path / "log", deadline, obstacle, reported.append)
        jobs = [Job("toys", "toy", backend, function, seconds) for backend, function in calls]
        try:
            outcomes = workers.run(jobs, at_once)
        finally:
            workers.close()
        assert sorted(map(id, reported)) == sorted(map(id, outcomes))
        return [outcome.status for outcome in outcomes], [outcome.value for outcome in outcomes]

    return run_them


def test_each_back_end_has_its_process_which_a_wrong_result_does_not_end(run_jobs, tmp_path):
    calls = ("a", os.getpid), ("b", os.getpid), ("a", fail), ("a", skip), ("a", os.getpid)
    statuses, (first, other, why, _, last) = run_jobs(*calls)
    assert statuses == [PASSED, PASSED, FAILED, SKIPPED, PASSED]
    assert first == last != other
    assert why == "AssertionError: off by 1"
    assert "in fail" in (tmp_path / "log").read_text()


@pytest.mark.parametrize(
    ("fault", "reason"), [(poison, "illegal memory access"), (partial(os._exit, 3), "status 3")]
)
def test_a_fault_costs_only_its_own_job(run_jobs, fault, reason):
    statuses, (before, why, after) = run_jobs(("a", os.getpid), ("a", fault), ("a", os.getpid))
    assert statuses == [PASSED, FAILED, PASSED]
    assert reason in why
    assert before != after


def test_jobs_side_by_side_never_share_a_process_across_back_ends(run_jobs):
    calls = [(backend, os.getpid) for backend in "aaaaaabbbbbb"]
    statuses, processes = run_jobs(*calls, at_once=3)
    assert statuses == [PASSED] * 12
    assert set(processes[:6]).isdisjoint(processes[6:])
    assert len(set(processes)) <= 6


def test_a_job_that_hangs_is_stopped(run_jobs):
    hang = partial(time.sleep, 3600)
    assert run_jobs(("a", hang), seconds=0.1) == ([FAILED], ["stopped after 0 s"])


def test_no_job_starts_after_the_deadline_or_without_its_module(run_jobs):
    obstacle = {"cuda": "no module"}.get
    statuses, reasons = run_jobs(("a", fail), ("cuda", fail), deadline=0, obstacle=obstacle)
    assert (statuses, reasons) == ([NOT_RUN] * 2, ["the command ran out of time", "no module"])


def test_a_module_is_current_by_the_content_of_its_sources(tmp_path):
    stamps = runpy.run_path(str(ROOT / "csrc/stamps.py"))
    module, header = tmp_path / "_cpu.abi.so", tmp_path / "csrc/cpu/tile.h"
    header.parent.mkdir(parents=True)
    header.write_text("old")
    module.touch()
    assert not stamps["is_current"](module, tmp_path)
    stamps["stamp_of"](module).write_text(stamps["digest"](tmp_path))
    os.utime(module, (0, 0))
    assert stamps["is_current"](module, tmp_path)
    header.write_text("new")
    assert not stamps["is_current"](module, tmp_path)


@pytest.mark.parametrize(
    ("triton_ms", "least"), [((2, 0.5, 0.5), 2), ((0.5, 2, 0.5), 4), ((0.5, 0.5, 2), math.inf)]
)
def test_a_limit_is_where_triton_starts_to_win_for_good(triton_ms, least):
    from tests.gpu.check.tune import break_even

    sizes = 1, 2, 4
    assert break_even(dict(zip(sizes, triton_ms, strict=True)), dict.fromkeys(sizes, 1)) == least


def test_a_candidate_must_be_clearly_faster():
    from tests.gpu.check.tune import best_of

    assert best_of({"estimate": 1, "near": 0.99}, "estimate") == "estimate"
    assert best_of({"estimate": 1, "near": 0.99, "fast": 0.9}, "estimate") == "fast"
    assert best_of({"slow": 2}, "estimate that failed") == "slow"
