"""`make gpu-check`: every op once, a probe's training, and real works beside their rivals."""

from functools import partial

import pytest
import torch

import hyperbolic
from bench.gpu_works import RIVALS, WORKS
from hyperbolic import probes
from tests.gpu.check import timings
from tests.gpu.check.session import KERNELS, TORCH, with_default_device
from tests.gpu.check.workers import Job
from tests.ops.samples import OPS, assert_matches_reference, make_op, points, random_parents
from tests.ops.test_ranks import GEOMETRIES, assert_ranks, random_pairs
from tests.ops.test_steps import assert_steps_agree

OURS = "auto", *KERNELS
EVERY_OP = [*OPS, *(f"ranks {space}" for space in GEOMETRIES)]
EVERY_OP += [f"{method} {space}" for method in ("adam", "momentum") for space in GEOMETRIES]


def check_op(device, name, width=64):
    """Compare an op's value and gradients with the reference's."""
    count = 70 if device == "cuda" else 9
    kind, _, space = name.partition(" ")

    def compare():
        if kind == "ranks":
            pairs, exclude = (random_pairs(count, count, 25) for _ in range(2))
            assert_ranks(GEOMETRIES[space], *points(2, count, width), pairs, exclude)
        elif space:
            assert_steps_agree(space, kind, count, width)
        else:
            assert_matches_reference(*make_op(name, count, width))

    with_default_device(device, compare)


def random_examples(sentences, width, device):
    """A word has the sum of a random vector for each edge above it, so a probe can learn."""
    longest = 30 if device == "cuda" else 8
    edges = torch.randn(longest, width, generator=torch.Generator().manual_seed(1)) / longest**0.5
    parents = [random_parents(n) for n in torch.randint(2, longest, (sentences,)).tolist()]
    vectors = []
    for tree in parents:
        above = torch.eye(len(tree) + 1)[tree, :-1]
        vectors.append(torch.linalg.solve(torch.eye(len(tree)) - above, edges[: len(tree)]))
    return probes.Examples(torch.cat(vectors), parents, device)


def train_probe(device):
    """Return the training loss of the first epoch and of the last, and the last dev loss."""
    torch.manual_seed(0)
    # A rehearsal's epoch is one step. So few leave no warm-up, and the first of them overshoots.
    sentences, epochs = (256, 4) if device == "cuda" else (4, 12)
    train, dev = (random_examples(count, 768, device) for count in (sentences, sentences // 2))
    probe = probes.StructuralProbe(768, 64).to(device)
    first, *_, last = probes.fit(probe, train, dev, epochs=epochs)
    return first.train_loss, last.train_loss, last.dev_loss


def check_probe(device):
    found = first, last, _ = train_probe(device)
    assert last < first, f"the loss went from {first:.4g} to {last:.4g}"
    with hyperbolic.use_backend("reference"):
        expected = train_probe(device)
    # Adam magnifies the rounding of a small gradient, so the two runs may drift apart a little.
    assert found == pytest.approx(expected, rel=1e-2), f"the losses are {found}, not {expected}"


def checks(device):
    for backend in KERNELS:
        yield Job("probe trains", "fit", backend, partial(check_probe, device), 180)
        for name in EVERY_OP:
            yield Job("every op", name, backend, partial(check_op, device, name))


def work_jobs(group, function, implementations):
    """Yield each work's jobs together, so that a run which is cut short has whole comparisons."""
    for work in WORKS:
        for name in implementations:
            if name in OURS or name in work.rivals:
                backend = name if name in OURS else TORCH
                label = work.name if name in OURS else f"{work.name}, {name}"
                yield Job(group, label, backend, partial(function, work, name), 180)


def table(rows):
    """Yield the lines of a table with a row for each work, and a column for each implementation."""
    columns = [*OURS, *RIVALS]
    cells = {}
    for row in rows:
        flag = "" if float(row["error"]) < timings.TOLERANCE else "!"
        cells[row["work"], row["implementation"]] = f"{float(row['loop_ms']):.3g}{flag}"
    widths = [max(len(column), 8) + 1 for column in columns]
    yield f"{'ms a call; ! is off by 1e-3':<34}" + "".join(map(str.rjust, columns, widths))
    for work in WORKS:
        times = [cells.get((work.name, column), "-") for column in columns]
        yield f"{work.name:<34}" + "".join(map(str.rjust, times, widths))


def run(session):
    device, path = session.device, timings.start_csv(session.out / "gpu-check.csv")
    compile_work = partial(timings.compile_work, device)
    compiling = work_jobs("works compile", compile_work, ["triton", *RIVALS])
    session.side_by_side([*checks(device), *compiling])
    timing = partial(timings.time_work, device, path=path)
    session.one_by_one(work_jobs("works are timed", timing, [*OURS, *RIVALS]))
    session.lines += table(timings.read_csv(path))
