"""What the back ends over a compiled module share. `_cpu` and `_cuda` have the same kernels."""

from abc import ABC, abstractmethod
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from hyperbolic.kernels import tuning
from hyperbolic.kernels.interface import Backend

# In the order of `Dtype` in csrc/problems.h.
_DTYPES = (
    *(torch.float32, torch.float64, torch.float16, torch.bfloat16),
    *(torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64),
)
_DTYPE_CODES = {dtype: code for code, dtype in enumerate(_DTYPES)}
_OPTION_TYPES = frozenset({str, bool, int, float, type(None)})  # `isinstance` takes longer.


class NativeBackend(Backend, ABC):
    def __init__(self, module: ModuleType) -> None:
        self.module = module

    @abstractmethod
    def context(self, device: torch.device) -> tuple[object, ...]:
        """Return what tells the module where to run."""

    @abstractmethod
    def parallel_rows(self, device: torch.device) -> int:
        """Return how many rows fill the device."""

    def points(self, x: Tensor) -> Tensor:
        """Return rows of adjacent elements, in float32 or float64."""
        if x.element_size() < 4:
            x = x.float()
        return x if x.is_contiguous() or x.stride(-1) == 1 else x.contiguous()

    def splits(self, x: Tensor, y: Tensor, least_columns: int = 0) -> int:
        least_columns = max(least_columns, tuning.for_device(x.device).least_split_columns)
        wanted = self.parallel_rows(x.device) // max(x.shape[0] * x.shape[1], 1)
        return max(min(wanted, y.shape[1] // least_columns), 1)

    def run(self, kernel: str, **arguments: Any) -> None:
        """Pass each tensor as its address, dtype, sizes and strides, once the devices agree."""
        device, is_cpu = arguments["x"].device, arguments["x"].is_cpu
        views = arguments.copy()  # `arguments` keeps the tensors alive during the call.
        for name, value in arguments.items():
            if type(value) not in _OPTION_TYPES and isinstance(value, Tensor):
                if not (is_cpu and value.is_cpu) and value.device != device:
                    raise ValueError(f"{kernel} got tensors on {device} and on {value.device}")
                dtype = _DTYPE_CODES[value.dtype]
                views[name] = value.data_ptr(), dtype, value.shape, value.stride()
        self._call(kernel, views, device)

    def _call(self, kernel: str, arguments: dict[str, Any], device: torch.device) -> None:
        if kernel.startswith("rows") and arguments["geometry"] != "ball":
            arguments["op"] = f"lorentz_{arguments['op']}"
        if kernel == "step":
            arguments["rule"] = tuple(arguments.values())[-8:]
        softmax = "geometry x y c squared temperature skipped excluded_starts excluded row_{0} "
        softmax += "column_excluded_starts column_excluded column_{0} "
        names = {
            "cdist": "geometry x y c squared floored out gaps",
            "cdist_backward": "geometry grad gaps x y c squared floored grad_x grad_y grad_c",
            "nearest_heaps": "geometry x y c k heaps",
            "ranks": "geometry x y c excluded_starts excluded threshold_starts "
            "thresholds bands counts",
            "pairwise_loss": "geometry x target lengths c squared l2 divisor loss grad_x grad_c",
            "tree_loss": "geometry x order depth offsets c squared l2 divisor loss grad_x grad_c",
            "logsumexp": softmax.format("statistics"),
            "logsumexp_backward": softmax.format("weights") + "grad_x grad_y grad_c",
            "rows": "op x y c eps floored min_radius ceiling out",
            "rows_backward": "op grad x y c eps floored min_radius grad_x grad_y grad_c",
            "step": "geometry x grad rows momentum variance x_time grad_time momentum_time c eps "
            "follows_geodesic rule",
        }[kernel].split()
        function = getattr(
            self.module, {"nearest_heaps": "nearest", "ranks": "count"}.get(kernel, kernel)
        )
        function(*[arguments[name] for name in names], self.context(device))
