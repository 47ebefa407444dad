"""The real CUDA module, built by the host compiler against emulation/cuda_runtime.h."""

import hashlib
import importlib.util
import sysconfig

import pybind11
import torch
from filelock import FileLock

from hyperbolic.kernels.cuda import CudaBackend, Scratch
from hyperbolic.kernels.native import NativeBackend
from tests.support import ROOT, need_program, run

EMULATION = ROOT / "tests/native/emulation"


def build_module(csrc):
    sources = sorted([*csrc.rglob("*.[hc]*"), *EMULATION.iterdir()])
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()[:16]
    path = ROOT / "build/emulated" / digest / f"_cuda{sysconfig.get_config_var('EXT_SUFFIX')}"
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(path.parent / "lock"):
        if not path.exists():
            folders = csrc, EMULATION, pybind11.get_include(), sysconfig.get_path("include")
            flags = "-std=c++17", "-O1", "-shared", "-fPIC", "-fvisibility=hidden", "-x", "c++"
            partial = path.with_suffix(".partial")
            source = csrc / "cuda/module.cu"
            run(need_program("c++"), *flags, *(f"-I{f}" for f in folders), source, "-o", partial)
            partial.rename(path)
    spec = importlib.util.spec_from_file_location(f"build_{digest}._cuda", path)
    return importlib.util.module_from_spec(spec)


class EmulatedCudaBackend(NativeBackend):
    def __init__(self, csrc=ROOT / "csrc"):
        super().__init__(build_module(csrc))
        self.module.__spec__.loader.exec_module(self.module)

    def accepts(self, device):
        return device.type == "cpu"

    def run(self, kernel, **arguments):
        """Pass c and the temperature by address, as tensors on a GPU are passed."""
        for name in {"c", "temperature"} & arguments.keys():
            arguments[name] = torch.as_tensor(arguments[name], dtype=torch.float64)
        super().run(kernel, **arguments)

    def context(self, device):
        return 0, 0, Scratch(device)

    parallel_rows = CudaBackend.parallel_rows
