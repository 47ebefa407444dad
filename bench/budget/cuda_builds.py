"""Builds CUDA source: by nvcc for sm_90, and by GCC for the emulation. Builds are kept."""

import hashlib
import re
import runpy
import subprocess
import sysconfig
from functools import cache
from importlib.machinery import ExtensionFileLoader
from importlib.util import module_from_spec, spec_from_loader
from pathlib import Path
from types import ModuleType

import pybind11
from filelock import FileLock

from bench.budget.machine_code import CannotCountError
from bench.budget.sites import ROOT

_EMULATION, _OBSERVER = ROOT / "tests/native/emulation", Path(__file__).with_name("observer.cpp")
_GCC = "g++", "-std=c++17", "-shared", "-fPIC", "-fvisibility=hidden", f"-I{_EMULATION}", _OBSERVER
_install = runpy.run_path(str(ROOT / "csrc/nvcc.py"))


def nvcc() -> str:
    if not (path := _install["find"]()):
        raise CannotCountError("the CUDA kernels cannot be counted without nvcc")
    return str(path)


def nvcc_release() -> str:
    return str(re.findall(r"release ([\d.]+)", _version(nvcc()))[0])


@cache
def cubin(sources: Path) -> bytes:
    """With the flags of an install. Line information does not change the code."""
    flags = [*_install["FLAGS"], *_install["target_flags"]("9.0"), "-cubin", "-lineinfo"]
    flags.remove("--shared")
    return _built(sources, nvcc(), *flags, sources / "cuda/module.cu").read_bytes()


@cache
def observed_library(sources: Path) -> Path:
    """-Og inlines, but leaves every loop and branch as it is written."""
    return _built(sources, *_GCC, "-Og", "-g1", "-DOBSERVE", "-fsanitize-coverage=trace-pc")


@cache
def idle_library(sources: Path) -> Path:
    return _built(sources, *_GCC, "-O3")


@cache
def module(library: Path, name: str) -> ModuleType:
    loader = ExtensionFileLoader(f"build_{library.name}.{name}", str(library))
    spec = spec_from_loader(loader.name, loader)
    assert spec is not None
    loaded = module_from_spec(spec)
    loader.exec_module(loaded)
    return loaded


def _version(compiler: str) -> str:
    return subprocess.check_output([compiler, "--version"], text=True)


def _built(sources: Path, compiler: str, *arguments: str | Path) -> Path:
    folders = sources, pybind11.get_include(), sysconfig.get_path("include")
    command = [compiler, *arguments, *(f"-I{folder}" for folder in folders)]
    digest = hashlib.sha256(f"{command}{_version(compiler)}".encode())
    for source in sorted(
        [*sources.rglob("*.h"), *sources.rglob("*.cu"), *_EMULATION.iterdir(), _OBSERVER]
    ):
        digest.update(source.read_bytes())
    path = ROOT / "build/budget/cuda" / digest.hexdigest()[:16]
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(path.with_suffix(".lock")):
        if not path.exists():
            subprocess.run([*command, "-o", path.with_suffix(".partial")], check=True)
            path.with_suffix(".partial").rename(path)
    return path
