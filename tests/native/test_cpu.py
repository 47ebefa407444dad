"""The CPU's C++ without Python: under sanitizers, with another compiler, and on an emulated Arm."""

import pytest

from hyperbolic import _cpu
from tests.gpu.branches import CASES, softmax, tree_softmax
from tests.native.building import ADDRESS_SANITIZER, NATIVE, build, units
from tests.native.driver import check_all_ops, running
from tests.ops.test_float64_steps import check_midpoints_and_planes, check_products
from tests.support import need_program, run

WIDEST, *NARROWER = NAMES = _cpu.instruction_sets()
FLAGS = dict(zip(reversed(NAMES), units["INSTRUCTION_SETS"], strict=False))
SETS = [WIDEST, *(pytest.param(name, marks=pytest.mark.full) for name in NARROWER)]


# The sizes lie around the edges of vectors and tiles. The last has enough pairs for several panels.
SIZES = (0, 1), (1, 129), (3, 16), (17, 33), (64, 5), (65, 129), (131, 1), (131, 33), (520, 6)
# These named cases add ranks, steps, a c for each item, and sides of very different lengths.
NAMED = "ranks", "adam", "sgd", "momentum", "for each", "split"


def check_driver(compiler, *flags, runner=()):
    all_units = [*units["cpu_units"]([[]]), ([NATIVE / "driver.cpp"], [])]
    driver = build(compiler, all_units, ["-fno-math-errno", "-pthread", *flags])
    with running([*runner, driver], is_cpu=True):
        for n, width in SIZES:
            check_all_ops(n, width)
        for name in (name for name in CASES if any(word in name for word in NAMED)):
            CASES[name]()
        softmax(16, 2000, 33)  # The threads split the columns, with statistics for each split.
        softmax(2000, 16, 33)
        tree_softmax([1100, 3], 5)  # The threads add to the statistics of one tree.
        check_products()
        check_midpoints_and_planes("ball", 1.5, 21)


@pytest.mark.parametrize("name", SETS)
def test_address_and_undefined_behaviour_sanitizers(name):
    check_driver("c++", "-O0", *ADDRESS_SANITIZER, *FLAGS[name])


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


def test_a_wide_unit_shares_no_code_and_runs_none_on_loading(tmp_path):
    """Of a symbol in several units, the linker could keep a copy that this processor cannot run."""
    wide = [unit for unit in units["cpu_units"]([[], []]) if "-DHYPERBOLIC_SET=1" in unit[1]]
    command = [need_program("c++"), "-std=c++17", "-O0", *FLAGS[WIDEST], "-c"]
    for unit in units["compile_units"](command, wide, tmp_path):
        lines = run("nm", "-C", "--defined-only", "--extern-only", unit).stdout.splitlines()
        exported = [line for line in lines if "DW.ref" not in line]
        assert exported
        assert [line for line in exported if "hyperbolic::compiled<1, " not in line] == []
        assert "init_array" not in run("objdump", "--section-headers", unit).stdout
