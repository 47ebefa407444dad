"""The definition of batch norm, for points x (B, D, L) whose coordinates run along the middle.

It is computed on the hyperboloid, to which points of the ball are first lifted. The mean and the
bias are space coordinates of the hyperboloid in both geometries.
"""

import torch
from torch import Tensor

from hyperbolic.kernels.reference import ball, hyperboloid
from hyperbolic.kernels.reference.parts import Computation, Part


def _lifted(x: Tensor, c: Tensor, geometry: str) -> Tensor:
    """Return the points as the rows of a matrix, on the hyperboloid."""
    rows = x.transpose(1, 2).flatten(0, 1)
    return hyperboloid.from_ball(rows, c) if geometry == "ball" else rows


def _constant_midpoint(x: Tensor, c: Tensor) -> Tensor:
    """Return the midpoint of the rows, by a formula that is exact but has no derivatives.

    The squared Minkowski norm of their sum is a difference of two squares. Its factors are sums of
    light-cone coordinates, in which nothing cancels.
    """
    x, c = x.detach(), c.detach()
    total = x.sum(0)
    length = ball.size(total).length
    direction = total / (length + (length == 0))
    along = hyperboloid.dot(x, direction)
    large = hyperboloid.height(x, c) + c.sqrt() * along.abs()
    small = (1 + c * ball.norm2(x - along * direction)) / large
    ahead, behind = torch.where(along > 0, large, small), torch.where(along > 0, small, large)
    return total / (ahead.sum() * behind.sum()).sqrt()


def _statistics(x: Tensor, c: Tensor) -> tuple[Tensor, Tensor]:
    """Return the midpoint (D,) of the rows, and their mean distance from it."""
    # The norm of the points' sum is the same from anywhere, and from their midpoint it is plain.
    seen = hyperboloid.add(-_constant_midpoint(x, c), x, c)
    norm = (hyperboloid.height(seen, c).sum() ** 2 - c * ball.norm2(seen.sum(0))).sqrt()
    mean = x.sum(0) / norm
    distances = hyperboloid.distance_from_origin(hyperboloid.add(-mean, x, c), c, squared=False)
    return mean, distances.mean()


def statistics(x: Tensor, c: Tensor, geometry: str) -> Computation:
    """Return the mean of the points, followed by their deviation, as (D + 1,)."""

    def compute(x: Tensor, c: Tensor) -> Tensor:
        mean, deviation = _statistics(_lifted(x, c, geometry), c)
        return torch.cat([mean, deviation[None]])

    return Computation((x, c), (x.shape[1] + 1,), torch.float64, [Part(compute)])


def normalise(
    x: Tensor,
    weight: Tensor,
    bias: Tensor,
    c: Tensor,
    given: tuple[Tensor, Tensor] | None,
    eps: float,
    geometry: str,
) -> Computation:
    """Return the normalised points. Unless a mean and a deviation are `given`, x supplies them."""
    dtype = x.dtype

    def compute(x: Tensor, weight: Tensor, bias: Tensor, c: Tensor) -> Tensor:
        rows = _lifted(x, c, geometry)
        mean, deviation = given or _statistics(rows, c)
        step = hyperboloid.log0(hyperboloid.add(-mean, rows, c), c) * (weight / (deviation + eps))
        scaled = hyperboloid.exp0(step, c)
        # This is bias ⊕ scaled. `add` would square the coordinates of a far outlier twice.
        lean = c * hyperboloid.dot(bias, scaled) / (1 + hyperboloid.height(bias, c))
        out = scaled + bias * (hyperboloid.height(scaled, c) + lean)
        if geometry == "ball":
            out = ball.keep_inside(hyperboloid.to_ball(out, c), c, dtype)
        return out.view(x.shape[0], x.shape[2], x.shape[1]).transpose(1, 2)

    return Computation((x, weight, bias, c), x.shape, dtype, [Part(compute)])
