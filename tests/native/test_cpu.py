"""The CPU's C++ without Python: under sanitizers, with another compiler, and on an emulated Arm."""

import re

import pytest

from hyperbolic import _cpu
from hyperbolic._ops.attention.call import SCORES
from tests.gpu.branches import CASES
from tests.gpu.branches.softmaxes import softmax, tree_softmax
from tests.native.building import ADDRESS_SANITIZER, NATIVE, build, units
from tests.native.driver import check_ops, running
from tests.ops.attention_samples import check_each_path
from tests.ops.samples import OPS, PAIR_OPS
from tests.ops.test_float64_steps import check_midpoints_and_planes, check_products
from tests.support import ROOT, need_program, run, unavailable

NAMES = _cpu.instruction_sets()
WIDEST = NAMES[0]
FLAGS = dict(zip(reversed(NAMES), units["INSTRUCTION_SETS"], strict=False))
WIDE_KERNEL = re.compile(r"hyperbolic::compiled<[1-9], ")

# These sizes lie around the edges of vectors and tiles.
SIZES = (0, 1), (1, 129), (3, 16), (17, 33), (64, 5), (65, 129), (131, 1), (131, 33)
SEVERAL_PANELS = 520, 6
# Both geometries share the code that walks the panels, and the hyperboloid's reference is slow.
FEW_OPS = [name for name in OPS if name not in PAIR_OPS or not name.startswith("lorentz")]
FEW_OPS += ["lorentz_cdist"]
# Attention has large cases of its own, which do without the slow reference.
WITHOUT_ATTENTION = [name for name in OPS if "attention" not in name]
# These named cases add ranks, steps, a c for each item, and sides of very different lengths.
NAMED = "ranks", "adam", "sgd", "momentum", "for each", "split"


def check_driver(compiler, *flags, runner=(), ops_in_panels=WITHOUT_ATTENTION):
    all_units = [*units["cpu_units"]([[]]), ([NATIVE / "driver.cpp"], [])]
    driver = build(compiler, all_units, ["-fno-math-errno", "-pthread", *flags])
    with running([*runner, driver], is_cpu=True):
        for n, width in SIZES:
            check_ops(n, width, OPS if n < 64 else WITHOUT_ATTENTION)
        check_ops(*SEVERAL_PANELS, ops_in_panels)
        for name in (name for name in CASES if any(word in name for word in NAMED)):
            CASES[name]()
        softmax(16, 2000, 33)  # The threads split the columns, with statistics for each split.
        softmax(2000, 16, 33)
        tree_softmax([1100, 3], 5)  # The threads add to the statistics of one tree.
        for score in SCORES:
            check_each_path(score)
        check_products()
        check_midpoints_and_planes("ball", 1.5, 21)


def test_address_and_undefined_behaviour_sanitizers():
    """The build takes under half as long at -O0 as at -Og, and that outweighs the slower run."""
    check_driver("c++", "-O0", *ADDRESS_SANITIZER, *FLAGS[WIDEST], ops_in_panels=FEW_OPS)


@pytest.mark.full
@pytest.mark.parametrize("name", NAMES)
def test_those_sanitizers_on_every_op_and_instruction_set(name):
    check_driver("c++", "-Og", *ADDRESS_SANITIZER, *FLAGS[name])


@pytest.mark.full
def test_thread_sanitizer():
    check_driver("c++", "-O1", "-fsanitize=thread", runner=["setarch", "-R"])


@pytest.mark.full
@pytest.mark.parametrize("name", NAMES)
def test_clang(name):
    check_driver("clang++", "-O2", *FLAGS[name])


@pytest.mark.full
def test_neon_under_emulation():
    check_driver("aarch64-linux-gnu-g++", "-O2", "-static", runner=[need_program("qemu-aarch64")])


def assert_shares_no_code(unit):
    """Of a symbol in several units, the linker could keep a copy that this processor cannot run."""
    lines = run("nm", "-C", "--defined-only", "--extern-only", unit).stdout.splitlines()
    exported = [line for line in lines if "DW.ref" not in line]
    assert exported
    assert [line for line in exported if not WIDE_KERNEL.search(line)] == []
    assert "init_array" not in run("objdump", "--section-headers", unit).stdout


@pytest.mark.skipif(len(units["INSTRUCTION_SETS"]) == 1, reason="there is only one instruction set")
def test_a_wide_unit_shares_no_code_and_runs_none_on_loading():
    """The objects are those that setup.py has left."""
    objects = [*ROOT.glob("build/objects/*.o")] or unavailable("the module was built elsewhere")
    symbols = {unit: run("nm", "-C", "--defined-only", unit).stdout for unit in objects}
    wide = [unit for unit in objects if WIDE_KERNEL.search(symbols[unit])]
    assert len(wide) >= 6  # AVX2 and AVX-512 have three units each.
    for unit in wide:
        assert_shares_no_code(unit)


@pytest.mark.full
def test_a_wide_unit_shares_no_code_even_without_optimisation(tmp_path):
    """Nothing is inlined unless that is forced, so this holds whatever a compiler would choose."""
    wide = [unit for unit in units["cpu_units"]([[], []]) if "-DHYPERBOLIC_SET=1" in unit[1]]
    command = [need_program("c++"), "-std=c++17", "-O0", *FLAGS[WIDEST], "-c"]
    for unit in units["compile_units"](command, wide, tmp_path):
        assert_shares_no_code(unit)
