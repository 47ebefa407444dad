"""Passes the space and the clips of a row op to its kernel, where they become a `Ball`."""

import math
from functools import lru_cache
from typing import NamedTuple

import triton
import triton.language as tl
from torch import Tensor

from hyperbolic.kernels.triton import scalars
from hyperbolic.kernels.triton.rows.structs import Ball
from hyperbolic.kernels.triton.scalars import Scalar, SpaceArgument, decode_float, encode_float
from hyperbolic.kernels.triton.types import Encoded, Pointer, Tile


class BallArgument(NamedTuple):
    """A `Ball` as the host passes it."""

    space: SpaceArgument
    factor: Scalar
    eps: Pointer  # If eps lies on the device, the kernel derives the two clips from it instead.
    clip: Encoded
    tangent_clip: Encoded
    ceiling: Encoded
    min_radius: Encoded


@lru_cache(maxsize=64)
def _radii(eps: float, ceiling: float, min_radius: float) -> tuple[Encoded, ...]:
    tangent_clip = 0.5 * math.log((2 - eps) / eps) if eps > 0 else math.inf
    return tuple(map(encode_float, (1 - eps, tangent_clip, ceiling, min_radius)))


def ball_argument(
    c: float | Tensor,
    floored: bool,
    eps: float | Tensor,
    ceiling: float = 1,
    min_radius: float = 0,
    factor: float | Tensor = 1,
) -> BallArgument:
    address, value = (eps, 0.0) if isinstance(eps, Tensor) else (None, eps)
    space = scalars.space_argument(c, floored)
    return BallArgument(space, scalars.scalar(factor), address, *_radii(value, ceiling, min_radius))


@triton.jit
def read_ball(ball: BallArgument, row: Tile) -> Ball:
    """Return the ball of these rows. If each has a c or a factor, they must all be in range."""
    space = scalars.read_space(ball.space, row)
    root_c = tl.sqrt(space.c)
    clip, tangent_clip = decode_float(ball.clip), decode_float(ball.tangent_clip)
    if ball.eps is not None:
        eps = tl.load(ball.eps)
        clip, tangent_clip = 1 - eps, 0.5 * tl.log((2 - eps) / eps)
    ceiling, min_radius = decode_float(ball.ceiling), decode_float(ball.min_radius)
    factor = scalars.read_scalar(ball.factor, row)
    return Ball(
        space.c, space.margin_floor, root_c, clip, tangent_clip, ceiling, min_radius, factor
    )
