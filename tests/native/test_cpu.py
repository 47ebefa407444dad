"""The C++ on its own: under sanitizers, with another compiler, and on an emulated Arm."""

import pytest

from hyperbolic import _cpu
from tests.support import ROOT, need_program, run

AVX2 = ["-mavx2", "-mfma"]
FLAGS = {"avx2": AVX2, "avx512": [*AVX2, "-mavx512f", "-mavx512vl", "-mavx512dq", "-mavx512bw"]}
COMMON = ["-std=c++17", "-fno-math-errno", "-DHYPERBOLIC_KERNELS=tested", f"-I{ROOT}/csrc"]
KERNELS = ROOT / "csrc/cpu/kernels.cpp"
WIDEST, *NARROWER = _cpu.instruction_sets()
SETS = [WIDEST, *(pytest.param(name, marks=pytest.mark.full) for name in NARROWER)]


def check_driver(tmp_path, compiler, *flags, runner=()):
    sources = KERNELS, ROOT / "tests/native/cpu_driver.cpp"
    run(need_program(compiler), *COMMON, *flags, *sources, "-pthread", "-o", tmp_path / "driver")
    assert int(run(*runner, tmp_path / "driver").stdout.split()[0]) > 100_000


@pytest.mark.parametrize("name", SETS)
def test_address_and_undefined_behaviour_sanitizers(tmp_path, name):
    sanitize = "-fsanitize=address,undefined", "-fno-sanitize-recover=all"
    check_driver(tmp_path, "c++", "-Og", *sanitize, *FLAGS.get(name, []))


@pytest.mark.full
def test_thread_sanitizer(tmp_path):
    check_driver(tmp_path, "c++", "-O1", "-fsanitize=thread", runner=["setarch", "-R"])


@pytest.mark.full
@pytest.mark.parametrize("name", _cpu.instruction_sets())
def test_clang(tmp_path, name):
    check_driver(tmp_path, "clang++", "-O2", *FLAGS.get(name, []))


@pytest.mark.full
def test_neon_under_emulation(tmp_path):
    runner = [need_program("qemu-aarch64")]
    check_driver(tmp_path, "aarch64-linux-gnu-g++", "-O2", "-static", runner=runner)


def test_a_unit_shares_no_code_with_the_others(tmp_path):
    """Of a symbol in several units, the linker could keep a copy that this processor cannot run."""
    unit = tmp_path / "unit.o"
    run(need_program("c++"), *COMMON, "-O0", *FLAGS.get(WIDEST, []), "-c", KERNELS, "-o", unit)
    lines = run("nm", "-C", "--defined-only", "--extern-only", unit).stdout.splitlines()
    assert [line.split(maxsplit=2)[2] for line in lines if "DW.ref" not in line] == [
        "hyperbolic::tested"
    ]
