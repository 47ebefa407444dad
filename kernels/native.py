"""What the CPU and the CUDA back ends share. Each calls a compiled module with the same kernels.

A module has one entry, `run`. It takes a kernel's name, its named arguments, `TORCH_TYPES`, and
then numbers that say where to run. The files of `csrc/ops/` read and check the arguments.
"""

from abc import ABC, abstractmethod
from types import ModuleType

import torch
from torch import Tensor

from hyperbolic.kernels import tuning
from hyperbolic.kernels.interface import Backend

# These are in the order of `Dtype` in csrc/array.h.
_DTYPES = (
    *(torch.float32, torch.float64, torch.float16, torch.bfloat16),
    *(torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64),
)
# The modules are not linked to torch, so they are told how to recognise a tensor and its dtype.
TORCH_TYPES = Tensor, {dtype: code for code, dtype in enumerate(_DTYPES)}


class NativeBackend(Backend, ABC):
    """A back end whose kernels are in `module`."""

    def __init__(self, module: ModuleType) -> None:
        self.module = module

    @abstractmethod
    def parallel_rows(self, device: torch.device) -> int:
        """Return how many rows fill the device."""

    def points(self, x: Tensor) -> Tensor:
        """Return x in float32 or float64, with a contiguous last dimension."""
        if x.element_size() < 4:
            x = x.float()
        return x if x.is_contiguous() or x.stride(-1) == 1 else x.contiguous()

    def splits(self, x: Tensor, y: Tensor, least_columns: int = 0, both_sides: bool = False) -> int:
        least_columns = max(least_columns, tuning.for_device(x.device).least_split_columns)
        wanted = self.parallel_rows(x.device) // max(x.shape[0] * x.shape[1], 1)
        return max(min(wanted, y.shape[1] // least_columns), 1)
