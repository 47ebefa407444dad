"""`midpoint`: the weighted mean of points on the hyperboloid, scaled back onto it.

It has no kernel, and is written in PyTorch, in float64. Points of the ball are first mapped to the
hyperboloid. A point's height is sqrt(c) times its time coordinate, which stays finite at c = 0.
"""

import math

import torch
from torch import Tensor

from hyperbolic._core import checks, modes
from hyperbolic._ops.cdist import all_pairs
from hyperbolic._ops.composed import checked_curvature
from hyperbolic._ops.strict import after_checking
from hyperbolic.curvature import CurvatureLike
from hyperbolic.kernels.interface import Geometry
from hyperbolic.kernels.reference import ball, hyperboloid
from hyperbolic.kernels.reference.parts import nan_unless

_ROUNDING = 2.0**-46  # A smaller difference of two float64 sums near 1 may be all rounding.
_SERIES_BELOW = 1e-4
# The norm of a plain sum loses a factor of the height squared in precision. Below this height,
# float64 can afford that and still give an exact result in float32.
_LOW = 256


def weighted_midpoint(
    x: Tensor, weights: Tensor | None, c: CurvatureLike, geometry: Geometry
) -> Tensor:
    """Check the arguments of `midpoint`, and return its result."""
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
    """Return the weights in float64. A negative one that cannot be read makes its row NaN later."""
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
    """Return the midpoints by the textbook formula, which is exact enough near the origin."""
    sums = weights @ torch.cat([x, heights], -1)
    space, height = sums[..., :-1], sums[..., -1:]
    is_empty = height == 0
    return space / torch.where(is_empty, math.inf, _norm(space, height + is_empty, c))


def _from_distances(x: Tensor, heights: Tensor, weights: Tensor, c: Tensor) -> Tensor:
    """Return the midpoints by a formula that stays exact far from the origin."""
    total = weights.detach().sum(-1, keepdim=True)  # The midpoint does not depend on it.
    total = nan_unless((weights >= 0).all(-1, keepdim=True), total)
    is_empty = total == 0
    fractions = weights / torch.where(is_empty, math.inf, total)
    means = fractions @ torch.cat([x, heights], -1)
    space, height = means[..., :-1], means[..., -1:] + is_empty

    # For points far out, the two terms of the mean's norm cancel, even in float64. The norm is the
    # same from wherever it is seen, so take it again with a first guess moved to the origin. There
    # the mean's height is a sum of cosh(distance), in which nothing cancels, and its space is tiny.
    guess = (space / _norm(space, height, c)).detach()
    squared_distances = all_pairs(guess, x, c, "lorentz", squared=True)
    moved_height = (fractions * _cosh_of_root(c * squared_distances)).sum(
        -1, keepdim=True
    ) + is_empty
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
