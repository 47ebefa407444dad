"""Builds the units of csrc/ with other compilers and flags than an install does."""

import hashlib
import runpy
import sysconfig
from importlib.machinery import ExtensionFileLoader
from importlib.util import module_from_spec, spec_from_loader

import pybind11
from filelock import FileLock

from tests.support import ROOT, need_program

units = runpy.run_path(str(ROOT / "csrc/units.py"))
NATIVE, CSRC = ROOT / "tests/native", ROOT / "csrc"
# With these flags, a host compiler builds CUDA source against emulation/cuda_runtime.h.
EMULATED = ["-x", "c++", f"-I{NATIVE / 'emulation'}"]
# GCC compiles these checks much sooner as calls than in line.
ADDRESS_SANITIZER = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
ADDRESS_SANITIZER += ["--param=asan-instrumentation-with-call-threshold=0"]
FOR_PYTHON = ["-fPIC", "-fvisibility=hidden"]
FOR_PYTHON += [f"-I{folder}" for folder in (pybind11.get_include(), sysconfig.get_path("include"))]


def emulated_units():
    """Return the CUDA units joined into two, which compile their shared templates only once."""
    files = dict.fromkeys(file for group, _ in units["cuda_units"]() for file in group)
    rows = [file for file in files if file.stem == "rows" or file.parent.name == "row_ops"]
    return [([file for file in files if file not in rows], []), (rows, [])]


def build(compiler, all_units, flags, compile_flags=(), link_flags=(), folder=None):
    """Return the linked program or library. Without a `folder`, it is kept under build/."""
    command = [need_program(compiler), "-std=c++17", *flags]
    name = hashlib.sha256(repr((command, compile_flags)).encode()).hexdigest()[:12]
    folder = folder or ROOT / "build/native" / name
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / "lock"):
        objects = units["compile_units"]([*command, *compile_flags, "-c"], all_units, folder)
        return units["link"]([*command, *link_flags], objects)


def load(library, name):
    """Import the module `name` from a library, apart from any other module of that name."""
    loader = ExtensionFileLoader(f"{library.parent.name}_{library.name}.{name}", str(library))
    module = module_from_spec(spec_from_loader(loader.name, loader))
    loader.exec_module(module)
    return module
