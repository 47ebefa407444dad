"""`make gpu-check-hard`: rare branches, graphs, races, the tensor cores' rounding, and memory."""

import os
import shutil
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import torch

import hyperbolic
from hyperbolic._core import backends
from hyperbolic._core.settings import settings
from hyperbolic.kernels.triton.pairs.plan import closeness
from tests.gpu import branches, graphs, triton_cases
from tests.gpu.branches.common import assert_rows_near
from tests.gpu.check.basic import check_op
from tests.gpu.check.session import KERNELS, TORCH, use_backend_for_good, with_default_device
from tests.gpu.check.timings import assert_binaries_are_sound
from tests.gpu.check.workers import PASSED, Job, SkipError
from tests.gpu.test_tensor_cores import pairs_at
from tests.ops.attention_samples import CONTRACT
from tests.ops.samples import (
    GRADIENT_TOLERANCE,
    OPS,
    VALUE_TOLERANCE,
    assert_near,
    both_passes,
    make_op,
)
from tests.ops.test_kernels import hard_points
from tests.support import ROOT
from tests.support import run as run_program

BRANCHES = {"triton": branches.CASES | triton_cases.CASES, "cuda": branches.CASES}
# Each is an op of the suite, the points on each side, and their width. No loss has the L1 penalty,
# at whose kink two right answers differ.
LARGE = [
    *(("cdist", 4096, width) for width in (32, 64, 768)),
    *((name, 4096, 64) for name in ("cdist_self", "tree_loss_l2", "pairwise_loss_l2", "logsumexp")),
    *(("clustered", 4096, 64), ("lorentz_cross_entropy", 4096, 512), ("knn", 16384, 64)),
    ("tree_cross_entropy", 4096, 64),
    *(("lorentz_attention", 2048, 64), ("lorentz_attention_distance", 1024, 128)),
    *((name, 1 << 17, 64) for name in ("matvec", "expmap")),
]
REPEATS = 50
THRESHOLD_WIDTHS = 32, 64, 448, 768
# ptxas is known to miscompile the shape that the product of a gradient has at a width of 32.
GUARDED = "cdist", "tree_loss", "pairwise_loss", "cross_entropy", "knn", "matvec", "ranks ball"
GUARDED += "tree_cross_entropy", "lorentz_attention", "lorentz_attention_distance"
SANITIZED = "cdist", "tree_loss", "lorentz_cross_entropy", "knn", "matvec", "expmap"
SANITIZED += "tree_cross_entropy", "lorentz_attention_distance"


def check_branch(device, backend, name):
    with_default_device(device, BRANCHES[backend][name])


def check_graph(device, check, *arguments):
    if device != "cuda":
        raise SkipError("a CUDA graph needs a GPU")
    with_default_device(device, check, *arguments)


def check_guard(device, name):
    """Right kernels pass the check that "auto" makes, and their machine code is sound."""
    guarded = backends.guarded_triton(torch.empty(0, device=device).device)
    guarded.current = guarded.triton  # An earlier job's failure must not hide this one's.
    with triton_cases.through_guard(guarded):
        check_op(device, name, width=32)
    assert_binaries_are_sound()


def large_results(name, count, width):
    """Return a function that gives the op's value and its gradients."""
    op, tensors = make_op("cdist_self" if name == "clustered" else name, count, width)
    if name == "clustered":
        tensors = [hard_points("two_clusters", count, width, torch.float32)]
    tensors.append(torch.tensor(0.8))
    return partial(both_passes, op, tensors)


def check_repeats(device, shape, folder):
    """A race between threads shows as bits that change from run to run."""
    (name, count, width), repeats = shape, REPEATS
    if device != "cuda":
        count, repeats = 9, 2

    def repeat():
        results = large_results(name, count, width)
        first = results()
        torch.save([result.cpu() for result in first], _saved(folder, shape, settings.backend))
        for number in range(2, repeats + 1):
            assert all(map(torch.equal, results(), first)), f"run {number} differs from the first"

    with_default_device(device, repeat)


def _saved(folder, shape, backend):
    return folder / "-".join(map(str, (*shape, backend)))


def compare_backends(shape, folder):
    """Each back end is within the tolerance of the truth, so within twice that of the other."""
    (value, *gradients), (other, *others) = (torch.load(_saved(folder, shape, k)) for k in KERNELS)
    if "attention" in shape[0]:  # Its contract bounds a distance, and each gradient's whole norm.
        farthest, tolerance = CONTRACT[torch.float32]
        assert hyperbolic.lorentz.dist(value, other, c=0.8).max() <= 2 * farthest
        for gradient, right in zip(gradients, others, strict=True):
            assert_near(gradient, right, 2 * tolerance)
        return
    if shape[0] not in {"matvec", "expmap"}:  # Each distance or loss is compared separately.
        value, other = value[..., None], other[..., None]
    assert_rows_near(value, other, 2 * VALUE_TOLERANCE[torch.float32])
    for gradient, right in zip(gradients, others, strict=True):
        assert_rows_near(gradient, right, 2 * GRADIENT_TOLERANCE[torch.float32])


def check_threshold(device, width):
    """Return the worst relative error of distances on either side of the threshold for close pairs.

    Each batch item has a point and its opposite, so that Triton's centre is the origin.
    """
    random, worst = np.random.default_rng(width), 0.0
    for factor in 0.99, 1.001, 1.1:
        pairs = pairs_at(factor * closeness(width), width, random)
        count = None if device == "cuda" else 3
        x, y = (0.9 * torch.from_numpy(points[:count]).to(device) for points in pairs)
        found = hyperbolic.cdist(torch.stack([x, -x], 1), y[:, None])[:, 0, 0]
        with hyperbolic.use_backend("reference"):
            errors = (found / hyperbolic.dist(x.double(), y.double()) - 1).abs()
        assert errors.max() <= VALUE_TOLERANCE[torch.float32], f"off by {errors.max():.3g}"
        worst = max(worst, errors.max().item())
    return worst


def run_to_be_sanitized(device, backend, name):
    """Run one op, with tiles that are partly empty, and no kernel of the reference."""
    settle = use_backend_for_good(device, backend)

    def passes():
        op, tensors = make_op(name, 70 if device == "cuda" else 9, 64)
        assert all(t.isfinite().all() for t in both_passes(op, [*tensors, torch.tensor(0.8)]))

    with_default_device(device, passes)
    settle()


def check_memory(device, backend, name):
    """In a rehearsal the same program runs, but without the sanitizer."""
    code = f"from {__name__} import run_to_be_sanitized as run; run{device, backend, name}"
    command = [sys.executable, "-c", code]
    if device == "cuda":
        beside_nvcc = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"), "bin/compute-sanitizer")
        sanitizer = [shutil.which("compute-sanitizer") or beside_nvcc, "--tool", "memcheck"]
        # torch and Triton probe the driver with calls that may fail, and handle that themselves.
        sanitizer += ["--error-exitcode", "1", "--report-api-errors", "no", "--print-limit", "5"]
        command = [*sanitizer, "--target-processes", "application-only", *command]
    # torch's allocator would put many tensors in one block, and so hide an overrun.
    environment = os.environ | {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"}
    output = run_program(*command, env=environment, cwd=ROOT).stdout
    assert device != "cuda" or "ERROR SUMMARY: 0 errors" in output, output


def checks(device, folder):
    """Yield the jobs. The slowest come first, and the graphs reuse the binaries of the others."""
    memcheck = "memcheck" if device == "cuda" else "memcheck's programs"
    for backend in KERNELS:

        def job(group, name, function, *arguments, backend=backend):
            return Job(group, name, backend, partial(function, device, *arguments), 240)

        for name in SANITIZED:
            yield job(memcheck, name, check_memory, backend, name)
        for shape in LARGE:
            yield job("equal bits", _label(shape), check_repeats, shape, folder)
        for width in THRESHOLD_WIDTHS:
            yield job("threshold", f"width {width}", check_threshold, width)
        if backend == "triton":
            yield from (job("guard at width 32", name, check_guard, name) for name in GUARDED)
        for name in BRANCHES[backend]:
            yield job("branches", name, check_branch, backend, name)
        for name in OPS:
            yield job("graphs", name, check_graph, graphs.assert_replays, name, 64)
        for name in graphs.OPTIMISERS:
            yield job("graphs", name, check_graph, graphs.assert_steps_replay, name)
        yield job("graphs", "adam on many tensors", check_graph, graphs.assert_many_steps_replay)
    for check in graphs.captured_after_the_check, graphs.captured_before_the_check:
        yield job("graphs", check.__name__, check_graph, check, backend="auto")
    yield job("compiled", "cdist", with_default_device, graphs.compiled_with_graphs, backend="auto")
    compiled = [(name, graphs.assert_compiled_steps_are_right) for name in graphs.OPTIMISERS]
    for name, check in [*compiled, *((name, graphs.assert_right_when_compiled) for name in OPS)]:
        yield job("graphs", f"compiled {name}", check_graph, check, name, backend="auto")


def _label(shape):
    return "{} {}x{}".format(*shape)


def run(session):
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        outcomes = session.side_by_side(checks(session.device, folder))
        session.side_by_side(
            Job("Triton against CUDA", _label(s), TORCH, partial(compare_backends, s, folder))
            for s in LARGE
        )
    for backend in KERNELS:
        errors = [
            f"{value:.1e} at {job.name}"
            for job, status, value, _ in outcomes
            if (job.group, job.backend, status) == ("threshold", backend, PASSED)
        ]
        session.lines.append(f"{backend} at the threshold: {', '.join(errors) or 'no result'}")
