"""Collects every benchmark of a run into one long CSV."""

import csv
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import pytest

from bench.measure import machine, peak_mib
from bench.workloads import SUITES

Measure = Callable[..., None]
Results = dict[tuple[str, ...], list[dict[str, Any]]]
# A neighbour's load on a shared processor lasts for seconds, so close rivals are timed in turns.
TURNS = 3


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--csv", type=Path, help="where to write the results")
    parser.addoption("--suite", choices=SUITES, default="cpu", help="which workloads to time")


@pytest.fixture(scope="session")
def results(request: pytest.FixtureRequest) -> Iterator[Results]:
    turns: Results = defaultdict(list)
    yield turns
    rows = [min(own, key=lambda row: float(row["min_ms"])) for own in turns.values()]
    if rows and (path := request.config.getoption("--csv")):
        with path.open("w", newline="") as file:
            writer = csv.DictWriter(file, list(rows[0]), lineterminator="\n")
            writer.writeheader()
            writer.writerows(rows)


@pytest.fixture
def measure(benchmark: Any, results: Results) -> Measure:
    def time_and_record(
        run: Callable[[], object], op: str, shape: str, data: str, implementation: str, error: float
    ) -> None:
        benchmark.group = f"{op} {shape} {data}"
        benchmark(run)
        stats = benchmark.stats.stats
        times = {"min": stats.min, "q1": stats.q1, "median": stats.median, "q3": stats.q3}
        results[op, shape, data, implementation].append(
            {"op": op, "shape": shape, "data": data, "implementation": implementation}
            | {f"{name}_ms": f"{seconds * 1e3:.4g}" for name, seconds in times.items()}
            | {"rounds": stats.rounds, "peak_mib": f"{peak_mib(run):.2f}", "error": f"{error:.1e}"}
            | machine()
        )

    return time_and_record
