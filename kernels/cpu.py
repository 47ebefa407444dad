"""The CPU's back end, whose SIMD kernels are in `csrc/cpu/` and run on torch's threads."""

import ctypes
import importlib
import os
from functools import cache
from typing import Any

import torch

from hyperbolic.kernels import tuning
from hyperbolic.kernels.interface import BackendUnavailableError
from hyperbolic.kernels.native import TORCH_TYPES, NativeBackend


@cache
def torch_thread_pool() -> int:
    """Return the address of `torch_parallel_for`, or 0 if this torch has none."""
    try:
        # Lookup continues into the libraries that torch's extension module links.
        function = ctypes.CDLL(torch._C.__file__).torch_parallel_for
    except (OSError, AttributeError):
        return 0
    return ctypes.cast(function, ctypes.c_void_p).value or 0


class CpuBackend(NativeBackend):
    """The kernels of one instruction set.

    Args:
        instruction_set: Its name, such as "avx2". By default it is HYPERBOLIC_ISA if that is set,
            and otherwise the widest that the processor has.

    Raises:
        BackendUnavailableError: The module is not built, or the processor lacks the set.
    """

    keeps_gaps = reduces_both_sides = scans_tables = sorts_pairs = has_float64_steps = True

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

    def has(self, kernel: str) -> bool:
        return kernel == "attention"

    def run(self, kernel: str, **arguments: Any) -> None:
        threads = torch.get_num_threads()
        self.module.run(kernel, arguments, TORCH_TYPES, self._set_index, threads, self.thread_pool)

    def parallel_rows(self, device: torch.device) -> int:
        return tuning.for_device(device).cpu_rows_per_thread * torch.get_num_threads()
