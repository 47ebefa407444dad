"""The ball and its clips as a kernel's argument."""

import math
from functools import lru_cache
from typing import NamedTuple

import torch
import triton
import triton.language as tl

from hyperbolic.kernels import interface
from hyperbolic.kernels.triton.rows.shapes import Ball
from hyperbolic.kernels.triton.space import (
    SealedSpace,
    seal_float,
    seal_space,
    unseal_float,
    unseal_space,
)
from hyperbolic.kernels.triton.types import Sealed


class SealedBall(NamedTuple):
    space: SealedSpace
    clip: Sealed
    tangent_clip: Sealed
    ceiling: Sealed
    min_radius: Sealed


@lru_cache(maxsize=64)
def _radii(eps: float, dtype: torch.dtype, min_radius: float) -> tuple[Sealed, ...]:
    tangent_clip = 0.5 * math.log((2 - eps) / eps) if eps > 0 else math.inf
    return tuple(map(seal_float, (1 - eps, tangent_clip, interface.CEILINGS[dtype], min_radius)))


def seal_ball(space: interface.Space, dtype: torch.dtype) -> SealedBall:
    """`dtype` is that of the points that an op gives."""
    return SealedBall(seal_space(space), *_radii(space.eps, dtype, space.min_radius))


@triton.jit
def unseal_ball(ball: SealedBall) -> Ball:
    space = unseal_space(ball.space)
    return Ball(
        c=space.c,
        floor=space.floor,
        root_c=tl.sqrt(space.c),
        clip=unseal_float(ball.clip),
        tangent_clip=unseal_float(ball.tangent_clip),
        ceiling=unseal_float(ball.ceiling),
        min_radius=unseal_float(ball.min_radius),
    )
