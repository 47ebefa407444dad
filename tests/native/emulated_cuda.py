"""The real CUDA module, built by the host compiler against emulation/cuda_runtime.h."""

from functools import cache

import torch

from hyperbolic.kernels.cuda import CudaBackend
from hyperbolic.kernels.native import NativeBackend
from tests.native.building import CSRC, EMULATED, FOR_PYTHON, build, emulated_units, load


@cache
def emulated_module(flags=("-O1",), folder=None):
    all_units = [*emulated_units(), ([CSRC / "cuda/module.cu"], [])]
    library = build("c++", all_units, flags, [*EMULATED, *FOR_PYTHON], ["-shared"], folder)
    return load(library, "_cuda")


class EmulatedCudaBackend(NativeBackend):
    def __init__(self, module=None):
        super().__init__(module or emulated_module())

    def accepts(self, device):
        return device.type == "cpu"

    def run(self, kernel, **arguments):
        """Pass c, the temperature and eps by address, as tensors on a GPU are passed."""
        for name in {"c", "temperature", "eps"} & arguments.keys():
            arguments[name] = torch.as_tensor(arguments[name], dtype=torch.float64)
        CudaBackend.launch(self, kernel, arguments, arguments["x"].device, stream=0)

    parallel_rows = CudaBackend.parallel_rows
