"""Builds CUDA source: by nvcc for sm_90, and by GCC for the emulation.

GCC builds only the units that a work calls, and nvcc only the kernels that it launches. The builds
are kept until their source changes.
"""

import hashlib
import re
import runpy
import subprocess
from functools import cache
from pathlib import Path
from typing import Any

from filelock import FileLock

from bench.budget.machine_code import CannotCountError
from bench.budget.sites import ROOT
from tests.native import building
from tests.native.building import CSRC, EMULATED, FOR_PYTHON, units

Unit = tuple[Path, ...]  # files that are compiled as one source

_OBSERVER = Path(__file__).with_name("observer.h")
# -Og inlines, but keeps every loop and branch. observer.cpp takes the sanitizers' calls.
_INSTRUMENTED = ["-Og", "-g1", "-fsanitize-coverage=trace-pc", "-fsanitize=thread"]
_INSTRUMENTED += ["-U__SANITIZE_THREAD__", "--param=tsan-instrument-func-entry-exit=0"]
# Without its registrations, a unit instantiates no kernel but the one whose address is taken.
_ONE_KERNEL = """#include "arguments.h"
#undef HYPERBOLIC_REGISTER
#define HYPERBOLIC_REGISTER(...) static_assert(true)
{includes}
auto* counted_kernel = &{name};
"""
_install = runpy.run_path(str(ROOT / "csrc/nvcc.py"))

module = cache(building.load)


def nvcc() -> str:
    if not (path := _install["find"]()):
        raise CannotCountError("the CUDA kernels cannot be counted without nvcc")
    return str(path)


def nvcc_release() -> str:
    return str(re.findall(r"release ([\d.]+)", _install["output_of"](nvcc(), "--version"))[0])


def unit_of(kernel: str, arguments: dict[str, Any]) -> Unit:
    """Return the unit that has this kernel of `Backend.run`. A row op is found by its own name."""
    if "op" in arguments:
        return _unit_that_registers(arguments["op"], arguments["geometry"])
    return _unit_that_registers(kernel)


@cache
def _unit_that_registers(*names: str) -> Unit:
    quoted = r",\s+".join(f'"{name}"' for name in names)
    for files, _ in units["cuda_units"]():
        if re.search(rf"(?m)^HYPERBOLIC_\w+\([^;]*{quoted}", files[-1].read_text("utf-8")):
            return tuple(files)
    raise CannotCountError(f"no CUDA unit registers {names}")


@cache
def demangled(symbol: str) -> str:
    """Return a kernel's name in C++, with its namespaces and its template's arguments."""
    name = subprocess.check_output(["c++filt", "--no-params", symbol], text=True)
    return name.strip().removeprefix("void ")


@cache
def cubin(unit: Unit, symbol: str) -> bytes:
    """Compile one kernel with the flags of an install. Line information does not change it."""
    includes = "\n".join(f'#include "{file}"' for file in unit)
    text = _ONE_KERNEL.format(includes=includes, name=demangled(symbol))
    folder = ROOT / "build/budget/cuda"
    source = folder / f"kernel-{hashlib.sha256(text.encode()).hexdigest()[:12]}.cu"
    command = [nvcc(), *_install["FLAGS"], *_install["target_flags"]("9.0"), "-cubin", "-lineinfo"]
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(source.with_suffix(".lock")):
        if not source.exists():
            source.write_text(text, "utf-8")
        (binary,) = units["compile_units"](command, [([source], [])], folder)
        return bytes(binary.read_bytes())


@cache
def observed_library(unit: Unit) -> Path:
    """Build the emulation with counters."""
    observer = [_OBSERVER.with_suffix(".cpp")], ["-O2", "-DOBSERVE"]
    return _library(unit, observer, ([_OBSERVER, *unit], [*_INSTRUMENTED, "-DOBSERVE"]))


@cache
def idle_library(unit: Unit) -> Path:
    """Build the module with launches that do nothing."""
    return _library(unit, ([_OBSERVER, *unit], ["-O3"]))


def _library(unit: Unit, *parts: tuple[list[Path], list[str]]) -> Path:
    """Link the parts, and for a unit of csrc/ also the module through which Python calls it."""
    if unit[0].is_relative_to(CSRC):
        parts += (([_OBSERVER, CSRC / "arguments.cpp", CSRC / "cuda/module.cu"], ["-O3"]),)
    return building.build("g++", parts, [], [*EMULATED, *FOR_PYTHON], ["-shared"])
