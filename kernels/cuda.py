"""The CUDA C++ back end, whose kernels are in `csrc/cuda/`.

Unlike Triton's, they compute distances from differences of coordinates, serve float64, and take a
batch of short sentences in one launch.
"""

import importlib
from pathlib import Path
from typing import Any

import torch

from hyperbolic.kernels import tuning
from hyperbolic.kernels.interface import BackendUnavailableError
from hyperbolic.kernels.native import TORCH_TYPES, NativeBackend

_BUILD_WARNING = Path(__file__).parent.with_name("_cuda_warning.txt")  # setup.py writes it.


def build_warning() -> str | None:
    """Return why the install left out the module or some of its targets, which pip hides."""
    return _BUILD_WARNING.read_text("utf-8").strip() if _BUILD_WARNING.exists() else None


class CudaBackend(NativeBackend):
    """The CUDA kernels. Creating it raises `BackendUnavailableError` with no module or no GPU."""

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

    def run(self, kernel: str, **arguments: Any) -> None:
        device = arguments["x"].device
        with torch.cuda.device(device):
            stream = torch.cuda.current_stream(device).cuda_stream
            self.launch(kernel, arguments, device, stream)

    def launch(
        self, kernel: str, arguments: dict[str, Any], device: torch.device, stream: int
    ) -> None:
        """Queue a kernel on a stream of the device, with the device's row of the tuning table."""
        row, buffers = tuning.for_device(device), []

        def allocate(size: int) -> int:
            """Lend memory from torch's allocator, which reuses it only in stream order."""
            buffers.append(torch.empty(size, dtype=torch.uint8, device=device))
            return buffers[-1].data_ptr()

        self.module.run(
            kernel, arguments, TORCH_TYPES, device.index or 0, stream, allocate,
            row.cuda_blocks, row.cuda_least_tiles, row.cuda_short_segment, row.cuda_few_rows,
        )  # fmt: skip

    def parallel_rows(self, device: torch.device) -> int:
        return tuning.for_device(device).cuda_parallel_rows
