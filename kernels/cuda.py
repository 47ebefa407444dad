"""The CUDA C++ back end: exact differences, float64, and short sentences in one launch."""

import importlib
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from hyperbolic.kernels import tuning
from hyperbolic.kernels.interface import BackendUnavailableError
from hyperbolic.kernels.native import NativeBackend

_BUILD_WARNING = Path(__file__).parent.with_name("_cuda_warning.txt")  # from setup.py


def build_warning() -> str | None:
    """Why the install left out the module, or some of its targets. pip hides that as it builds."""
    return _BUILD_WARNING.read_text("utf-8").strip() if _BUILD_WARNING.exists() else None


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
            cause = f"the compiled module is missing ({error}); reinstall with nvcc on the PATH"
            raise BackendUnavailableError(build_warning() or cause) from error
        if not torch.cuda.is_available() or torch.version.hip:
            raise BackendUnavailableError("the module is built, but torch sees no CUDA GPU")

    def accepts(self, device: torch.device) -> bool:
        return device.type == "cuda"

    def check(self, device: torch.device) -> None:
        try:
            with torch.cuda.device(device):
                self.module.check_device(torch.cuda.current_device())
        except RuntimeError as error:
            advice = "reinstall on this machine, with an nvcc that is no newer than its driver"
            raise BackendUnavailableError(f"{error}; {build_warning() or advice}") from error

    def _call(self, kernel: str, arguments: dict[str, Any], device: torch.device) -> None:
        with torch.cuda.device(device):
            super()._call(kernel, arguments, device)

    def context(self, device: torch.device) -> tuple[object, ...]:
        return device.index, torch.cuda.current_stream(device).cuda_stream, Scratch(device)

    def parallel_rows(self, device: torch.device) -> int:
        return tuning.for_device(device).cuda_parallel_rows
