"""Triton's kernel for c|x|² of the layers' points. A program takes one tile of points."""

import triton
import triton.language as tl
from torch import Tensor

from hyperbolic.kernels import tuning
from hyperbolic.kernels.triton import channels, launch
from hyperbolic.kernels.triton.channels import Channels, load_wide, locate, points_of
from hyperbolic.kernels.triton.ops import host_function
from hyperbolic.kernels.triton.scalars import SpaceArgument, read_space, space_argument
from hyperbolic.kernels.triton.types import Pointer


@triton.jit
def squared_norms_kernel(
    x: Pointer, out: Pointer, layout: Channels, space: SpaceArgument,
    HAS_ROWS: tl.constexpr, POINTS: tl.constexpr, CHUNK: tl.constexpr,
) -> None:  # fmt: skip
    points = points_of(layout, tl.program_id(0).to(tl.int64), HAS_ROWS, POINTS)
    squares = tl.zeros((POINTS, CHUNK), tl.float64)
    for at in range(0, points.width, CHUNK):
        offsets, mask = locate(points, at + tl.arange(0, CHUNK)[None, :], HAS_ROWS)
        values = load_wide(x + offsets, mask)
        squares += values * values
    norm2 = tl.sum(squares, 1, keep_dims=True)
    tl.store(out + points.index, read_space(space, 0).c * norm2, points.is_point)


@host_function
def squared_norms(*, x: Tensor, c: float | Tensor, out: Tensor) -> None:
    tuned = tuning.for_device(x.device)
    layout, tiles, constants = channels.channels_of(x, tuned)
    launch.run(
        squared_norms_kernel, tiles, x.device, x, out, layout, space_argument(c, False),
        *constants, warps=tuned.layer_warps,
    )  # fmt: skip
