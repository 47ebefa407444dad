"""A second geometry for Triton's engine, which needs every step that the ball leaves idle.

With g = sqrt(1 + c|x|²) for a point's space coordinates x, p = x / (1 + g) and a = (1 + g) / 2.
"""

from typing import NamedTuple

import triton
import triton.language as tl


class Scales(NamedTuple):
    a: tl.tensor
    is_fast: tl.tensor


@triton.jit
def before(space, norm2):
    a = (1 + tl.sqrt(1 + space.c * norm2)) / 2
    return Scales(a, (a <= 2.0**24) & (tl.maximum(norm2, space.c) <= 2.0**70))


@triton.jit
def point(x, scales):
    return x / (2 * scales.a)


@triton.jit
def pair(space, x_rows, y_rows, xx, yy, width, mask):
    """p_x - p_y = (x - y) of_gap + y of_y."""
    growth = tl.zeros_like(xx)
    for at in range(width):
        x, y = tl.load(x_rows + at, mask, 0.0), tl.load(y_rows + at, mask, 0.0)
        growth += (y.to(tl.float64) - x) * (y.to(tl.float64) + x)
    g_x, g_y = tl.sqrt(1 + space.c * xx), tl.sqrt(1 + space.c * yy)
    return 1 / (1 + g_x), space.c * growth / ((g_x + g_y) * (1 + g_x) * (1 + g_y))


@triton.jit
def difference(pair, x, y):
    of_gap, of_y = pair
    return ((x.to(tl.float64) - y) * of_gap + y * of_y).to(x.dtype)


@triton.jit
def after(space, norm2, along, grad_log_a):
    g = tl.sqrt(1 + space.c * norm2)
    grad_g2 = (grad_log_a - along / (1 + g)) / ((1 + g) * 2 * g)
    return 1 / (1 + g), 2 * space.c * grad_g2, norm2 * grad_g2
