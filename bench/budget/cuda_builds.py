"""Builds the CUDA source: by nvcc for sm_90, and by the host's compiler for the emulation."""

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

from bench.budget.machine_code import CannotCountError
from bench.budget.sites import ROOT

_SOURCES, _EMULATION = ROOT / "csrc", ROOT / "tests/native/emulation"
_OBSERVER = Path(__file__).with_name("observer.cpp")
_INCLUDES = [f"-I{f}" for f in (_SOURCES, pybind11.get_include(), sysconfig.get_path("include"))]
_HOST = "g++", "-std=c++17", "-shared", "-fPIC", "-fvisibility=hidden", f"-I{_EMULATION}"
_nvcc = runpy.run_path(str(_SOURCES / "nvcc.py"))


def nvcc() -> str:
    if not (path := _nvcc["find"]()):
        raise CannotCountError("the CUDA kernels cannot be counted without nvcc")
    return str(path)


def nvcc_release() -> str:
    return re.findall(r"release ([\d.]+)", _nvcc["output_of"](nvcc(), "--version"))[0]


@cache
def cubin() -> bytes:
    """With the flags of an install. Line information does not change the code."""
    flags = [flag for flag in _nvcc["FLAGS"] if flag != "--shared"] + _nvcc["target_flags"]("9.0")
    return _built(nvcc(), *flags, "-cubin", "-lineinfo", _SOURCES / "cuda/module.cu").read_bytes()


@cache
def observed_library() -> Path:
    """-Og inlines, but leaves every loop and branch as it is written."""
    return _built(*_HOST, "-Og", "-g1", "-DOBSERVE", "-fsanitize-coverage=trace-pc", _OBSERVER)


@cache
def idle_library() -> Path:
    return _built(*_HOST, "-O3", _OBSERVER)


@cache
def module(library: Path, name: str) -> ModuleType:
    loader = ExtensionFileLoader(f"build_{library.name}.{name}", str(library))
    spec = spec_from_loader(loader.name, loader)
    assert spec is not None
    loaded = module_from_spec(spec)
    loader.exec_module(loaded)
    return loaded


def _built(*command: str | Path) -> Path:
    sources = sorted([*_SOURCES.rglob("*.[hc]*"), *_EMULATION.iterdir(), _OBSERVER])
    digest = hashlib.sha256(repr((command, _nvcc["output_of"](command[0], "--version"))).encode())
    for source in sources:
        digest.update(source.read_bytes())
    path = ROOT / "build/budget/cuda" / digest.hexdigest()[:16]
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        subprocess.run([*command, *_INCLUDES, "-o", path.with_suffix(".partial")], check=True)
        path.with_suffix(".partial").rename(path)
    return path
