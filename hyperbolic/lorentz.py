"""The ops on the hyperboloid (the Lorentz model) of curvature -c.

A point is its space coordinates alone, so every finite vector is one and nothing is clipped.
Tangent vectors are space coordinates too.
"""

from collections.abc import Sequence

from torch import Tensor

from hyperbolic._core.composed import on_rows
from hyperbolic._core.logsumexp import Temperature
from hyperbolic._core.rows import apply
from hyperbolic.cones import angle_beyond_cone
from hyperbolic.curvature import CurvatureLike
from hyperbolic.distances import all_pairs
from hyperbolic.kernels.reference import ball, hyperboloid
from hyperbolic.losses import Penalty, Reduction, packed_loss, padded_loss
from hyperbolic.midpoints import weighted_midpoint
from hyperbolic.neighbours import search
from hyperbolic.ranking import rank_pairs
from hyperbolic.softmax import contrastive_loss, row_sums
from hyperbolic.trees import Trees

__all__ = [
    "cdist",
    "cone_energy",
    "cross_entropy",
    "dist",
    "dist0",
    "expmap",
    "expmap0",
    "from_ball",
    "knn",
    "logmap",
    "logmap0",
    "logsumexp",
    "midpoint",
    "pairwise_loss",
    "ranks",
    "time",
    "to_ball",
    "tree_loss",
]


def cdist(
    x: Tensor, y: Tensor | None = None, *, c: CurvatureLike = 1.0, squared: bool = False
) -> Tensor:
    """As `hyperbolic.cdist`: from each point of x (..., N, D) to each of y (..., M, D)."""
    return all_pairs(x, y, c, bool(squared), floored=False, geometry="lorentz")


def knn(x: Tensor, y: Tensor, k: int, *, c: CurvatureLike = 1.0) -> tuple[Tensor, Tensor]:
    """As `hyperbolic.knn`: the distances and indices of the k nearest y, nearest first."""
    return search(x, y, k, c, "lorentz")


def ranks(
    x: Tensor, y: Tensor, pairs: Tensor, *, c: CurvatureLike = 1.0, exclude: Tensor | None = None
) -> Tensor:
    """As `hyperbolic.ranks`: for each pair (i, j), 1 + how many other y are as near or nearer."""
    return rank_pairs(x, y, pairs, c, exclude, "lorentz")


def pairwise_loss(
    x: Tensor,
    target: Tensor,
    lengths: Tensor | Sequence[int] | None = None,
    *,
    c: CurvatureLike = 1.0,
    squared: bool = True,
    penalty: Penalty = "l1",
    reduction: Reduction = "mean",
) -> Tensor:
    """As `hyperbolic.pairwise_loss`: padded x (B, N, D) against targets (B, N, N)."""
    return padded_loss(x, target, lengths, c, squared, penalty, reduction, "lorentz")


def tree_loss(
    x: Tensor,
    trees: Trees,
    *,
    c: CurvatureLike = 1.0,
    squared: bool = True,
    penalty: Penalty = "l1",
    reduction: Reduction = "mean",
) -> Tensor:
    """As `hyperbolic.tree_loss`: packed x (words, D) against the path lengths in `trees`."""
    return packed_loss(x, trees, c, squared, penalty, reduction, "lorentz")


def logsumexp(
    x: Tensor,
    y: Tensor,
    *,
    c: CurvatureLike = 1.0,
    temperature: Temperature = 1.0,
    squared: bool = False,
    exclude: Tensor | None = None,
) -> Tensor:
    """As `hyperbolic.logsumexp`: for each x, log Σ exp(-d / temperature) over y."""
    return row_sums(x, y, c, temperature, squared, exclude, "lorentz")


def cross_entropy(
    x: Tensor,
    y: Tensor,
    target: Tensor | Sequence[int] | None = None,
    *,
    c: CurvatureLike = 1.0,
    temperature: Temperature = 1.0,
    squared: bool = False,
    symmetric: bool = False,
    exclude: Tensor | None = None,
    reduction: Reduction = "mean",
) -> Tensor:
    """As `hyperbolic.cross_entropy`: torch's, on the logits `-cdist(x, y) / temperature`."""
    options = squared, symmetric, exclude, reduction
    return contrastive_loss(x, y, target, c, temperature, *options, "lorentz")


def dist(
    x: Tensor, y: Tensor, *, c: CurvatureLike = 1.0, dim: int = -1, keepdim: bool = False
) -> Tensor:
    """The distance between aligned points. A broadcast of each x against each y runs as `cdist`."""
    out = apply("dist", {"x": x, "y": y}, c, dim, geometry="lorentz")
    return out if keepdim else out.squeeze(dim)


def dist0(x: Tensor, *, c: CurvatureLike = 1.0, dim: int = -1, keepdim: bool = False) -> Tensor:
    """The distance from the origin."""
    out = apply("dist0", {"x": x}, c, dim, geometry="lorentz")
    return out if keepdim else out.squeeze(dim)


def expmap0(u: Tensor, *, c: CurvatureLike = 1.0, dim: int = -1) -> Tensor:
    """The exponential map at the origin: the point at distance |u| in the direction of u."""
    return apply("expmap0", {"u": u}, c, dim, geometry="lorentz")


def logmap0(x: Tensor, *, c: CurvatureLike = 1.0, dim: int = -1) -> Tensor:
    """The tangent vector at the origin that `expmap0` takes to x."""
    return apply("logmap0", {"x": x}, c, dim, geometry="lorentz")


def expmap(x: Tensor, u: Tensor, *, c: CurvatureLike = 1.0, dim: int = -1) -> Tensor:
    """The exponential map of the tangent vector u at x."""
    return apply("expmap", {"x": x, "u": u}, c, dim, geometry="lorentz")


def logmap(x: Tensor, y: Tensor, *, c: CurvatureLike = 1.0, dim: int = -1) -> Tensor:
    """The tangent vector at x that `expmap` takes to y."""
    return apply("logmap", {"x": x, "y": y}, c, dim, geometry="lorentz")


def midpoint(x: Tensor, weights: Tensor | None = None, *, c: CurvatureLike = 1.0) -> Tensor:
    """As `hyperbolic.midpoint`: of x (..., M, D), or one for each row of weights (..., N, M)."""
    return weighted_midpoint(x, weights, c, "lorentz")


def cone_energy(
    parent: Tensor, child: Tensor, *, c: CurvatureLike = 1.0, min_radius: float = 0.1
) -> Tensor:
    """As `hyperbolic.cone_energy`. The aperture's sine is 2 `min_radius` / (sqrt(c) |parent|)."""
    return angle_beyond_cone(parent, child, c, min_radius, "lorentz")


def time(x: Tensor, *, c: CurvatureLike = 1.0, dim: int = -1, keepdim: bool = False) -> Tensor:
    """The time coordinate, sqrt(1 / c + |x|²)."""

    def formula(x: Tensor, c: Tensor) -> Tensor:
        return (1 / c + ball.norm2(x)).sqrt()

    out = on_rows(formula, {"x": x}, c, dim, "lorentz").to(x.dtype)
    return out if keepdim else out.squeeze(dim)


def to_ball(x: Tensor, *, c: CurvatureLike = 1.0, dim: int = -1) -> Tensor:
    """The same point in the Poincaré ball of c. It stays strictly inside, however it is rounded."""

    def formula(wide: Tensor, c: Tensor) -> Tensor:
        return ball.keep_inside(hyperboloid.to_ball(wide, c), c, x.dtype)

    return on_rows(formula, {"x": x}, c, dim, "lorentz").to(x.dtype)


def from_ball(x: Tensor, *, c: CurvatureLike = 1.0, dim: int = -1) -> Tensor:
    """A point of the Poincaré ball of c, on the hyperboloid. One that is not inside gives NaN."""
    return on_rows(hyperboloid.from_ball, {"x": x}, c, dim, "ball").to(x.dtype)
