"""What row ops are made of, as in csrc/formulas/row_shapes.h. All are float64, one for each row.

The vectors are the inputs x and y, the incoming gradient g, and s = x + k y for a k that the op
picks.
"""

from typing import NamedTuple

from hyperbolic.kernels.triton.types import Tile


class Ball(NamedTuple):
    """A Space, and its clips. Radii are in units of the ball's."""

    c: Tile
    floor: Tile
    root_c: Tile
    clip: Tile
    tangent_clip: Tile
    ceiling: Tile  # the largest radius that stays below 1 when rounded to the output's dtype
    min_radius: Tile  # of the cones


class Norms(NamedTuple):
    xx: Tile
    x_length: Tile
    yy: Tile
    y_length: Tile
    x_margin: Tile  # free of the rounding of xx, which a long step would multiply
    xy: Tile


class MixDots(NamedTuple):
    ss: Tile
    xs: Tile
    ys: Tile
    s_length: Tile


class GradDots(NamedTuple):
    """Dot products with g. Where the result is a number, `x` holds g itself."""

    x: Tile
    y: Tile
    s: Tile


class Combination(NamedTuple):
    """Coefficients of g, of the vector that it takes after, and of s. A number is held in `own`."""

    g: Tile
    own: Tile
    s: Tile


class Coefficients(NamedTuple):
    """The compiler drops what a pass does not use."""

    result: Combination
    grad_x: Combination
    grad_y: Combination
    grad_c: Tile
