"""What the interpreter cannot show: Triton's launch path, and the binaries that GPUs would get."""

import json
import os
import sys

import pytest

from tests.support import ROOT, installed_apart, run

triton = pytest.importorskip("triton")

from tests.gpu.triton_builds import overwritten_operands  # noqa: E402

SHARED_LIMIT = 99 * 1024  # a block's on sm_86, 89 and 120, the least of any GPU that runs Triton
KERNELS = {
    "prepare_kernel",
    "fast_kernel",
    "close_kernel",
    "finish_kernel",
    "row_kernel",
    "matvec_kernel",
    "step_kernel",
}
OLDEST = "3.6.0"
EVERYTHING = [(None, 80), (None, 90), *((OLDEST, target) for target in (80, 89, 90, 100, 120))]
# Bytes that a build at D = 64 in float32 may spill. test_budget.py allows none in a hot loop.
SPILL_LIMIT = 128


@pytest.mark.parametrize(
    ("version", "target", "flags"),
    [(None, 90, [])]
    + [pytest.param(*case, ["--all"], marks=pytest.mark.full) for case in EVERYTHING],
)
def test_builds(version, target, flags):
    environment = os.environ | {"TRITON_INTERPRET": "0", "CUDA_VISIBLE_DEVICES": ""}
    if version:
        environment["PYTHONPATH"] = str(installed_apart(f"triton=={version}"))
    command = sys.executable, "-m", "tests.gpu.triton_builds", target, *flags
    builds = list(map(json.loads, run(*command, env=environment, cwd=ROOT).stdout.splitlines()))
    assert {build["kernel"] for build in builds} - {"segment_sums_kernel"} == KERNELS
    for build in builds:
        is_double = build["dtype"] == "torch.float64"
        has_product = (
            build["kernel"] in {"fast_kernel", "close_kernel", "matvec_kernel"} and not is_double
        )
        assert (build["triton"], build["target"]) == (version or triton.__version__, target)
        assert bool(build["tensor_cores"]) == has_product, build
        assert build["float32_dots"] == build["tf32x3_dots"], build
        assert build["shared"] <= SHARED_LIMIT, build
        assert build["is_pipelined"] or build["kernel"] != "fast_kernel", build
        assert build["overwritten_operands"] == [], build
        # Integers give one sum in any order.
        assert build["atomics"] in ([[], ["u64"]] if build["op"] == "ranks" else [[]]), build
        assert build["rounded_constants"] == [], build
        if build["is_default"]:
            assert build["stack"] <= SPILL_LIMIT, build


def test_an_operand_that_is_overwritten_too_early_is_seen():
    lines = ["HGMMA.64x64x16.F32 R24, R60, gdesc[UR4], R24, gsb0", "LDS.64 R62, [R1]"]
    lines += ["FADD R64, R61, R2", "WARPGROUP.DEPBAR.LE gsb0, 0x0", "FADD R60, R1, R2"]
    listing = "".join(f"/*0*/  {line} ;\n" for line in lines)
    assert overwritten_operands(listing) == ["LDS.64 R62, [R1] "]
