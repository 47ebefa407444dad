"""Back ends made from copies of the kernels, with the faults of `faults.py` in them."""

import ctypes
import re
import shutil
import sys
import tempfile
from collections import defaultdict
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import NamedTuple

from tests.gpu import cuda_faults, faults
from tests.native.emulated_cuda import EmulatedCudaBackend
from tests.support import ROOT


class Fault(NamedTuple):
    case: str
    file: Path
    start: int
    end: int
    wrong: str

    def __str__(self):
        line = self.file.read_text().count("\n", 0, self.start) + 1
        return f"{self.file.parent.name}/{self.file.name}:{line}"


def located(table, folder):
    for case, entries in table.items():
        for name, quote in entries:
            before, marked, after = re.split("[«»]", quote)
            right, _, wrong = marked.partition(" → ")
            source, line = (folder / name).read_text(), before + right + after
            assert source.count(line) == 1, f"{name} must have {line!r} once"
            start = source.index(line) + len(before)
            yield Fault(case, folder / name, start, start + len(right), wrong or f"(-({right}))")


TRITON_SOURCES = ROOT / "kernels/triton"
TRITON = list(located(faults.TRITON, TRITON_SOURCES))
CUDA = list(located(cuda_faults.CUDA, ROOT / "csrc"))


def triton_with(fault, folder):
    """`folder` must be on the path."""
    package = f"planted_{TRITON.index(fault)}"
    for file in TRITON_SOURCES.rglob("*.py"):
        source = file.read_text()
        if file == fault.file:
            source = source[: fault.start] + fault.wrong + source[fault.end :]
        source = source.replace("hyperbolic.kernels.triton", package)
        copy = folder / package / file.relative_to(TRITON_SOURCES)
        copy.parent.mkdir(parents=True, exist_ok=True)
        copy.write_text(source)
    sys.path_importer_cache.clear()
    return import_module(f"{package}.backend").TritonBackend()


@cache
def _cuda_with_every_fault():
    """One build for all, since each takes half a minute: a variable switches one of them on."""
    by_file = defaultdict(list)
    for number, fault in enumerate(CUDA):
        by_file[fault.file].append((fault.start, fault.end, number, fault.wrong))
    with tempfile.TemporaryDirectory() as folder:
        copy = shutil.copytree(ROOT / "csrc", Path(folder, "csrc"))
        for file, planted in by_file.items():
            source = file.read_text()
            for start, end, number, wrong in sorted(planted, reverse=True):
                switch = f"(planted_fault == {number} ? ({wrong}) : ({source[start:end]}))"
                source = source[:start] + switch + source[end:]
            (copy / file.relative_to(ROOT / "csrc")).write_text(source)
        module = copy / "cuda/module.cu"
        variable = '__attribute__((visibility("default"))) int planted_fault = -1;\n'
        module.write_text(variable + module.read_text())
        return EmulatedCudaBackend(copy)


def cuda_with(fault):
    """None gives that build with no fault switched on."""
    backend = _cuda_with_every_fault()
    switch = ctypes.c_int.in_dll(ctypes.CDLL(backend.module.__spec__.origin), "planted_fault")
    switch.value = -1 if fault is None else CUDA.index(fault)
    return backend
