"""The CUDA C++ back end: exact differences, float64, and short sentences in one launch."""

import importlib

import torch
from torch import Tensor

from hyperbolic.kernels.interface import BackendUnavailableError
from hyperbolic.kernels.native import NativeBackend


class Scratch:
    """Lends a call memory from torch's allocator, which reuses it only in stream order."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._buffers: list[Tensor] = []

    def __call__(self, size: int) -> int:
        self._buffers.append(torch.empty(size, dtype=torch.uint8, device=self._device))
        return self._buffers[-1].data_ptr()


class CudaBackend(NativeBackend):
    def __init__(self) -> None:
        try:
            super().__init__(importlib.import_module("hyperbolic._cuda"))
        except ImportError as error:
            raise BackendUnavailableError(
                f"the compiled module is missing ({error}); reinstall with nvcc on the PATH"
            ) from error
        if not torch.cuda.is_available():
            raise BackendUnavailableError("the module is built, but torch sees no CUDA GPU")
        try:
            self.module.check_device(torch.cuda.current_device())
        except RuntimeError as error:
            raise BackendUnavailableError(
                f"{error}; reinstall with an nvcc and a TORCH_CUDA_ARCH_LIST that suit this GPU"
            ) from error

    def accepts(self, device: torch.device) -> bool:
        return device.type == "cuda"

    def context(self, device: torch.device) -> tuple[object, ...]:
        return device.index, torch.cuda.current_stream(device).cuda_stream, Scratch(device)

    def parallel_rows(self) -> int:
        return 16384
