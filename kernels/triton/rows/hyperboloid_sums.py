"""The formulas of the two ways to add points of the hyperboloid: `gyroadd` and `residual`.

`structs.py` names their vectors. g_x and g_y are the heights of the two points.
"""

import triton
import triton.language as tl

from hyperbolic.kernels.triton.geometries.hyperboloid import correct, cosh_of, hypotenuse, pair
from hyperbolic.kernels.triton.rows import row_op
from hyperbolic.kernels.triton.rows.hyperboloid import height_k
from hyperbolic.kernels.triton.rows.ray import has_direction, ray_k, ray_parts
from hyperbolic.kernels.triton.rows.structs import (
    Ball,
    Coefficients,
    CoefficientsWithFactor,
    GDots,
    Norms,
    SDots,
    Vector,
)
from hyperbolic.kernels.triton.types import Tile


@triton.jit
def _gyroadd_k(ball: Ball, norms: Norms) -> Tile:
    return tl.where(ball.c * norms.xx > 1, ray_k(ball, norms), 1.0)


@row_op(gives="x", k=_gyroadd_k)
def lorentz_gyroadd(ball: Ball, norms: Norms, dots: SDots, g: GDots) -> Coefficients:
    """Return y + (g_y + c x·y / (1 + g_x)) x, in a form that does not cancel for y near -x.

    If x is near the origin, it is enough to write it with s = x + y. Farther out, y is split into
    its parts along the ray through x and across it (`ray.py`). The part across stays as it is, and
    the part along becomes along g_x + |x| g_y, which is called `ahead`.
    """
    c, k, length = ball.c, _gyroadd_k(ball, norms), norms.x_length
    y, heights, is_far = ray_parts(norms, dots, k), pair(ball, norms.xx, norms.yy), c * norms.xx > 1
    g_x, g_y, across2 = heights.g_x, heights.g_y, y.across * y.across
    # Where the two terms of `ahead` have opposite signs, the difference of their squares factors.
    forth, back = length * g_y, -y.along * g_x
    left, per_sum = (dots.xs / length + length * (k - 1)) / k, 1 / (forth + back)
    factored = left * ((length - y.along) * per_sum) + c * norms.xx * per_sum * across2
    ahead = tl.where(y.along < 0, factored, forth - back)

    # The vector of_x x + of_s s is y's part across for a far x, and otherwise y itself.
    of_x = tl.where(is_far, tl.where(has_direction(norms), y.of_x, 0.0), -1.0)
    of_s = tl.where(is_far, tl.where(has_direction(norms), y.of_s, 0.0), 1.0)
    per_rise, climb = 1 / (1 + g_x), c * (dots.ys - dots.xs) / (g_x + g_y)
    base = tl.where(is_far, of_x + ahead / length, c * dots.xs * per_rise + climb)

    # A sideways step of x moves the result `drag` times as far.
    far_height = cosh_of(ball.root_c * hypotenuse(ahead, y.across))
    height = tl.where(is_far, far_height, g_x * g_y + c * norms.xy)
    drag, x_second, y_second = (g_y + height) * per_rise, c * g.x * per_rise, c * g.x / g_y
    near_x = -x_second * c * norms.xy * per_rise / g_x
    x_x = tl.where(is_far, g.x / norms.xx * (height / g_x - drag), near_x)
    y_x = tl.where(is_far, g.x / norms.xx * (height / g_y - 1), x_second) + y_second * of_x
    in_c = tl.where(is_far, across2 + y.along * (ahead / g_x), dots.ys + norms.xy * climb / g_x)
    nothing = tl.zeros_like(base)
    return Coefficients(
        result=Vector(nothing, base, of_s),
        grad_x=Vector(drag, x_x + x_second * of_x, x_second * of_s),
        grad_y=Vector(nothing + 1, -k * y_x, y_x + y_second * of_s),  # x is s - k y.
        grad_c=0.5 * g.x * (in_c / g_y),
    )


@row_op(gives="x", k=height_k)
def lorentz_residual(ball: Ball, norms: Norms, dots: SDots, g: GDots) -> CoefficientsWithFactor:
    """Return the midpoint of x and y with the weights 1 and w, where w is the row's factor.

    That is (x + w y) / norm, with norm² = (1 + w)² + 2 w (cosh(sqrt(c) d) - 1). The two weights are
    first divided by their sum, which gives `per_total` and `share`.
    """
    heights = pair(ball, norms.xx, norms.yy)
    true, k = correct(ball, heights, dots.s_length, dots.ys), heights.k
    per_total = tl.where(ball.factor >= 0, 1 / (1 + ball.factor), float("nan"))
    share, sinh = ball.factor * per_total, ball.root_c * true.sinh
    cosh, shift = cosh_of(sinh), true.shift / k
    scale = 1 / tl.sqrt(1 + 2 * per_total * share * sinh * (sinh / (1 + cosh)))

    # `shrinking` is minus the gradient of half the squared norm.
    shrinking = (per_total * g.x + share * g.y) * scale * scale * scale
    grad_cosh = -shrinking * per_total * share
    of_y = -ball.c * grad_cosh
    return CoefficientsWithFactor(
        result=Vector(tl.zeros_like(k), scale * (per_total - share / k), scale * share / k),
        grad_x=Vector(scale * per_total, -of_y / k * shift, of_y / k * (1 + shift)),
        grad_y=Vector(scale * share, of_y * true.shift, of_y),
        grad_c=-0.5 * grad_cosh * (true.across * true.across + true.along * true.along) / k,
        grad_factor=per_total * (scale * g.y - shrinking * (share + per_total * cosh)),
    )
