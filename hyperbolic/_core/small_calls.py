"""Builds a small call for which Triton takes the same binaries as for a given large one.

Triton specialises a kernel on its options, the width, each tensor's dtype and alignment, and on
which strides are 1. A small call keeps all of that. Its values are made up, so that they are valid,
and so that no zero or NaN among the caller's can hide a fault.
"""

from collections.abc import Hashable
from typing import Any

import torch
from torch import Tensor

from hyperbolic._core.op import Call, Op

# Neither is a multiple of a tile, and the columns are enough to fill the pipeline of loads.
ROWS, COLUMNS = 70, 150
# No squared distance reaches 1 at this radius. Targets are at least 1, so no pair lies at the kink
# of the L1 loss, where rounding alone could turn its gradient round.
RADIUS = 0.2


def kind_of(value: Any) -> Hashable:
    """Return a key that differs between arguments for which Triton may take different binaries."""
    if isinstance(value, Tensor):
        layout = value.is_contiguous(), *(stride == 1 for stride in value.stride()[-2:])
        return value.dtype, value.is_cpu, value.data_ptr() % 16, value.numel() == 0, layout
    return value if isinstance(value, bool | str) else None


def made_up_points(count: int, width: int, seed: int = 0) -> Tensor:
    """Return points within RADIUS of the origin, in float64 on the CPU."""
    generator = torch.Generator("cpu").manual_seed(seed)
    points = torch.randn(count, width, generator=generator, device="cpu").double()
    radii = torch.linspace(RADIUS / 2, RADIUS, count, device="cpu")[:, None]
    return radii * torch.nn.functional.normalize(points)


def shrink(op: Op[Call], call: Any) -> Call | None:
    """Return a small call of the same kind, on the same device, if the op asks for a test."""
    x, y = made_up_points(ROWS + COLUMNS, call.x.shape[-1]).split([ROWS, COLUMNS])
    y[0], y[-1] = 0.98 * x[-1], 0.98 * y[1]  # These close pairs give the exact path some work.
    with torch.device("cpu"):
        values = op.small_values(call, x, y)
    if values is None:
        return None
    values["c"] = x.new_ones((1,) if call.c.ndim else ())
    fields = call._asdict().items()
    return op.bind([_like(real, values[name]) if name in values else real for name, real in fields])


def matrix_like(real: Tensor, rows: int, columns: int) -> Tensor:
    """Return (1, rows, columns) whole numbers from 1 to 3, with `real`'s stride of 1, if any.

    A boolean matrix is False where the number is 1.
    """
    *_, row_stride, column_stride = real.stride()
    if column_stride == 1:
        strides = columns, 1
    else:
        strides = (1, rows) if row_stride == 1 else (2 * columns, 2)
    memory = _aligned_as(real, 2 * rows * columns)
    matrix = memory.as_strided((1, rows, columns), (len(memory), *strides))
    generator = torch.Generator("cpu").manual_seed(0)
    numbers = torch.randint(1, 4, matrix.shape, generator=generator, device="cpu")
    return matrix.copy_(numbers > 1 if real.dtype == torch.bool else numbers)


def in_float64_on_cpu(value: Any) -> Any:
    """Return an argument of a call on the CPU, and in float64 unless it holds integers."""
    if not isinstance(value, Tensor):
        return value
    return value.cpu().double() if value.is_floating_point() else value.cpu()


def _aligned_as(real: Tensor, count: int) -> Tensor:
    offset = real.data_ptr() % 16 // real.element_size()
    return torch.empty(offset + count, dtype=real.dtype, device=real.device)[offset:]


def _like(real: Any, value: Any) -> Any:
    """Return `value` with the device, dtype and alignment of the real argument, if there is one.

    The op may give a function instead, which makes the small argument from the real one.
    """
    if real is None or callable(value):
        return real if real is None else value(real)
    if not real.is_contiguous():  # The back end would copy it to memory that is aligned.
        return value.to(real.device, real.dtype, copy=True).contiguous()
    return _aligned_as(real, value.numel()).view(value.shape).copy_(value)
