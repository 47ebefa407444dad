"""The host's side of the row ops. They all take one kernel, which `rows/` holds and explains."""

from typing import Any

from torch import Tensor

from hyperbolic.kernels import tuning
from hyperbolic.kernels.triton import launch, tiles
from hyperbolic.kernels.triton.ops import host_function
from hyperbolic.kernels.triton.rows import ROW_OPS
from hyperbolic.kernels.triton.rows.clips import ball_argument
from hyperbolic.kernels.triton.rows.kernel import Inputs, Outputs, row_kernel
from hyperbolic.kernels.triton.scalars import encode


def _launch(
    outputs: Outputs, grad: Tensor | None, *,
    op: str, geometry: str, x: Tensor, y: Tensor | None, **ball: Any,
) -> None:  # fmt: skip
    """Run a forward pass, or with `grad` a backward pass. `ball` goes to `ball_argument`."""
    row_op = ROW_OPS[op if geometry == "ball" else f"{geometry}_{op}"]
    x, y, tuned = x.contiguous(), None if y is None else y.contiguous(), tuning.for_device(x.device)
    (count, x_width), y_width = x.shape, (x if y is None else y).shape[1]
    inputs = Inputs(grad, x, y, x_width, y_width, y_width if row_op.gives == "y" else x_width)
    width, per_load = max(x_width, y_width), 2 if x.element_size() == 8 else 4
    loads = tuned.row_loads if y is None and grad is None else tuned.row_loads // 2
    rows, fold, chunk = tiles.folded_shape(width, per_load, loads, tuned.row_chunk, tuned.row_warps)
    launch.run(
        row_kernel, -(-count // rows), x.device, inputs, outputs, encode(count),
        ball_argument(**ball), *row_op, rows, fold, chunk, width > chunk, warps=tuned.row_warps,
    )  # fmt: skip


@host_function
def rows(*, out: Tensor, **inputs: Any) -> None:
    _launch(Outputs(result=out), None, **inputs)


@host_function
def rows_backward(
    *, grad: Tensor, grad_x: Tensor | None, grad_y: Tensor | None, grad_c: Tensor | None,
    grad_factor: Tensor | None = None, **inputs: Any,
) -> None:  # fmt: skip
    _launch(Outputs(None, grad_x, grad_y, grad_c, grad_factor), grad.contiguous(), **inputs)
