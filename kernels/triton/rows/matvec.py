"""The Möbius matvec in one kernel: the product, both norms, the scale and the clip."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from hyperbolic.kernels import tuning
from hyperbolic.kernels.blas import matvec_op
from hyperbolic.kernels.interface import FUSED_MATVEC_WIDTH, Matvec
from hyperbolic.kernels.triton import launch
from hyperbolic.kernels.triton.rows.ball import SealedBall, seal_ball, unseal_ball
from hyperbolic.kernels.triton.rows.ops import ROW_OPS
from hyperbolic.kernels.triton.rows.shapes import GradDots, MixDots, Norms
from hyperbolic.kernels.triton.space import seal, unseal
from hyperbolic.kernels.triton.tiles import as_dtype, widen
from hyperbolic.kernels.triton.types import Pointer, Sealed, Tile


@triton.jit
def _load(values: Pointer, row: Tile, count: Tile, column: Tile, width: Tile) -> Tile:
    inside = (row < count) & (column < width)
    return tl.load(values + row * width + column, inside, 0.0).to(tl.float32)


@triton.jit
def matvec_kernel(
    m: Pointer, x: Pointer, out: Pointer, kept_product: Pointer, count: Sealed, in_width: Tile,
    out_width: Tile, ball: SealedBall, OP: tl.constexpr, CHUNK: tl.constexpr, OUTPUTS: tl.constexpr,
    ROWS: tl.constexpr,
) -> None:  # fmt: skip
    row = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]
    output = tl.arange(0, OUTPUTS).to(tl.int64)
    product, xx = tl.zeros((ROWS, OUTPUTS), tl.float32), tl.zeros((ROWS, 1), tl.float64)
    for at in tl.range(0, in_width, CHUNK, num_stages=2):
        column = at + tl.arange(0, CHUNK)[None, :]
        points = _load(x, row, unseal(count), column, in_width)
        weights = _load(m, output[:, None], out_width, column, in_width)
        product += tl.dot(points, tl.trans(weights), input_precision="tf32x3")
        xx += tl.sum(widen(points) * widen(points), 1, keep_dims=True)
    yy = tl.sum(widen(product) * widen(product), 1, keep_dims=True)

    norms = Norms(xx, tl.sqrt(xx), yy, tl.sqrt(yy), xx, xx)
    of = OP(unseal_ball(ball), norms, MixDots(xx, xx, xx, xx), GradDots(xx, xx, xx))
    to, inside = (
        row * out_width + output[None, :],
        (row < unseal(count)) & (output[None, :] < out_width),
    )
    tl.store(out + to, as_dtype(of.result.own * widen(product), out.dtype.element_ty), inside)
    if kept_product is not None:
        tl.store(kept_product + to, product, inside)


def fused_matvec(call: Matvec, keep_product: bool) -> tuple[Tensor, Tensor | None]:
    """For up to FUSED_MATVEC_WIDTH outputs, in float32 or less."""
    m, x = call.m.contiguous(), call.x.contiguous()
    (count, in_width), out_width = x.shape, len(m)
    out, tuned = x.new_empty(count, out_width), tuning.for_device(x.device)
    product = torch.empty_like(out, dtype=torch.float32) if keep_product else None
    launch.run(
        matvec_kernel, -(-count // tuned.matvec_rows), x.device, m, x, out, product,
        seal(count), in_width, out_width,
        seal_ball(call.space, x.dtype), ROW_OPS[matvec_op(call.tangent)].coefficients,
        launch.block_size(in_width, 16, 32), launch.block_size(out_width, 16, FUSED_MATVEC_WIDTH),
        tuned.matvec_rows, warps=tuned.matvec_warps,
    )  # fmt: skip
    return out, product
