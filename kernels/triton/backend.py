"""The Triton back end, as the ops see it. It finds its kernels by name among those of `ops/`."""

from typing import Any

import torch
from torch import Tensor

from hyperbolic.kernels.interface import Backend, BackendUnavailableError
from hyperbolic.kernels.triton import interpreter, launch
from hyperbolic.kernels.triton.ops import KERNELS
from hyperbolic.kernels.triton.pairs.engine import count_splits
from hyperbolic.kernels.triton.pairs.layouts import padded
from hyperbolic.kernels.triton.pairs.windows.host import least_splits
from hyperbolic.kernels.tuning import for_device

_MODULES = launch.import_modules()  # Importing an op's file registers its kernels.


def _require_tensor_cores(capability: tuple[int, int]) -> None:
    if capability < (8, 0):
        found = "{}.{}".format(*capability)
        raise BackendUnavailableError(f"it needs compute capability 8.0 or later, not {found}")


class TritonBackend(Backend):
    """Runs on NVIDIA cards from compute capability 8.0 on, or under Triton's interpreter."""

    def __init__(self) -> None:
        if launch.IS_INTERPRETED:
            interpreter.keep_conditions_boolean()
            return
        if not torch.cuda.is_available() or torch.version.hip:
            raise BackendUnavailableError(
                "there is no CUDA GPU (TRITON_INTERPRET=1 runs the kernels on the CPU, slowly)"
            )
        cards = range(torch.cuda.device_count())
        _require_tensor_cores(max(map(torch.cuda.get_device_capability, cards)))
        launch.hash_in_fixed_order(_MODULES)

    def accepts(self, device: torch.device) -> bool:
        return device.type == "cuda" or (launch.IS_INTERPRETED and device.type == "cpu")

    def check(self, device: torch.device) -> None:
        if not launch.IS_INTERPRETED:
            _require_tensor_cores(torch.cuda.get_device_capability(device))
            launch.try_out(device)

    def has(self, kernel: str) -> bool:
        return kernel in KERNELS

    def splits(self, x: Tensor, y: Tensor, least_columns: int = 0, both_sides: bool = False) -> int:
        """Each split leaves two partial results: the fast pass's, and the close pass's."""
        tuned = for_device(x.device)
        splits = count_splits(tuned, x, y, padded, x.shape[0], least_columns)
        return 2 * max(splits, least_splits(tuned, y) if both_sides else 1)

    def run(self, kernel: str, **arguments: Any) -> None:
        KERNELS[kernel](**arguments)
