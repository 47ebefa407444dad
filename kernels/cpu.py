"""The SIMD back end."""

import ctypes
import importlib
import os
from functools import cache

import torch
from torch import Tensor

from hyperbolic.kernels.interface import BackendUnavailableError, working_dtype
from hyperbolic.kernels.native import NativeBackend

# Below this width, computing a gap again costs no more than storing and loading it.
_LEAST_WIDTH_TO_KEEP = 32
# Kept gaps may take this many times the points' memory, so that it stays linear in them.
_MOST_GAPS_PER_COORDINATE = 8


@cache
def torch_thread_pool() -> int:
    """The address of `torch_parallel_for`, or 0 if this torch has none."""
    try:
        # Lookup continues into the libraries that torch's extension module links.
        function = ctypes.CDLL(torch._C.__file__).torch_parallel_for
    except (OSError, AttributeError):
        return 0
    return ctypes.cast(function, ctypes.c_void_p).value or 0


class CpuBackend(NativeBackend):
    """Uses the widest instruction set that the processor has, unless one is named."""

    sweeps_each_side = False

    def __init__(self, instruction_set: str | None = None) -> None:
        try:
            super().__init__(importlib.import_module("hyperbolic._cpu"))
        except ImportError as error:
            raise BackendUnavailableError(
                f"the compiled module is missing ({error}); reinstall with a C++ compiler"
            ) from error
        available: list[str] = self.module.instruction_sets()
        self.instruction_set = instruction_set or os.environ.get("HYPERBOLIC_ISA") or available[0]
        if self.instruction_set not in available:
            raise BackendUnavailableError(
                f"HYPERBOLIC_ISA is {self.instruction_set!r}, "
                f"but this processor has {', '.join(available)}"
            )
        self._set_index = available.index(self.instruction_set)
        self.thread_pool = torch_thread_pool()

    def accepts(self, device: torch.device) -> bool:
        return device.type == "cpu"

    def context(self, device: torch.device) -> tuple[int, ...]:
        return self._set_index, torch.get_num_threads(), self.thread_pool

    def room_for_gaps(self, x: Tensor, y: Tensor | None) -> Tensor | None:
        (batch, rows, width), columns = x.shape, (x if y is None else y).shape[1]
        is_small = rows * columns <= _MOST_GAPS_PER_COORDINATE * (rows + columns) * width
        if width < _LEAST_WIDTH_TO_KEEP or not is_small:
            return None
        return x.new_empty(batch, rows, columns, dtype=working_dtype(x))

    def parallel_rows(self, device: torch.device) -> int:
        return 128 * torch.get_num_threads()
