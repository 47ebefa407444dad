"""`make gpu-tune`: tries tiles, warps, splits and the limits of "auto", and writes the card's row.

Each group of settings is tried in turn, on top of the best so far. A candidate must be right, and
its machine code sound. The limits come last, since they depend on how fast Triton has become.
"""

import math
from dataclasses import replace
from functools import partial
from itertools import product
from statistics import geometric_mean
from typing import NamedTuple

import torch
from triton.runtime.errors import OutOfResources

from bench import gpu_works
from bench.measure import loop_ms
from hyperbolic.kernels import tuning
from tests.gpu.branches import ACROSS_TILES
from tests.gpu.check import timings
from tests.gpu.check.basic import check_op
from tests.gpu.check.hard import check_branch
from tests.gpu.check.session import KERNELS
from tests.gpu.check.workers import PASSED, Job
from tests.ops.samples import PAIR_OPS

LEAST_GAIN = 1.03  # A smaller gain may be noise, so the estimate stays.
FINAL_CHECKS = [*PAIR_OPS, "ranks ball", "ranks lorentz", "matvec", "matvec_tangent"]


class Search(NamedTuple):
    name: str
    backend: str
    works: list
    candidates: list  # Each is a dictionary of changes to the row.
    needs_new_binaries: bool


def searches(multiprocessors):
    tiles = [{"tile_columns": c, "pair_warps": w} for c in (16, 32, 64) for w in (4, 8)]
    programs = [{"pair_programs": each * multiprocessors} for each in (1, 2, 4, 8)]
    matvec = [{"matvec_rows": r, "matvec_warps": w} for r in (32, 64, 128) for w in (4, 8)]
    attention = [
        {"attention_columns": forward, "attention_backward_columns": backward}
        for forward, backward in ((32, 16), (32, 32), (64, 32), (64, 64))
    ]
    rows = [{"cuda_parallel_rows": 1 << bits} for bits in range(12, 18)]
    return [
        Search("pair tiles", "triton", gpu_works.FOR_TILES, tiles, True),
        Search("Triton's splits", "triton", gpu_works.FOR_SPLITS, programs, False),
        Search("matvec tiles", "triton", gpu_works.FOR_MATVEC, matvec, True),
        Search("attention's tiles", "triton", gpu_works.FOR_ATTENTION, attention, True),
        Search("CUDA's splits", "cuda", gpu_works.FOR_CUDA_SPLITS, rows, False),
    ]


def ladders():
    """Return for each limit of "auto" some works of rising size, by the size that it bounds."""

    def by_work(width, counts):
        return {n * n * width: gpu_works.pair_ops(n, width) for n in counts}

    counts, wide = [round(256 * 2 ** (step / 2)) for step in range(12)], tuning.H100.wide_from
    return {
        "least_work": by_work(64, counts[2:]),
        "least_wide_work": by_work(2 * wide, counts[:9]),
        "least_width": {w: gpu_works.pair_ops(8192, w) for w in (8, 16, 32, 64, 128, wide)},
        "least_matvec_outputs": {64 << b: gpu_works.matvec(1 << b, 64) for b in range(10, 22, 2)},
    }


def break_even(triton_ms, cuda_ms):
    """Return the least size from which on Triton is always faster, or infinity if there is none."""
    least = math.inf
    for size in sorted(triton_ms, reverse=True):
        if triton_ms[size] >= cuda_ms[size]:
            break
        least = size
    return least


def best_of(times, current):
    """Return the fastest row of `times`, unless it is not clearly faster than `current`."""
    fastest = min(times, key=times.get, default=current)
    is_clear = current not in times or times[current] > LEAST_GAIN * times[fastest]
    return fastest if is_clear else current


def _label(changes):
    return " ".join(f"{field}={value}" for field, value in changes.items())


def _with_row(row, function, *arguments):
    with tuning.override(row):
        return function(*arguments)


def _job(session, row, group, name, function, *arguments, backend="triton"):
    """Return a job that calls the function on the device and the arguments, following `row`."""
    call = partial(_with_row, row, function, session.device, *arguments)
    return Job(group, name, backend, call, seconds=180)


def compile_candidate(device, work):
    """Return why the candidate cannot be used, or None. That it cannot is no fault of ours."""
    try:
        timings.compile_work(device, work, "triton")
    except OutOfResources as error:
        return str(error)
    return "; ".join(timings.new_miscompiles()) or None


def final_check(device, name, width):
    check_op(device, name, width)
    timings.assert_binaries_are_sound()


def time_ladder(device, ladder, backend, path):
    """Return each rung's time in a plain loop, since Triton must repay its time on the host."""
    rungs, times = list(ladder.items()), {}
    for size, work in rungs if device == "cuda" else rungs[:1]:
        times[size] = loop_ms(work.prepare(device, None).run, device)
        timings.add_row(path, device, work, backend, loop_ms=f"{times[size]:.4g}")
    return times


def compile_all(session, row, all_searches):
    """Return the labels of the candidates that cannot be used."""
    jobs, unusable = [], {}
    for search in (search for search in all_searches if search.needs_new_binaries):
        for changes, work in product(search.candidates, search.works):
            job = partial(_job, session, replace(row, **changes), "candidates compile")
            jobs.append(job(f"{_label(changes)}, {work.name}", compile_candidate, work))
    for job, status, reason, _ in session.side_by_side(jobs):
        if status != PASSED or reason:
            unusable[job.name.partition(",")[0]] = reason
    session.lines += [f"left out {label}: {why}"[:110] for label, why in list(unusable.items())[:4]]
    return set(unusable)


def improve(session, row, search, unusable, path):
    """Return `row` with the search's best candidate."""
    times = {}
    for changes in [{}, *search.candidates]:
        candidate, label = replace(row, **changes), _label(changes) or "the estimate"
        if candidate in times or label in unusable:
            continue
        job = partial(_job, session, candidate, search.name, backend=search.backend)
        jobs = [job(f"{label}, {w.name}", timings.time_work, w, label, path) for w in search.works]
        outcomes = session.one_by_one(jobs)
        if all(outcome.status == PASSED for outcome in outcomes):
            times[candidate] = geometric_mean(outcome.value for outcome in outcomes)
    best = best_of(times, row)
    if row in times:
        session.lines.append(f"{search.name}: {times[row] / times[best]:.2f} times as fast")
    return best


def passes_final_checks(session, row):
    """Check the row at narrower widths than were timed, and compile the ladders' binaries."""
    calls = product(FINAL_CHECKS, (32, 64) if session.device == "cuda" else (32,))
    check, build = (partial(_job, session, row, g) for g in ("the row is right", "ladders compile"))
    jobs = [check(f"{name} at {width}", final_check, name, width) for name, width in calls]
    jobs += [check(name, check_branch, "triton", name) for name in ACROSS_TILES]
    for field, ladder in ladders().items():
        works = list(ladder.values())
        for work in works if field == "least_width" else works[:1]:
            jobs.append(build(work.name, timings.compile_work, work, "triton"))
    return all(outcome.status == PASSED for outcome in session.side_by_side(jobs))


def with_limits(session, row, path):
    """Return `row` with the measured limits of "auto", or None if one could not be measured."""
    limits = {}
    for field, ladder in ladders().items():
        job = partial(_job, session, row, "limits of auto", field, time_ladder, ladder)
        outcomes = session.one_by_one(job(backend, path, backend=backend) for backend in KERNELS)
        if any(outcome.status != PASSED for outcome in outcomes):
            return None
        limits[field] = break_even(*(outcome.value for outcome in outcomes))
    return replace(row, **limits)


def run(session):
    path = timings.start_csv(session.out / "gpu-tune.csv")
    capability, multiprocessors = (9, 0), 132  # A rehearsal plays an H100.
    if session.device == "cuda":
        card = torch.cuda.get_device_properties(0)
        capability, multiprocessors = (card.major, card.minor), card.multi_processor_count
    row = estimate = tuning.estimate(capability, multiprocessors)
    *of_triton, of_cuda = searches(multiprocessors)
    unusable = compile_all(session, row, of_triton)
    for search in of_triton:
        row = improve(session, row, search, unusable, path)
    is_right = passes_final_checks(session, row)  # Meanwhile nvcc may still be at work.
    row = improve(session, row, of_cuda, unusable, path)
    measured = with_limits(session, row, path) if is_right else None

    session.lines.append(f"{'':<28}{'estimate':>12}{'measured':>12}")
    tried = [field for search in (*of_triton, of_cuda) for field in search.candidates[0]]
    for field in *tried, *ladders():
        before, after = getattr(estimate, field), getattr(measured or row, field)
        session.lines.append(f"{field:<28}{before:>12.6g}{after:>12.6g}")
    if measured is None:
        session.lines.append("No row was written, since a check failed or a limit is not measured.")
        return
    # A rehearsal's row says nothing about any card, and stays out of the library's table.
    tables = [session.out / "tuning.json", *([tuning.TABLE] if session.device == "cuda" else [])]
    rows = tuning.read_table(tuning.TABLE) | {session.card: measured}
    for table in tables:
        tuning.write_table(table, rows)
    session.lines.append(f"The row is in {' and '.join(map(str, tables))}")
