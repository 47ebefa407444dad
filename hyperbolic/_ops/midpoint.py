"""`midpoint`: the weighted mean of points on the hyperboloid, scaled back onto it.

It is written in PyTorch, in float64, on the lifted points of `float64/lifting.py`.
"""

import torch
from torch import Tensor

from hyperbolic._core import checks
from hyperbolic._ops import weights as weight_matrices
from hyperbolic._ops.composed import checked_curvature
from hyperbolic._ops.float64.lifting import are_low, lift
from hyperbolic._ops.strict import after_checking
from hyperbolic._ops.weights import Weights
from hyperbolic.curvature import CurvatureLike
from hyperbolic.kernels.interface import Geometry
from hyperbolic.kernels.reference import ball, hyperboloid

_ROUNDING = 2.0**-46  # A smaller difference of two float64 sums near 1 may be all rounding.
_SERIES_BELOW = 1e-4
# The norm of a plain sum loses a factor of the height squared in precision. Below this height,
# float64 can afford that and still give an exact result in float32. A midpoint in the ball is then
# below the ceiling of every dtype, too.
_LOW = 250


def weighted_midpoint(
    x: Tensor, weights: Tensor | None, c: CurvatureLike, geometry: Geometry
) -> Tensor:
    """Check the arguments of `midpoint`, and return its result."""
    checks.points("x", x, "(..., M, D)")
    if weights is None:
        return weighted_midpoint(x, x.new_ones(1, x.shape[-2]), c, geometry).squeeze(-2)
    if isinstance(weights, Tensor) and weights.layout != torch.strided:
        # torch.compile cannot trace a sparse tensor, and fails on the view of its values.
        out: Tensor = torch.compiler.disable(_midpoints)(x, weights, c, geometry)
        return out
    return _midpoints(x, weights, c, geometry)


def _midpoints(x: Tensor, weights: Tensor, c: CurvatureLike, geometry: Geometry) -> Tensor:
    matrix = weight_matrices.checked(weights, x)
    c = after_checking(checked_curvature(c, x), geometry, x=x)
    if x.dtype != torch.float64 and are_low(x, c, geometry, _LOW):
        return matrix.means(x, c, geometry).to(x.dtype)
    point = _from_distances(lift(x, c, geometry), matrix, c)
    if geometry == "lorentz":
        return point.to(x.dtype)
    return ball.keep_inside(hyperboloid.to_ball(point, c), c, x.dtype).to(x.dtype)


def _from_distances(lifted: Tensor, weights: Weights, c: Tensor) -> Tensor:
    """Return the midpoints on the hyperboloid, by a formula that stays exact far out."""
    fractions, is_empty = weights.normalised()
    means = fractions.times(lifted)
    height, space = means[..., :1] + is_empty, means[..., 1:]

    # For points far out, the two terms of the mean's norm cancel, even in float64. The norm is the
    # same from wherever it is seen, so take it again with a first guess moved to the origin. There
    # the mean's height is a sum of cosh(distance), in which nothing cancels, and its space is tiny.
    guess = (space / _norm(space, height, c)).detach()
    squared_distances = fractions.squared_distances(guess, lifted[..., 1:], c)
    moved_height = fractions.row_sums(_cosh_of_root(c * squared_distances)) + is_empty
    moved_space = space - guess * ((height + moved_height) / (1 + hyperboloid.height(guess, c)))
    return space / _norm(moved_space, moved_height, c)


def _norm(space: Tensor, height: Tensor, c: Tensor) -> Tensor:
    """Return sqrt(height² - c|space|²), or 1, as for a single point, if rounding hides it."""
    rest = 1 - c * ball.norm2(space / height)
    is_hidden = rest < _ROUNDING
    return torch.where(is_hidden, 1, height * torch.where(is_hidden, 1, rest).sqrt())


def _cosh_of_root(zz: Tensor) -> Tensor:
    """Return cosh(sqrt(zz)). Near 0 it is a series, as the root has no derivative there."""
    series = 1 + zz * (1 / 2 + zz * (1 / 24 + zz / 720))
    return torch.where(zz < _SERIES_BELOW, series, zz.clamp(min=_SERIES_BELOW / 2).sqrt().cosh())
