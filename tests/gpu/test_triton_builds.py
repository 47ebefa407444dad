"""What the interpreter cannot show: the binaries that Triton would run on an A100 or an H100."""

import json
import os
import sys

import pytest

from tests.support import ROOT, run

pytest.importorskip("triton")

SHARED_LIMIT = 99 * 1024  # per block on sm_86 and sm_89, the least of any GPU with TF32
KERNELS = {"prepare_kernel", "pair_kernel", "sum_kernel", "row_kernel", "matvec_kernel"}


@pytest.mark.parametrize(
    "arguments",
    [
        "90",
        pytest.param("80 --all", marks=pytest.mark.full),
        pytest.param("90 --all", marks=pytest.mark.full),
    ],
)
def test_builds(arguments):
    environment = os.environ | {"TRITON_INTERPRET": "0"}
    command = sys.executable, "-m", "tests.gpu.triton_builds", *arguments.split()
    builds = list(map(json.loads, run(*command, env=environment, cwd=ROOT).stdout.splitlines()))
    assert {build["kernel"] for build in builds} == KERNELS
    for build in builds:
        is_double = build["dtype"] == "torch.float64"
        has_product = build["kernel"] in {"pair_kernel", "matvec_kernel"} and not is_double
        assert bool(build["tensor_cores"]) == has_product, build
        assert build["dots"] == build["tf32x3_dots"], build
        assert build["shared"] <= SHARED_LIMIT, build
        assert build["atomics"] == 0, build
        assert build["rounded_constants"] == [], build
        if build["is_default"]:
            assert build["stack"] == 0, build
