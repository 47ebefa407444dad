"""Builds a small call for which Triton takes the same binaries as for a given large one.

Triton specialises a kernel on its options, the width, each tensor's dtype and alignment, and on
which strides are 1. A small call keeps all of that. Its values are made up, so that they are valid,
and so that no zero or NaN among the caller's can hide a fault.
"""

from collections.abc import Hashable
from typing import Any, TypeAlias, TypeVar

import torch
from torch import Tensor

from hyperbolic.kernels.interface import (
    Cdist,
    Logsumexp,
    Matvec,
    Nearest,
    PairwiseLoss,
    Ranks,
    Space,
    TreeLoss,
)

# The calls whose kernels multiply on tensor cores.
WithProducts: TypeAlias = Cdist | Logsumexp | Matvec | Nearest | PairwiseLoss | Ranks | TreeLoss
Call = TypeVar("Call", bound=WithProducts)

# Neither is a multiple of a tile, and the columns are enough to fill the pipeline of loads.
ROWS, COLUMNS = 70, 150
# No squared distance reaches 1 at this radius. Targets are at least 1, so no pair lies at the kink
# of the L1 loss, where rounding alone could turn its gradient round.
_RADIUS = 0.2


def kind_of(value: Any) -> Hashable:
    """Return a key that differs between calls, or tensors, that may take different binaries."""
    if isinstance(value, Tensor):
        layout = value.is_contiguous(), *(stride == 1 for stride in value.stride()[-2:])
        return value.dtype, value.is_cpu, value.data_ptr() % 16, value.numel() == 0, layout
    if isinstance(value, Space):
        return kind_of(value.c), value.geometry
    if isinstance(value, PairwiseLoss | TreeLoss):
        value = value._replace(divisor=min(value.divisor, 1))
    if isinstance(value, WithProducts):
        outputs = len(value.m) if isinstance(value, Matvec) else None
        return type(value).__name__, value.x.shape[-1], outputs, *map(kind_of, value)
    option: Hashable = value
    return option


def shrink(call: Call) -> Call:
    """Return a small call of the same kind, on the same device."""
    real: Any = call
    generator, width = torch.Generator("cpu").manual_seed(0), call.x.shape[-1]
    points = torch.randn(ROWS + COLUMNS, width, generator=generator, device="cpu").double()
    radii = torch.linspace(_RADIUS / 2, _RADIUS, len(points), device="cpu")[:, None]
    x, y = (radii * torch.nn.functional.normalize(points)).split([ROWS, COLUMNS])
    y[0], y[-1] = 0.98 * x[-1], 0.98 * y[1]  # These close pairs give the second kernel some work.
    rows, words = torch.arange(ROWS, device="cpu"), torch.arange(COLUMNS, device="cpu")

    values = {"x": x[None], "y": y[None], "temperature": x.new_tensor(0.25)}
    values |= {"skipped": rows[None], "exclude": torch.stack([rows, rows + 1])}
    values |= {"pairs": torch.stack([rows, 2 * rows]), "lengths": rows.new_tensor([COLUMNS - 3])}
    # In this tree, chains of five words hang from the root.
    values |= {"order": words, "depth": ((words - 1) % 5 + 1) * words.sign()}
    values["offsets"] = rows.new_tensor([0, COLUMNS])
    if isinstance(real, Matvec):
        outputs = len(real.m)
        values |= {"x": x, "m": y[:outputs] / _RADIUS * min(width / max(outputs, 1), 1) ** 0.5}
    elif isinstance(real, TreeLoss):
        values["x"] = y
    elif getattr(real, "y", None) is None:
        values["x"] = y[None]

    small: dict[str, Any] = {
        name: _like(tensor, values[name])
        for name, tensor in real._asdict().items()
        if name in values and tensor is not None and (name != "exclude" or tensor.numel())
    }
    small["space"] = real.space._replace(c=_like(real.space.c, x.new_ones(())))
    if isinstance(real, PairwiseLoss):
        small["target"] = matrix_like(real.target, COLUMNS, COLUMNS)
    if isinstance(real, Nearest):
        small["k"] = min(real.k, COLUMNS)
    shrunk: Call = real._replace(**small)
    return shrunk


def matrix_like(real: Tensor, rows: int, columns: int) -> Tensor:
    """Return (1, rows, columns) whole numbers from 1 to 3, with `real`'s stride of 1, if any."""
    *_, row_stride, column_stride = real.stride()
    if column_stride == 1:
        strides = columns, 1
    else:
        strides = (1, rows) if row_stride == 1 else (2 * columns, 2)
    memory = _aligned_as(real, 2 * rows * columns)
    matrix = memory.as_strided((1, rows, columns), (len(memory), *strides))
    generator = torch.Generator("cpu").manual_seed(0)
    return matrix.copy_(torch.randint(1, 4, matrix.shape, generator=generator, device="cpu"))


def in_float64_on_cpu(value: Any) -> Any:
    """Return a copy of a call, a space or a tensor. Integers keep their dtype."""
    if isinstance(value, Tensor):
        return value.cpu().double() if value.is_floating_point() else value.cpu()
    if isinstance(value, WithProducts | Space):
        return type(value)(*map(in_float64_on_cpu, value))
    return value


def _aligned_as(real: Tensor, count: int) -> Tensor:
    offset = real.data_ptr() % 16 // real.element_size()
    return torch.empty(offset + count, dtype=real.dtype, device=real.device)[offset:]


def _like(real: Tensor, values: Tensor) -> Tensor:
    if not real.is_contiguous():  # The back end would copy it to memory that is aligned.
        return values.to(real.device, real.dtype, copy=True).contiguous()
    return _aligned_as(real, values.numel()).view(values.shape).copy_(values)
