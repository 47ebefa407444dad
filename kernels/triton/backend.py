"""Allocates, picks block sizes and launches.

Block sizes follow from the width alone, and no size that depends on a sentence is specialised, so a
new length never compiles anything. There is no autotuning.
"""

import math
import struct
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
import triton
from torch import Tensor

from hyperbolic.kernels.blas import BlasMatvec, matvec_op
from hyperbolic.kernels.interface import (
    CEILINGS,
    FUSED_MATVEC_WIDTH,
    BackendUnavailableError,
    Gradients,
    LossWithGradients,
    empty_gradient,
    working_dtype,
)
from hyperbolic.kernels.triton.gram import closeness
from hyperbolic.kernels.triton.pairs import pair_kernel
from hyperbolic.kernels.triton.prepare import STATS, prepare_kernel
from hyperbolic.kernels.triton.row_ops import ROW_OPS
from hyperbolic.kernels.triton.rows import matvec_kernel, row_kernel
from hyperbolic.kernels.triton.segments import BLOCK, slot_count, sum_kernel

IS_INTERPRETED = not isinstance(pair_kernel, triton.JITFunction)
_TILE_COLUMNS = 32
_ENOUGH_PROGRAMS = 512
_ROW_TILE = 1024  # elements


def _bits(value: float) -> int:
    bits: int = struct.unpack("q", struct.pack("d", value))[0]
    return bits


def _curvature(c: Tensor) -> tuple[Tensor | None, int]:
    return (None, _bits(c.item())) if c.is_cpu else (c, 0)


def _ball(c: Tensor, eps: float, dtype: torch.dtype) -> tuple[Any, ...]:
    tangent_clip = 0.5 * math.log((2 - eps) / eps) if eps > 0 else math.inf
    return *_curvature(c), _bits(1 - eps), _bits(tangent_clip), _bits(CEILINGS[dtype])


def _block(width: int, least: int, most: int) -> int:
    return min(max(1 << max(width - 1, 0).bit_length(), least), most)


def _gram_block(width: int) -> int:
    return _block(width, 32, 64)


def _padded(width: int) -> int:
    return max(-(-width // _gram_block(width)), 1) * _gram_block(width)


class _Points(NamedTuple):
    """Contiguous points, and what `prepare_kernel` made of them."""

    x: Tensor
    centred: Tensor | None
    stats: Tensor
    norm2: Tensor


@dataclass
class _Segments:
    """How the points of x fall into segments: a padded batch, or with `offsets` packed trees."""

    count: int
    lengths: Tensor | None = None
    offsets: Tensor | None = None
    order: Tensor | None = None
    depth: Tensor | None = None

    def slots(self, x: Tensor) -> int:
        return slot_count(self.count, x.shape[-2], self.offsets is not None)


class TritonBackend(BlasMatvec):
    def __init__(self) -> None:
        if not IS_INTERPRETED and (not torch.cuda.is_available() or torch.version.hip):
            raise BackendUnavailableError(
                "there is no CUDA GPU (TRITON_INTERPRET=1 runs the kernels on the CPU, slowly)"
            )
        if not IS_INTERPRETED and not self.accepts(torch.device("cuda")):
            raise BackendUnavailableError("TF32 needs a GPU of compute capability 8.0 or later")

    def accepts(self, device: torch.device) -> bool:
        if IS_INTERPRETED:
            return device.type in {"cpu", "cuda"}
        return device.type == "cuda" and torch.cuda.get_device_capability(device) >= (8, 0)

    def launch(self, kernel: Any, programs: int, *arguments: Any, **options: Any) -> None:
        if programs == 0:
            return
        if IS_INTERPRETED:
            # NumPy warns of the NaN and infinity in branches that are not taken.
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", RuntimeWarning)
                kernel[(programs,)](*arguments, **options)
        else:
            with torch.cuda.device(next(a for a in arguments if isinstance(a, Tensor)).device):
                kernel[(programs,)](*arguments, **options)

    def _prepare(
        self, x: Tensor, anchor: _Points | None, segments: _Segments, c: Tensor
    ) -> _Points:
        x = x.contiguous()
        size, width = x.shape[-2:]
        positions, padded = math.prod(x.shape[:-1]), _padded(width)
        centred = (
            None
            if x.dtype == torch.float64
            else x.new_empty(positions, padded, dtype=torch.float32)
        )
        stats = x.new_empty(positions, STATS.value, dtype=torch.float32)
        points = _Points(x, centred, stats, x.new_empty(positions, dtype=torch.float64))
        self.launch(
            prepare_kernel, segments.slots(x),
            x, None if anchor is None else anchor.x, *points[1:],
            segments.count, size, 0 if anchor is None else anchor.x.shape[-2],
            width, padded, closeness(width),
            segments.lengths, segments.offsets, segments.order, segments.depth, *_curvature(c),
        )  # fmt: skip
        return points

    def _sweep(
        self,
        task: str,
        x: _Points,
        y: _Points | None,
        matrix: Tensor | None,
        segments: _Segments,
        c: Tensor,
        *,
        squared: bool,
        l2: bool = False,
        divisor: int = 0,
        needs: Sequence[bool] = (False, False),
    ) -> Gradients:
        """The rows of x against all their columns: the loss and c's gradient by program, and x's."""
        slots, (size, width) = segments.slots(x.x), x.x.shape[-2:]
        columns, is_loss = (y or x).x.shape[-2], task.endswith("loss")
        splits = 1
        if slots and not is_loss:  # Too few rows to fill the device share their columns out.
            splits = max(min(_ENOUGH_PROGRAMS // slots, columns // (2 * BLOCK.value)), 1)
        loss = x.norm2.new_empty(slots) if is_loss else None
        grad = x.x.new_zeros(splits, *x.x.shape, dtype=working_dtype(x.x)) if needs[0] else None
        grad_c = x.norm2.new_empty(slots * splits) if needs[1] else None
        marks = x.x.new_empty(slots * splits, dtype=torch.int64)
        block = _gram_block(width)
        for is_exact in (True,) if x.centred is None else (False, True):
            self.launch(
                pair_kernel, slots * splits,
                *x, *(y or x), matrix, *((0, 0, 0) if matrix is None else matrix.stride()),
                loss, grad, grad_c, marks, segments.count, size, columns, splits, divisor,
                width, _padded(width), segments.lengths, segments.offsets, segments.order, *_curvature(c),
                TASK=task, SYMMETRIC=y is None, SQUARED=squared, L2=l2,
                BLOCK_D=block, WIDE=width > block, COLUMNS=_TILE_COLUMNS, EXACT=is_exact, num_stages=1,
            )  # fmt: skip
        if grad is not None:
            grad = grad.sum(0) if splits > 1 else grad.view(x.x.shape)
        return loss, grad, grad_c

    def _prepare_both(
        self, x: Tensor, y: Tensor | None, c: Tensor
    ) -> tuple[_Points, _Points | None]:
        rows = self._prepare(x, None, _Segments(len(x)), c)
        return rows, None if y is None else self._prepare(y, rows, _Segments(len(x)), c)

    def cdist(self, x: Tensor, y: Tensor | None, c: Tensor, squared: bool) -> Tensor:
        out = x.new_empty(*x.shape[:2], (x if y is None else y).shape[1], dtype=working_dtype(x))
        self._sweep(
            "distances", *self._prepare_both(x, y, c), out, _Segments(len(x)), c, squared=squared
        )
        return out

    def cdist_backward(
        self,
        grad: Tensor,
        x: Tensor,
        y: Tensor | None,
        c: Tensor,
        squared: bool,
        *,
        needs: Sequence[bool],
    ) -> Gradients:
        (rows, columns), segments = self._prepare_both(x, y, c), _Segments(len(x))
        grad_x = grad_y = grad_c = None
        if needs[0] or needs[2]:
            wanted = needs[0], needs[2]
            _, grad_x, grad_c = self._sweep(
                "gradient", rows, columns, grad, segments, c, squared=squared, needs=wanted
            )
        if needs[1] and columns is not None:
            wanted = True, False
            grad_y = self._sweep(
                "gradient", columns, rows, grad.mT, segments, c, squared=squared, needs=wanted
            )[1]
        return grad_x, grad_y, None if grad_c is None else grad_c.sum()

    def pairwise_loss(
        self,
        x: Tensor,
        target: Tensor,
        lengths: Tensor | None,
        c: Tensor,
        squared: bool,
        l2: bool,
        divisor: int,
        *,
        needs: Sequence[bool],
    ) -> LossWithGradients:
        segments = _Segments(len(x), None if lengths is None else lengths.contiguous())
        return self._loss(
            "target_loss",
            x,
            target,
            segments,
            c,
            squared=squared,
            l2=l2,
            divisor=divisor,
            needs=needs,
        )

    def tree_loss(
        self,
        x: Tensor,
        order: Tensor,
        depth: Tensor,
        offsets: Tensor,
        c: Tensor,
        squared: bool,
        l2: bool,
        divisor: int,
        *,
        needs: Sequence[bool],
    ) -> LossWithGradients:
        segments = _Segments(len(offsets) - 1, None, offsets, order, depth)
        return self._loss(
            "tree_loss", x, None, segments, c, squared=squared, l2=l2, divisor=divisor, needs=needs
        )

    def _loss(
        self,
        task: str,
        x: Tensor,
        target: Tensor | None,
        segments: _Segments,
        c: Tensor,
        **options: Any,
    ) -> LossWithGradients:
        def add_up(parts: Tensor | None, dtype: torch.dtype, is_total: bool) -> Tensor:
            assert parts is not None
            out = x.new_empty(() if is_total else segments.count, dtype=dtype)
            self.launch(
                sum_kernel,
                out.numel(),
                parts,
                out,
                len(parts),
                x.shape[-2],
                segments.offsets,
                is_total,
            )
            return out

        points = self._prepare(x, None, segments, c)
        loss, grad_x, grad_c = self._sweep(task, points, None, target, segments, c, **options)
        loss = add_up(loss, working_dtype(x), options["divisor"] != 0)
        return loss, grad_x, None if grad_c is None else add_up(grad_c, torch.float64, False)

    def _rows(self, op: str, inputs: Gradients, outputs: Gradients, ball: tuple[Any, ...]) -> None:
        """`inputs` are (grad, x, y), and `outputs` (out, grad_x, grad_y, grad_c)."""
        _, x, y = inputs
        assert x is not None
        widths = x.shape[1], (x if y is None else y).shape[1]
        block = _block(max(widths), 4, _ROW_TILE)
        rows = min(_ROW_TILE // block, 128)
        self.launch(
            row_kernel, -(-len(x) // rows),
            *(None if t is None else t.contiguous() for t in inputs), *outputs, len(x), *widths, *ball,
            *ROW_OPS[op], BLOCK_ROWS=rows, BLOCK_D=block, WIDE=max(widths) > block,
        )  # fmt: skip

    def rows_into(
        self, out: Tensor, x: Tensor, y: Tensor | None, c: Tensor, op: str, eps: float
    ) -> Tensor:
        self._rows(op, (None, x, y), (out, None, None, None), _ball(c, eps, out.dtype))
        return out

    def rows_backward(
        self,
        grad: Tensor,
        x: Tensor,
        y: Tensor | None,
        c: Tensor,
        op: str,
        eps: float,
        *,
        needs: Sequence[bool],
    ) -> Gradients:
        grad_x, grad_y = empty_gradient(x, needs[0]), empty_gradient(y, needs[1])
        grad_c = x.new_empty(len(x), dtype=torch.float64) if needs[2] else None
        self._rows(op, (grad, x, y), (None, grad_x, grad_y, grad_c), _ball(c, eps, x.dtype))
        return grad_x, grad_y, None if grad_c is None else grad_c.sum()

    def mobius_matvec(
        self, m: Tensor, x: Tensor, c: Tensor, eps: float, tangent: bool, *, keep_product: bool
    ) -> tuple[Tensor, Tensor | None]:
        if x.dtype == torch.float64 or len(m) > FUSED_MATVEC_WIDTH:
            return super().mobius_matvec(m, x, c, eps, tangent, keep_product=keep_product)
        out, rows = x.new_empty(len(x), len(m)), 32
        product = torch.empty_like(out, dtype=torch.float32) if keep_product else None
        self.launch(
            matvec_kernel, -(-len(x) // rows),
            m.contiguous(), x.contiguous(), out, product, len(x), x.shape[1], len(m), *_ball(c, eps, x.dtype),
            OP=ROW_OPS[matvec_op(tangent)].coefficients, BLOCK_ROWS=rows,
            BLOCK_IN=_block(x.shape[1], 16, 32), BLOCK_OUT=_block(len(m), 16, FUSED_MATVEC_WIDTH), num_stages=2,
        )  # fmt: skip
        return out, product
