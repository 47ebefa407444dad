"""Weighted midpoints: the mean of the points, time included, scaled back onto the hyperboloid."""

import math

import torch
from torch import Tensor

from hyperbolic._core import checks, modes
from hyperbolic._core.composed import checked_curvature
from hyperbolic._core.strict import after_checking
from hyperbolic.curvature import CurvatureLike
from hyperbolic.distances import all_pairs
from hyperbolic.kernels.interface import Geometry
from hyperbolic.kernels.reference import ball, hyperboloid
from hyperbolic.kernels.reference.parts import nan_unless

_ROUNDING = 2.0**-46  # A smaller difference of two float64 sums near 1 may be all rounding.
_SERIES_BELOW = 1e-4
_LOW = 256  # The norm loses the square of this height, which still leaves float32 exact.


def midpoint(x: Tensor, weights: Tensor | None = None, *, c: CurvatureLike = 1.0) -> Tensor:
    """The gyromidpoint of the points x (..., M, D): (..., D).

    With weights (..., N, M) >= 0, one midpoint for each of their rows: (..., N, D). A row need not
    sum to 1. If it is all zero, or if M is 0, the result is the origin, with gradient 0.
    """
    return weighted_midpoint(x, weights, c, "ball")


def weighted_midpoint(
    x: Tensor, weights: Tensor | None, c: CurvatureLike, geometry: Geometry
) -> Tensor:
    checks.points("x", x, "(..., M, D)")
    if weights is None:
        return weighted_midpoint(x, x.new_ones(1, x.shape[-2]), c, geometry).squeeze(-2)
    weights = _checked_weights(weights, x)
    c = after_checking(checked_curvature(c, x), geometry, x=x)
    lifted = x.double()
    if geometry == "ball":
        lifted = hyperboloid.from_ball(lifted, c)
    heights = hyperboloid.height(lifted, c)
    has_digits_to_spare = x.dtype != torch.float64 and modes.is_readable(heights)
    if has_digits_to_spare and (heights < _LOW).all():
        point = _from_sums(lifted, heights, weights, c)
    else:
        point = _from_distances(lifted, heights, weights, c)
    if geometry == "lorentz":
        return point.to(x.dtype)
    return ball.keep_inside(hyperboloid.to_ball(point, c), c, x.dtype).to(x.dtype)


def _checked_weights(weights: Tensor, x: Tensor) -> Tensor:
    """In float64. A negative weight that cannot be read here is left to make its row NaN."""
    checks.tensor("weights", weights, (*checks.TARGET_DTYPES, torch.bool))
    if weights.is_floating_point():
        checks.alike("weights", weights, x)
    checks.same_device("weights", weights, x)
    if weights.ndim < 2 or weights.shape[-1] != x.shape[-2]:
        raise ValueError(
            f"weights must have shape (..., N, {x.shape[-2]}), with a row for each midpoint and a "
            f"column for each point, but have {tuple(weights.shape)} and x has {tuple(x.shape)}"
        )
    checks.broadcast("the batch of weights", weights.shape[:-2], x.shape[:-2])
    if modes.is_readable(weights) and (is_negative := weights < 0).any():
        index = is_negative.nonzero()[0].tolist()
        raise ValueError(
            f"weights must be >= 0, but weights{index} is {weights[tuple(index)].item():g}"
        )
    return weights.double()


def _from_sums(x: Tensor, heights: Tensor, weights: Tensor, c: Tensor) -> Tensor:
    sums = weights @ torch.cat([x, heights], -1)
    space, height = sums[..., :-1], sums[..., -1:]
    is_empty = height == 0
    return space / torch.where(is_empty, math.inf, _norm(space, height + is_empty, c))


def _from_distances(x: Tensor, heights: Tensor, weights: Tensor, c: Tensor) -> Tensor:
    total = weights.detach().sum(-1, keepdim=True)  # The midpoint does not depend on it.
    total = nan_unless((weights >= 0).all(-1, keepdim=True), total)
    is_empty = total == 0
    shares = weights / torch.where(is_empty, math.inf, total)
    means = shares @ torch.cat([x, heights], -1)
    space, height = means[..., :-1], means[..., -1:] + is_empty

    # For points far out, the two terms of the mean's norm cancel, even in float64. The norm is the
    # same from wherever it is seen, so take it again with a first guess moved to the origin. There
    # the mean's height is a sum of cosh(distance), in which nothing cancels, and its space is tiny.
    guess = (space / _norm(space, height, c)).detach()
    squared_distances = all_pairs(guess, x, c, squared=True, floored=False, geometry="lorentz")
    moved_height = (shares * _cosh_of_root(c * squared_distances)).sum(-1, keepdim=True) + is_empty
    moved_space = space - guess * ((height + moved_height) / (1 + hyperboloid.height(guess, c)))
    return space / _norm(moved_space, moved_height, c)


def _norm(space: Tensor, height: Tensor, c: Tensor) -> Tensor:
    """sqrt(height² - c|space|²) for a mean of points. If rounding hides it, 1, as for one point."""
    rest = 1 - c * ball.norm2(space / height)
    is_hidden = rest < _ROUNDING
    return torch.where(is_hidden, 1, height * torch.where(is_hidden, 1, rest).sqrt())


def _cosh_of_root(zz: Tensor) -> Tensor:
    """cosh(sqrt(zz)). Near 0 it is a series, as the root has no derivative there."""
    series = 1 + zz * (1 / 2 + zz * (1 / 24 + zz / 720))
    return torch.where(zz < _SERIES_BELOW, series, zz.clamp(min=_SERIES_BELOW / 2).sqrt().cosh())
