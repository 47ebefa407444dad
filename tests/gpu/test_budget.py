"""The kernels' machine code against bench/results/gpu-budget.csv, and the counter itself."""

import json
import os
import sys
from importlib import import_module

import pytest

pytest.importorskip("triton")

from bench.budget import table
from bench.budget.works import WORKS
from tests.gpu import known_counts
from tests.gpu.known_counts import LONG_RUN, ROUNDS, SHORT_RUN, STORED
from tests.support import ROOT, need_program, run, unavailable

BUDGET = ROOT / "bench/results/gpu-budget.csv"
QUICK = {("tree_loss 1x2048x64", "triton")}
# No pair of these works' points is close, so their main loops issue only what a fast tile needs.
ONLY_FAST_TILES = {work for work in WORKS if "4096x4096x64" in work} | {
    "tree_cross_entropy backward 1x4096x64",
    "tree_loss 8x4096x64",
    "tree_loss 1x2048x64",
    "knn 4096x65536x64",
    "attention forward 8x2048x64 causal",
}
CASES = [
    pytest.param(work, backend, marks=() if (work, backend) in QUICK else pytest.mark.full)
    for work in WORKS
    for backend in WORKS[work].backends
]
REPORT = """
import json
from bench.budget import on_cuda, on_triton
from bench.budget.counting import main_loops
from bench.budget.works import WORKS
from tests.gpu import known_counts

found = {}
tiles = [part for nest in main_loops(found.main.parts) for part in nest]
print(json.dumps(found.row() | dict(
    loops="\\n".join(found.loops()),
    warps=min(one.launch.resident_warps for one in found.observed),
    in_tiles=[sum(part.float64 for part in tiles), sum(part.spills for part in tiles)],
)))
"""


def output_of(*arguments):
    environment = os.environ | {"TRITON_INTERPRET": "0", "CUDA_VISIBLE_DEVICES": ""}
    return run(sys.executable, *arguments, env=environment, cwd=ROOT).stdout


def measured(backend, expression):
    """Evaluate a measurement in another process, since this one interprets Triton."""
    if backend == "cuda":
        need_program("nvcc")
    compiler = import_module(f"bench.budget.on_{backend}").compiler()
    if compiler != (counted_with := table.compilers(BUDGET)[backend]):
        unavailable(f"the budget is {counted_with}'s, and this is {compiler}: run make gpu-budget")
    return json.loads(output_of("-c", REPORT.format(expression)))


def overruns(row, budget):
    """Describe each count that is over its budget. The host's time is a timing, and is ignored."""
    rises = [
        f"{count} rose from {budget[count]} to {row[count]}"
        for count in ("instructions_per_pair", "float64_per_pair", "bytes_per_pair", "launches")
        # The table rounds to hundredths.
        if float(row[count]) >= max(1.1 * float(budget[count]), float(budget[count]) + 0.015)
    ]
    has_fewer = int(row["programs"]) <= 0.9 * int(budget["programs"])
    fall = f"programs fell from {budget['programs']} to {row['programs']}"
    return [*rises, fall] if has_fewer else rises


@pytest.mark.parametrize(("work", "backend"), CASES)
def test_a_work_keeps_to_its_budget(work, backend):
    row = measured(backend, f"on_{backend}.measure(WORKS[{work!r}])")
    found = overruns(row, table.rows(BUDGET)[work, backend])
    advice = "If that is meant, run `make gpu-budget` and commit its table."
    assert not found, f"{work} on {backend}: {'; '.join(found)}. {advice}\n{row['loops']}"
    assert row["warps"] >= 8, f"a multiprocessor holds too few warps\n{row['loops']}"
    if work in ONLY_FAST_TILES:
        assert row["in_tiles"] == [0, 0], f"a fast tile has float64 or spills\n{row['loops']}"


def test_the_table_has_every_work():
    assert BUDGET.read_text().splitlines()[0].split(",") == list(table.COLUMNS)
    assert list(table.rows(BUDGET)) == [case.values for case in CASES]


@pytest.mark.parametrize(
    ("count", "near", "beyond"),
    [
        ("instructions_per_pair", "109", "111"),
        ("float64_per_pair", "0.01", "0.02"),
        ("bytes_per_pair", "10.9", "11.1"),
        ("launches", "4", "5"),
        ("programs", "120", "100"),
    ],
)
def test_an_overrun_is_named(count, near, beyond):
    budget = dict(zip(table.COUNTS, ("100", "0.00", "10.0", "128", "4"), strict=True))
    assert overruns(budget | {count: near}, budget) == []
    (message,) = overruns(budget | {count: beyond}, budget)
    assert message.startswith(count)


def test_a_new_compiler_drops_the_old_ones_rows(tmp_path):
    path, (first, second, *_) = tmp_path / "budget.csv", WORKS
    for work, backend in (second, "triton"), (first, "triton"), (first, "cuda"):
        table.store(path, {"work": work, "backend": backend}, "old")
    assert list(table.rows(path)) == [(first, "triton"), (first, "cuda"), (second, "triton")]
    table.store(path, {"work": second, "backend": "triton"}, "new")
    assert list(table.rows(path)) == [(first, "cuda"), (second, "triton")]
    assert table.compilers(path) == {"triton": "new", "cuda": "old"}


@pytest.mark.parametrize("backend", ["triton", pytest.param("cuda", marks=pytest.mark.full)])
def test_a_kernel_whose_count_is_known(backend):
    row = measured(backend, f"known_counts.measure({backend!r})")
    a_round = 128 * (LONG_RUN + SHORT_RUN / 8) + (32 * LONG_RUN if backend == "cuda" else 0)
    float64 = float(row["float64_per_pair"])
    # The remainder of an unrolled loop is counted whether it runs or not.
    assert 1 <= float64 / (a_round * sum(ROUNDS)) < 1.06, row["loops"]
    assert 1 < float(row["instructions_per_pair"]) / float64 < 2, row["loops"]
    assert (int(row["programs"]), row["launches"]) == (sum(map(bool, ROUNDS)), "1")
    assert float(row["bytes_per_pair"]) == len(ROUNDS) * (128 * 8 + 4 + STORED * 8)


def test_a_launch_whose_trips_come_from_a_sampled_launch():
    row = measured("triton", "on_triton.measure(known_counts.CHAIN)")
    writers = known_counts.READERS * known_counts.GROUP
    trips = writers * (2 * known_counts.WRITER_TRIPS + known_counts.TRIPS_PER_WRITER)
    assert 1 <= float(row["float64_per_pair"]) / (128 * trips) < 1.02, row["loops"]
    programs = writers + known_counts.READERS
    assert float(row["bytes_per_pair"]) == programs * 2 * 128 * 8 + writers * 2 * 4


@pytest.mark.parametrize("backend", ["triton", pytest.param("cuda", marks=pytest.mark.full)])
def test_the_launches_alone_are_listed(backend):
    work = "tree_loss 1x2048x64"
    listing = output_of("-m", "bench.budget", work, "--launches", "--backend", backend)
    heading, *lines = listing.splitlines()
    launches = table.rows(BUDGET)[work, backend]["launches"]
    assert heading.startswith(f"{work} on {backend}: {launches} launches")
    assert sum(int(line.partition(" x ")[2] or 1) for line in lines) == int(launches)
    assert any(line.startswith("  prepare_kernel") for line in lines)
