"""Tests what the interpreter cannot show: Triton's launch path, and the binaries for GPUs."""

import json
import os
import sys

import pytest

from tests.support import ROOT, installed_apart, run

triton = pytest.importorskip("triton")

from tests.gpu.miscompiles import overwritten_operands, undefined_descriptors  # noqa: E402
from tests.gpu.stand_in import SHARED_KIB  # noqa: E402

SHARED_LIMIT = 99 * 1024  # A block may have this much on sm_86, 89 and 120, and more elsewhere.
# The stages of these follow the card's shared memory, and the stand-in driver holds them to that.
LARGE_PRODUCTS = {"measure_kernel", "gradient_kernel"}
OF_ATTENTION = {f"attention_{name}_kernel" for name in ("sums", "queries", "keys")}
WITH_PRODUCTS = {"fast_kernel", "close_kernel", "matvec_kernel", *LARGE_PRODUCTS, *OF_ATTENTION}
OVER_WINDOWS = {"visit_kernel", "weigh_kernel", "exact_kernel"}
OTHERS = {"prepare_kernel", "finish_kernel", "segment_sums_kernel", "row_kernel", "step_kernel"}
OTHERS |= {"euclidean_step_kernel", "table_kernel"}
OTHERS |= {"listed_pair_kernel", "listed_sums_kernel", "nearest_first_kernel"}
OTHERS |= {"logsumexp_kernel", "cross_entropy_kernel", "rights_kernel", "members_kernel"}
OTHERS |= {"tree_words_kernel", "total_kernel"}
OTHERS |= {f"attention_{name}_kernel" for name in ("prepare", "midpoints", "list", "seeds")}
# Only a build of everything includes these.
OF_LAYERS = {"squared_norms_kernel", "planes_kernel", "points_kernel", "outputs_kernel"}
OLDEST = "3.6.0"
EVERYTHING = [(None, 80), (None, 90), *((OLDEST, target) for target in (80, 89, 90, 100, 120))]
# A build at D = 64 in float32 may spill this many bytes. test_budget.py allows none in a hot loop.
SPILL_LIMIT = 128
ATTENTION_SPILL_LIMIT = 1024  # Its builds here all have a mask or a learned bias.


def with_the_compiler(version, *arguments):
    """Return the output of a Python that does not interpret, under this or another Triton."""
    environment = os.environ | {"TRITON_INTERPRET": "0", "CUDA_VISIBLE_DEVICES": ""}
    if version:
        environment["PYTHONPATH"] = str(installed_apart(f"triton=={version}"))
    return run(sys.executable, *arguments, env=environment, cwd=ROOT).stdout


@pytest.mark.parametrize(
    ("version", "target", "flags"),
    [(None, 90, [])]
    + [pytest.param(*case, ["--all"], marks=pytest.mark.full) for case in EVERYTHING],
)
def test_builds(version, target, flags):
    output = with_the_compiler(version, "-m", "tests.gpu.triton_builds", target, *flags)
    builds = list(map(json.loads, output.splitlines()))
    slow_ones = {"batch_norm_kernel", *OF_LAYERS} if flags else set()
    expected = WITH_PRODUCTS | OVER_WINDOWS | OTHERS | slow_ones
    assert {build["kernel"] for build in builds} == expected
    for build in builds:
        has_product = build["kernel"] in WITH_PRODUCTS and build["dtype"] != "torch.float64"
        has_product &= not build["float64_dots"]  # Attention takes some rows again in float64.
        assert (build["triton"], build["target"]) == (version or triton.__version__, target)
        assert bool(build["tensor_cores"]) == has_product, build
        assert build["float32_dots"] == build["tf32x3_dots"], build
        is_attention = build["kernel"] in OF_ATTENTION
        is_large = build["kernel"] in LARGE_PRODUCTS or (is_attention and has_product)
        assert build["shared"] <= (1024 * SHARED_KIB[target] if is_large else SHARED_LIMIT), build
        assert build["is_pipelined"] or not (is_large or build["kernel"] == "fast_kernel"), build
        # A warp takes 16 of a tile's 64 rows, so a fifth would only repeat the work of the first.
        assert build["warps_down"] <= 4 or build["kernel"] != "fast_kernel", build
        assert build["miscompiles"] == [], build
        # Integers give one sum in any order.
        assert build["atomics"] in ([[], ["u64"]] if build["op"] == "ranks" else [[]]), build
        assert build["rounded_constants"] == [], build
        if build["is_default"] and not build["float64_dots"]:
            assert build["stack"] <= (ATTENTION_SPILL_LIMIT if is_attention else SPILL_LIMIT), build


def test_an_operand_that_is_overwritten_too_early_is_seen():
    lines = ["HGMMA.64x64x16.F32 R24, R60, gdesc[UR4], R24, gsb0", "LDS.64 R62, [R1]"]
    lines += ["FADD R64, R61, R2", "WARPGROUP.DEPBAR.LE gsb0, 0x0", "FADD R60, R1, R2"]
    listing = "".join(f"/*0*/  {line} ;\n" for line in lines)
    assert overwritten_operands(listing) == ["LDS.64 R62, [R1] "]


BASE, HIGH = "UMOV UR7, 0x40", "UMOV UR11, 0x80000020"
ADD = "UIADD3 UR4, UP0, UR7, 0x40, URZ", "UMOV UR10, UR4"
PRODUCT = "HGMMA.64x32x16.F32 R24, R60, gdesc[UR8].tnspB, R24"
SHARED_PRODUCT = "HGMMA.64x32x16.F32 R24, gdesc[UR8], R24"  # It also reads UR8 and UR9.
LISTINGS = {
    "sound": ([BASE, HIGH, *ADD, PRODUCT], []),
    "never written": ([HIGH, *ADD, PRODUCT], [PRODUCT]),
    "written too late": ([HIGH, *ADD, PRODUCT, BASE], [PRODUCT]),
    "on one path": (["@P0 BRA `(.L_x_0)", BASE, ".L_x_0:", HIGH, *ADD, PRODUCT], [PRODUCT]),
    "in a later trip": (
        ["UMOV UR10, 0x40", HIGH, ".L_x_0:", PRODUCT, *ADD, "@P0 BRA `(.L_x_0)"],
        [PRODUCT],
    ),
    "half of a pair": (["UMOV UR4, 0x40", "UIADD3.64 UR10, UR4, 0x2, URZ", PRODUCT], [PRODUCT]),
    "a whole pair": (["ULDC.64 UR10, c[0x0][0x208]", PRODUCT], []),
    "the left operand's": ([BASE, HIGH, *ADD, SHARED_PRODUCT], [SHARED_PRODUCT]),
}


@pytest.mark.parametrize("name", LISTINGS)
def test_a_descriptor_from_an_unwritten_register_is_seen(name):
    lines, faults = LISTINGS[name]
    lines = [line if line.endswith(":") else f"  /*0*/  {line} ;" for line in [*lines, "EXIT"]]
    assert undefined_descriptors("\n".join(lines)) == faults


@pytest.mark.full
def test_a_real_miscompilation_is_seen():
    faults = json.loads(with_the_compiler(OLDEST, "-m", "tests.gpu.miscompiled_kernel"))
    assert (len(faults["32"]) > 0, faults["64"]) == (True, [])


@pytest.mark.full
def test_cache_keys_do_not_depend_on_which_kernel_runs_first():
    code = """
import sys
from tests.gpu import stand_in
stand_in.install(90)
from hyperbolic.kernels.triton.backend import TritonBackend
from hyperbolic.kernels.triton.pairs import engine
TritonBackend()
kernels = [engine.prepare_kernel, engine.fast_kernel, engine.close_kernel, engine.finish_kernel]
print(sorted(kernel.cache_key for kernel in kernels[:: int(sys.argv[1])]))
"""
    assert with_the_compiler(OLDEST, "-c", code, 1) == with_the_compiler(OLDEST, "-c", code, -1)
