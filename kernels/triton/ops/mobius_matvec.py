"""`mobius_matvec` in one kernel, so that the ordinary product x mᵀ need not go through memory.

A program multiplies ROWS points by the whole matrix on tensor cores. Three TF32 products give
float32's accuracy. It then rescales each row by the formula OP, which is `point_matvec` or
`tangent_matvec` of `rows/ball.py`. The backward pass needs the product, so it may be stored too.
"""

from typing import Any

import triton
import triton.language as tl
from torch import Tensor

from hyperbolic.kernels import tuning
from hyperbolic.kernels.triton import launch
from hyperbolic.kernels.triton.ops import host_function
from hyperbolic.kernels.triton.rows import ROW_OPS
from hyperbolic.kernels.triton.rows.clips import BallArgument, ball_argument, read_ball
from hyperbolic.kernels.triton.rows.structs import GDots, Norms, SDots
from hyperbolic.kernels.triton.scalars import decode, encode
from hyperbolic.kernels.triton.tiles import as_dtype, widen
from hyperbolic.kernels.triton.types import Encoded, Pointer, Tile


@triton.jit
def _load(values: Pointer, row: Tile, count: Tile, column: Tile, width: Tile) -> Tile:
    inside = (row < count) & (column < width)
    return tl.load(values + row * width + column, inside, 0.0).to(tl.float32)


@triton.jit
def matvec_kernel(
    m: Pointer, x: Pointer, out: Pointer, kept_product: Pointer, count: Encoded, in_width: Tile,
    out_width: Tile, ball: BallArgument, OP: tl.constexpr,
    CHUNK: tl.constexpr, OUTPUTS: tl.constexpr, ROWS: tl.constexpr, STAGES: tl.constexpr,
) -> None:  # fmt: skip
    row = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]
    output = tl.arange(0, OUTPUTS).to(tl.int64)
    product, xx = tl.zeros((ROWS, OUTPUTS), tl.float32), tl.zeros((ROWS, 1), tl.float64)
    for at in tl.range(0, in_width, CHUNK, num_stages=STAGES):
        column = at + tl.arange(0, CHUNK)[None, :]
        points = _load(x, row, decode(count), column, in_width)
        weights = _load(m, output[:, None], out_width, column, in_width)
        product += tl.dot(points, tl.trans(weights), input_precision="tf32x3")
        xx += tl.sum(widen(points) * widen(points), 1, keep_dims=True)
    yy = tl.sum(widen(product) * widen(product), 1, keep_dims=True)

    # The result depends only on the two norms, so xx fills the fields that are never read.
    norms = Norms(xx, tl.sqrt(xx), yy, tl.sqrt(yy), xx, xx)
    of = OP(read_ball(ball, 0), norms, SDots(xx, xx, xx, xx), GDots(xx, xx, xx))
    to = row * out_width + output[None, :]
    inside = (row < decode(count)) & (output[None, :] < out_width)
    tl.store(out + to, as_dtype(of.result.base * widen(product), out.dtype.element_ty), inside)
    if kept_product is not None:
        tl.store(kept_product + to, product, inside)


@host_function
def mobius_matvec(
    *, op: str, m: Tensor, x: Tensor, out: Tensor, product: Tensor | None, **ball: Any
) -> None:
    """Take up to FUSED_MATVEC_WIDTH outputs, in float32 or less. The rows share their c."""
    (count, in_width), out_width, tuned = x.shape, len(m), tuning.for_device(x.device)
    chunk = launch.block_size(in_width, 16, tuned.matvec_chunk)  # `tl.dot` needs 16 on each side.
    outputs = launch.block_size(out_width, 16, tuning.FUSED_MATVEC_WIDTH)
    launch.run(
        matvec_kernel, -(-count // tuned.matvec_rows), x.device, m.contiguous(), x.contiguous(),
        out, product, encode(count), in_width, out_width, ball_argument(**ball),
        ROW_OPS[op].formula, chunk, outputs, tuned.matvec_rows, tuned.matvec_stages,
        warps=tuned.matvec_warps,
    )  # fmt: skip
