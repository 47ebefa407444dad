"""The CUDA source without a GPU: emulated under sanitizers, and as nvcc builds it."""

import re
import shutil
import subprocess
from collections import defaultdict
from importlib.util import find_spec

import pytest
import torch

import hyperbolic
from hyperbolic._core import backends
from tests.native.emulated_cuda import EMULATION, EmulatedCudaBackend
from tests.support import ROOT, need_program, run, unavailable

SANITIZERS = {
    "address": ["-fsanitize=address,undefined", "-fno-sanitize-recover=all"],
    "thread": ["-fsanitize=thread"],
}
FAULTS = {
    "removed barrier": ("thread", "__syncthreads();  // The chunk is in place.", "", "data race"),
    "removed warp barrier": ("thread", "__syncwarp();", "", "data race"),
    "mask off by one": (
        "address",
        "rows_.first, rows_.count);",
        "rows_.first, rows_.count + 1);",
        "buffer-overflow",
    ),
}


def driver(tmp_path, sanitizer, sources=ROOT / "csrc"):
    flags = "-std=c++17", "-Og", f"-I{sources}", f"-I{EMULATION}", *SANITIZERS[sanitizer]
    run(need_program("c++"), *flags, ROOT / "tests/native/cuda_driver.cpp", "-o", tmp_path / "run")
    # ThreadSanitizer cannot place its shadow memory under a recent kernel's address randomisation.
    return ["setarch", "-R", tmp_path / "run"]


@pytest.mark.parametrize("sanitizer", SANITIZERS)
@pytest.mark.parametrize("sizes", ["few", pytest.param("all", marks=pytest.mark.full)])
def test_sanitizers(tmp_path, sanitizer, sizes):
    assert int(run(*driver(tmp_path, sanitizer), sizes).stdout.split()[0]) > 1000


@pytest.mark.full
@pytest.mark.parametrize("fault", FAULTS)
def test_a_planted_fault_is_caught(tmp_path, monkeypatch, fault):
    sanitizer, right, wrong, report = FAULTS[fault]
    kernel = shutil.copytree(ROOT / "csrc", tmp_path / "csrc") / "cuda/sweep.h"
    assert kernel.read_text().count(right) == 1
    kernel.write_text(kernel.read_text().replace(right, wrong))
    monkeypatch.setenv("TSAN_OPTIONS", "halt_on_error=1")
    command = [*driver(tmp_path, sanitizer, tmp_path / "csrc"), "few"]
    assert report in subprocess.run(command, capture_output=True, text=True).stderr


def test_a_point_of_16_gib_is_refused(tmp_path, monkeypatch):
    monkeypatch.setitem(backends.LOADERS, "emulated-cuda", EmulatedCudaBackend)
    # A file with nothing written to it takes no room, on disk or in memory.
    x = torch.from_file(str(tmp_path / "point"), shared=True, size=2**32)[None]
    with hyperbolic.use_backend("emulated-cuda"), pytest.raises(ValueError, match="too wide"):
        hyperbolic.cdist(x, x)


def float32_stacks(module):
    """The bytes that each float32 kernel spills, by target."""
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
