"""Builds CUDA source: by nvcc for sm_90, and by GCC for the emulation. The builds are kept."""

import re
import runpy
from functools import cache
from pathlib import Path

from filelock import FileLock

from bench.budget.machine_code import CannotCountError
from bench.budget.sites import ROOT
from tests.native import building
from tests.native.building import CSRC, EMULATED, FOR_PYTHON, units

_OBSERVER = Path(__file__).with_name("observer.cpp")
_install = runpy.run_path(str(ROOT / "csrc/nvcc.py"))

module = cache(building.load)


def nvcc() -> str:
    if not (path := _install["find"]()):
        raise CannotCountError("the CUDA kernels cannot be counted without nvcc")
    return str(path)


def nvcc_release() -> str:
    return str(re.findall(r"release ([\d.]+)", _install["output_of"](nvcc(), "--version"))[0])


def cubin(source: Path, kernel: str) -> bytes:
    """Return the binary that holds the kernel with this mangled name."""
    return next(binary for binary in _cubins(source) if kernel.encode() in binary)


@cache
def observed_library(source: Path) -> Path:
    """Build the emulation with counters. -Og inlines, but keeps every loop and branch."""
    return _library(source, "-Og", "-g1", "-DOBSERVE", "-fsanitize-coverage=trace-pc")


@cache
def idle_library(source: Path) -> Path:
    """Build the module with launches that do nothing."""
    return _library(source, "-O3")


def _kernel_units(source: Path) -> list[list[Path]]:
    """Return the files of each unit. `source` is csrc/, or a single file of kernels."""
    if source != CSRC:
        return [[source]]
    return [files for files, _ in units["cuda_units"]() if files[0].suffix == ".cu"]


@cache
def _cubins(source: Path) -> list[bytes]:
    """Compile with the flags of an install. Line information does not change the code."""
    command = [nvcc(), *_install["FLAGS"], *_install["target_flags"]("9.0"), "-cubin", "-lineinfo"]
    folder, all_units = ROOT / "build/budget/cuda", [(files, []) for files in _kernel_units(source)]
    with FileLock(folder.with_suffix(".lock")):
        return [path.read_bytes() for path in units["compile_units"](command, all_units, folder)]


def _library(source: Path, *flags: str) -> Path:
    """All the files form one unit after the observer, whose macros must reach every launch."""
    files = [_OBSERVER, *dict.fromkeys(file for unit in _kernel_units(source) for file in unit)]
    if source == CSRC:
        files += [CSRC / "arguments.cpp", CSRC / "cuda/module.cu"]
    return building.build("g++", [(files, [])], flags, [*EMULATED, *FOR_PYTHON], ["-shared"])
