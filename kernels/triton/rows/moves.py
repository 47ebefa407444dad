"""The formulas of an optimiser's step (`ops/step.py`). Every number is a float64 for each row.

A vector is held as its three coefficients in a frame: the point x, and the parts across x of the
gradient g and of the momentum m. u is the step, and y is the point that it leads to.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from hyperbolic.kernels.triton.formulas import floored, margin_of
from hyperbolic.kernels.triton.rows.radial import exp_scale
from hyperbolic.kernels.triton.rows.structs import Ball
from hyperbolic.kernels.triton.types import Tile


class InFrame(NamedTuple):
    """A vector, as its coefficients of x and of the parts of g and m across x."""

    x: Tile
    g: Tile
    m: Tile


class Frame(NamedTuple):
    """The dot products of the frame's vectors. Those of x with the other two are 0."""

    xx: Tile
    gg: Tile
    gm: Tile
    mm: Tile


@triton.jit
def times(v: InFrame, k: Tile) -> InFrame:
    return InFrame(k * v.x, k * v.g, k * v.m)


@triton.jit
def plus(u: InFrame, v: InFrame) -> InFrame:
    return InFrame(u.x + v.x, u.g + v.g, u.m + v.m)


@triton.jit
def plus_x(v: InFrame, k: Tile) -> InFrame:
    """Return v + k x."""
    return InFrame(v.x + k, v.g, v.m)


@triton.jit
def inner(frame: Frame, u: InFrame, v: InFrame, weight: Tile) -> Tile:
    """Return u · v, with the product of their parts along x multiplied by `weight`."""
    across = u.g * (v.g * frame.gg + v.m * frame.gm) + u.m * (v.g * frame.gm + v.m * frame.mm)
    return u.x * v.x * frame.xx * weight + across


@triton.jit
def norm2(frame: Frame, v: InFrame, weight: Tile) -> Tile:
    """Return `inner` of v with itself, which rounding must not make negative."""
    squared = inner(frame, v, v, weight)
    return tl.where(squared < 0, 0.0, squared)


@triton.jit
def geodesic_gap(ball: Ball, frame: Frame, u: InFrame) -> InFrame:
    """Return expmap(x, u) - x in the ball."""
    margin = margin_of(ball, frame.xx)
    map = exp_scale(tl.sqrt(norm2(frame, u, 1)) / margin.value, ball, 1.0)
    w = times(u, map.scale / margin.value)
    below = margin.signed_value * map.slope + ball.c * norm2(frame, plus_x(w, 1), 1)
    along = ball.c * norm2(frame, w, 1)
    return times(plus_x(w, along), margin.signed_value / floored(below, ball.margin_floor).value)


@triton.jit
def move_on_ball(ball: Ball, frame: Frame, u: InFrame, m: InFrame) -> tuple[InFrame, InFrame]:
    """Return y = x + u after the clip, and the momentum transported to it."""
    c, margin = ball.c, margin_of(ball, frame.xx)
    radius2 = c * norm2(frame, plus_x(u, 1), 1)
    is_clipped = radius2 > ball.clip * ball.clip
    shrink = tl.where(is_clipped, ball.clip / tl.sqrt(radius2), 1.0)
    y_margin = 1 - tl.where(is_clipped, ball.clip * ball.clip, radius2)

    # The momentum turns by the gyration gyr[y, -x]. In terms of gap = y - x, no sum cancels.
    gap = plus_x(times(u, shrink), shrink - 1)
    gap2, xm, gap_m = norm2(frame, gap, 1), m.x * frame.xx, inner(frame, gap, m, 1)
    turn = 2 * c / floored(margin.signed_value * y_margin + c * gap2, ball.margin_floor).value
    of_x = turn * (gap_m * margin.signed_value - c * xm * gap2)
    of_gap = turn * (c * frame.xx * (2 * gap.x * xm - gap_m) - xm * margin.signed_value)
    turned = plus_x(plus(m, times(gap, of_gap)), of_x)
    return times(plus_x(u, 1), shrink), times(turned, y_margin / margin.value)


@triton.jit
def move_on_hyperboloid(
    ball: Ball, frame: Frame, u: InFrame, m: InFrame
) -> tuple[InFrame, InFrame]:
    """Return y = expmap(x, u), and the momentum transported to it.

    A point stops, and loses its momentum, where its image in the ball would pass the clip.
    """
    per_height2 = 1 / (1 + ball.c * frame.xx)
    zz = ball.c * norm2(frame, u, per_height2)
    z = tl.sqrt(zz)
    half_growth = 0.5 * tl.exp(tl.where(z > 200, 200.0, z))  # A longer step could overflow.
    cosh, sinh = half_growth + 0.25 / half_growth, half_growth - 0.25 / half_growth
    series = 1 + zz * (1 / 6 + zz * (1 / 120 + zz * (1 / 5040)))
    sinh_ratio = tl.where(zz < 2.0**-10, series, sinh / z)
    y = plus_x(times(u, sinh_ratio), cosh)
    bend = ball.c * sinh_ratio * inner(frame, u, m, per_height2) / (1 + cosh)
    carried = plus(m, times(plus_x(y, 1), bend))

    # `reach` is sqrt(c) |y| at the clip. A point that starts beyond it goes no farther out.
    reach = 2 * ball.clip / ((1 - ball.clip) * (1 + ball.clip))
    most2, radius2 = tl.maximum(reach * reach, ball.c * frame.xx), ball.c * norm2(frame, y, 1)
    stops = radius2 > most2
    shrink = tl.where(stops, tl.sqrt(most2 / radius2), 1.0)
    return times(y, shrink), times(carried, tl.where(stops, 0.0, 1.0))
