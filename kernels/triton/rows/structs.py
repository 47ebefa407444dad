"""What the formula of a row op takes and returns. Every field is a float64 for each row.

The vectors are the inputs x and y, the incoming gradient g, and s = x + k y for a k that the op
picks. The kernel forms s coordinate by coordinate, because near the boundary it can be too small to
survive in the dot products of x and y.
"""

from typing import NamedTuple

from hyperbolic.kernels.triton.types import Tile


class Ball(NamedTuple):
    """A `Space` with the limits of a row op. A radius is a fraction of the ball's."""

    c: Tile
    margin_floor: Tile
    root_c: Tile
    clip: Tile  # 1 - eps: the largest radius of a result
    tangent_clip: Tile  # artanh(clip): the length of a tangent vector that expmap0 takes there
    ceiling: Tile  # the largest radius that stays below 1 when rounded to the output's dtype
    min_radius: Tile  # It sets the apertures of entailment cones.
    factor: Tile  # Some ops take this number for each row, such as the weight of `residual`.


class Norms(NamedTuple):
    xx: Tile
    x_length: Tile
    yy: Tile
    y_length: Tile
    x_margin: Tile  # It is free of the rounding of xx, which a long step would magnify.
    xy: Tile


class SDots(NamedTuple):
    """The dot products with s, and its norm."""

    ss: Tile
    xs: Tile
    ys: Tile
    s_length: Tile


class GDots(NamedTuple):
    """The dot products with g. If the result is a number, `x` holds g itself."""

    x: Tile
    y: Tile
    s: Tile


class Vector(NamedTuple):
    """A linear combination, as its coefficients of g, of a base vector, and of s.

    The base vector is x in x's gradient, y in y's, and in the result what `RowOp.gives` says. A
    result that is a number is held in `base`.
    """

    g: Tile
    base: Tile
    s: Tile


class Coefficients(NamedTuple):
    """All that a formula computes. The compiler drops what a pass does not use."""

    result: Vector
    grad_x: Vector
    grad_y: Vector
    grad_c: Tile


class CoefficientsWithFactor(NamedTuple):
    """The same, for an op whose factor has a gradient."""

    result: Vector
    grad_x: Vector
    grad_y: Vector
    grad_c: Tile
    grad_factor: Tile
