"""The Triton back end: Gram tiles on tensor cores, with close pairs repaired."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from hyperbolic.kernels.blas import BlasMatvec, matvec_op
from hyperbolic.kernels.interface import (
    CEILINGS,
    FUSED_MATVEC_WIDTH,
    BackendUnavailableError,
    Cdist,
    Gradients,
    LossWithGradients,
    Matvec,
    Nearest,
    PairwiseLoss,
    Rows,
    Space,
    TreeLoss,
    empty_gradient,
    working_dtype,
)
from hyperbolic.kernels.search import HeapSearch
from hyperbolic.kernels.triton import launch
from hyperbolic.kernels.triton.row_ops import ROW_OPS
from hyperbolic.kernels.triton.rows import matvec_kernel, row_kernel
from hyperbolic.kernels.triton.segments import BLOCK
from hyperbolic.kernels.triton.sweep import ENOUGH_PROGRAMS, Sweep

_ROW_TILE = 1024  # elements
_MATVEC_ROWS = 32


def _ball(space: Space, dtype: torch.dtype) -> tuple[Any, ...]:
    c, eps, floored = space
    tangent_clip = 0.5 * math.log((2 - eps) / eps) if eps > 0 else math.inf
    radii = map(launch.bits, (1 - eps, tangent_clip, CEILINGS[dtype]))
    return *launch.curvature(c), launch.floor_bits(floored), *radii


def _run_rows(op: str, inputs: Gradients, outputs: Gradients, ball: tuple[Any, ...]) -> None:
    """`inputs` are (grad, x, y), and `outputs` (out, grad_x, grad_y, grad_c)."""
    _, x, y = inputs
    assert x is not None
    widths = x.shape[1], (x if y is None else y).shape[1]
    block = launch.block_size(max(widths), 4, _ROW_TILE)
    rows = min(_ROW_TILE // block, 128)
    launch.run(
        row_kernel, -(-len(x) // rows),
        *(None if t is None else t.contiguous() for t in inputs), *outputs, len(x), *widths,
        *ball, *ROW_OPS[op], BLOCK_ROWS=rows, BLOCK_D=block, WIDE=max(widths) > block,
    )  # fmt: skip


def _require_tf32(capability: tuple[int, int]) -> None:
    if capability < (8, 0):
        found = "{}.{}".format(*capability)
        raise BackendUnavailableError(f"TF32 needs compute capability 8.0 or later, not {found}")


class TritonBackend(BlasMatvec, HeapSearch):
    def __init__(self) -> None:
        if launch.IS_INTERPRETED:
            return
        if not torch.cuda.is_available() or torch.version.hip:
            raise BackendUnavailableError(
                "there is no CUDA GPU (TRITON_INTERPRET=1 runs the kernels on the CPU, slowly)"
            )
        _require_tf32(max(map(torch.cuda.get_device_capability, range(torch.cuda.device_count()))))

    def accepts(self, device: torch.device) -> bool:
        return device.type == "cuda" or (launch.IS_INTERPRETED and device.type == "cpu")

    def check(self, device: torch.device) -> None:
        if not launch.IS_INTERPRETED:
            _require_tf32(torch.cuda.get_device_capability(device))
            launch.try_out(device)

    def cdist(self, call: Cdist, *, gaps: Tensor | None = None) -> Tensor:
        x, y, space, squared = call
        out = x.new_empty(*x.shape[:2], (x if y is None else y).shape[1], dtype=working_dtype(x))
        sweep = Sweep("distances", len(x), space.c, squared, space.floored)
        sweep.run(*sweep.prepare_both(x, y), out)
        return out

    def cdist_backward(
        self, call: Cdist, grad: Tensor, *, needs: Sequence[bool], gaps: Tensor | None = None
    ) -> Gradients:
        x, y, space, squared = call
        sweep = Sweep("gradient", len(x), space.c, squared, space.floored)
        rows, columns = sweep.prepare_both(x, y)
        grad_x = grad_y = grad_c = None
        if needs[0] or needs[2]:
            _, grad_x, grad_c = sweep.run(rows, columns, grad, needs=(needs[0], needs[2]))
        if needs[1] and columns is not None:
            _, grad_y, _ = sweep.run(columns, rows, grad.mT, needs=(True, False))
        return grad_x, grad_y, None if grad_c is None else grad_c.sum()

    def parallel_rows(self) -> int:
        rows: int = ENOUGH_PROGRAMS * BLOCK.value
        return rows

    def fill_heaps(self, call: Nearest, heaps: Tensor) -> None:
        x, y, space, k = call
        sweep = Sweep("nearest", len(x), space.c, k=k)
        sweep.run(*sweep.prepare_both(x, y), heaps)

    def pairwise_loss(self, call: PairwiseLoss, *, needs: Sequence[bool]) -> LossWithGradients:
        x, target, lengths, space, squared, l2, divisor = call
        sweep = Sweep("target_loss", len(x), space.c, squared, l2=l2, divisor=divisor)
        sweep.lengths = None if lengths is None else lengths.contiguous()
        return sweep.loss(x, target, needs)

    def tree_loss(self, call: TreeLoss, *, needs: Sequence[bool]) -> LossWithGradients:
        x, order, depth, offsets, space, squared, l2, divisor = call
        sweep = Sweep("tree_loss", len(offsets) - 1, space.c, squared, l2=l2, divisor=divisor)
        sweep.offsets, sweep.order, sweep.depth = offsets, order, depth
        return sweep.loss(x, None, needs)

    def rows_into(self, call: Rows, out: Tensor) -> Tensor:
        x, y, _, op = call
        _run_rows(op, (None, x, y), (out, None, None, None), _ball(call.space, out.dtype))
        return out

    def rows_backward(self, call: Rows, grad: Tensor, *, needs: Sequence[bool]) -> Gradients:
        x, y, _, op = call
        grad_x, grad_y = empty_gradient(x, needs[0]), empty_gradient(y, needs[1])
        grad_c = x.new_empty(len(x), dtype=torch.float64) if needs[2] else None
        _run_rows(op, (grad, x, y), (None, grad_x, grad_y, grad_c), _ball(call.space, x.dtype))
        return grad_x, grad_y, None if grad_c is None else grad_c.sum()

    def mobius_matvec(self, call: Matvec, *, keep_product: bool) -> tuple[Tensor, Tensor | None]:
        m, x, _, tangent = call
        if x.dtype == torch.float64 or len(m) > FUSED_MATVEC_WIDTH:
            return super().mobius_matvec(call, keep_product=keep_product)
        out = x.new_empty(len(x), len(m))
        product = torch.empty_like(out, dtype=torch.float32) if keep_product else None
        launch.run(
            matvec_kernel, -(-len(x) // _MATVEC_ROWS),
            m.contiguous(), x.contiguous(), out, product, len(x), x.shape[1], len(m),
            *_ball(call.space, x.dtype), OP=ROW_OPS[matvec_op(tangent)].coefficients,
            BLOCK_ROWS=_MATVEC_ROWS, BLOCK_IN=launch.block_size(x.shape[1], 16, 32),
            BLOCK_OUT=launch.block_size(len(m), 16, FUSED_MATVEC_WIDTH), num_stages=2,
        )  # fmt: skip
        return out, product
