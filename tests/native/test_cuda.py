"""The CUDA source without a GPU: emulated under sanitizers, and as nvcc builds it."""

import re
import subprocess
from collections import defaultdict
from importlib.util import find_spec

import pytest
import torch

import hyperbolic
from hyperbolic._core import backends
from hyperbolic._ops.tree_cross_entropy import TreeCrossEntropy, TreeCrossEntropyOp
from tests.gpu.branches import CASES
from tests.gpu.branches.common import compare_op
from tests.native.building import ADDRESS_SANITIZER, EMULATED, NATIVE, build, emulated_units
from tests.native.driver import check_ops, running
from tests.native.emulated_cuda import EmulatedCudaBackend
from tests.ops.samples import points, random_trees
from tests.ops.test_steps import assert_many_steps_agree
from tests.support import run, unavailable

SANITIZERS = {"address": ["-O0", *ADDRESS_SANITIZER], "thread": ["-Og", "-fsanitize=thread"]}


def sanitized(sanitizer, all_units):
    """Build a program on the emulation, and return the command that runs it."""
    program = build("c++", all_units, SANITIZERS[sanitizer], EMULATED)
    # ThreadSanitizer cannot place its shadow memory under a recent kernel's address randomisation.
    return ["setarch", "-R", program]


@pytest.mark.parametrize("sanitizer", SANITIZERS)
@pytest.mark.parametrize("sizes", ["few", pytest.param("all", marks=pytest.mark.full)])
def test_sanitizers(sanitizer, sizes):
    driver = [NATIVE / "driver.cpp"], ["-DEMULATED_CUDA"]
    with running(sanitized(sanitizer, [*emulated_units(), driver]), is_cpu=False) as backend:
        for name in "pairwise_loss", "tree_loss":
            compare_op(name, 70, 3)
        assert backend.launches == 2  # A batch of short sentences takes one launch.
        assert_many_steps_agree("ball", "sgd", [(1 + n % 3, 2 + n % 7) for n in range(100)])
        assert backend.launches == 2 + 2 * 2  # Each of those two steps takes two.
        for n, width in (0, 1), (3, 5), (33, 66):
            check_ops(n, width)
        few = "ranks", "adam on the ball", "tree softmax", "a tree index out of range"
        for name in CASES if sizes == "all" else few:
            CASES[name]()


@pytest.mark.parametrize(
    ("sanitizer", "fault", "report"),
    [
        ("thread", "block barrier", "data race"),
        ("thread", "warp barrier", "data race"),
        ("address", "bound", "buffer-overflow"),
    ],
)
def test_a_sanitizer_sees_a_fault_through_the_emulation(sanitizer, fault, report):
    command = sanitized(sanitizer, [([NATIVE / "faulty_kernels.cpp"], [])])
    run(*command, "none")
    assert report in subprocess.run([*command, fault], capture_output=True, text=True).stderr


def test_a_point_of_16_gib_is_refused(tmp_path, monkeypatch):
    monkeypatch.setitem(backends.LOADERS, "emulated-cuda", EmulatedCudaBackend)
    # A file with nothing written to it takes no room, on disk or in memory.
    x = torch.from_file(str(tmp_path / "point"), shared=True, size=2**32)[None]
    with hyperbolic.use_backend("emulated-cuda"), pytest.raises(ValueError, match="too wide"):
        hyperbolic.cdist(x, x)


def test_a_word_out_of_range_spoils_its_trees_cross_entropy():
    trees, numbers = random_trees([4, 3]), torch.ones(2, dtype=torch.float64)
    trees.order[5] = 2**40
    arrays = trees.order, trees.preorder_depths, trees.offsets
    call = TreeCrossEntropy(points(7, 4), *arrays, *numbers, "ball", True, 0.5, "none")
    losses, *_ = TreeCrossEntropyOp().forward(EmulatedCudaBackend(), call, ())
    assert losses.isnan().tolist() == [False, True]


def float32_stacks(module):
    """Return the bytes that each float32 kernel spills, by target."""
    cuobjdump = pytest.importorskip("triton").knobs.nvidia.cuobjdump.path
    stacks = defaultdict(list)
    for part in run(cuobjdump, "--dump-resource-usage", module).stdout.split("arch = sm_")[1:]:
        found = re.findall(
            r"Function \S+_kernelI(?:NS0_7ChoicesI)?f\S*:\s+REG:\d+ STACK:(\d+)", part
        )
        stacks[part.split()[0]] += map(int, found)
    assert min(map(len, stacks.values())) >= 32
    return stacks


def test_nvcc_keeps_float32_kernels_in_registers():
    module = find_spec("hyperbolic._cuda") or unavailable("nvcc was not found at build time")
    assert not any(map(any, float32_stacks(module.origin).values()))
