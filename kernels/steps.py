"""The arguments of a Riemannian optimiser's step, which the reference and the kernels share."""

from typing import NamedTuple

from torch import Tensor

from hyperbolic.kernels.interface import Geometry


class StepRule(NamedTuple):
    """The numbers that describe one step of either Adam or SGD.

    The momentum becomes `momentum_decay` times itself plus `gradient_weight` times the Riemannian
    gradient. The point then moves against the gradient and the momentum, each at its rate. Adam
    divides that move by sqrt(variance_scale variance) + variance_eps.
    """

    weight_decay: float
    momentum_decay: float
    gradient_weight: float
    gradient_rate: float
    momentum_rate: float
    variance_decay: float = 0.0
    variance_scale: float = 0.0
    variance_eps: float = 0.0


class Step(NamedTuple):
    """A step, which is taken in place. Its arrays are all float32 or all float64, with dense rows.

    In the ball, points stop at radius (1 - eps) / sqrt(c), and their margins are floored. `eps`
    bounds the hyperboloid too. There a point stops, and loses its momentum, where its image in the
    ball would be clipped. One that starts beyond that radius goes no farther out.

    On the hyperboloid, each vector may come with its time coordinate. geoopt starts SGD's momentum
    as the Euclidean gradient, so a momentum with a time may hold a multiple of the point, which is
    kept.
    """

    x: Tensor  # (R, D)
    grad: Tensor  # (K, D): the Euclidean gradient
    rows: Tensor | None  # (K,) in int64, all different: the points that move; without it, all do
    momentum: Tensor | None  # (R, D)
    variance: Tensor | None  # (R, any width): Adam's, which is the same throughout a row
    c: Tensor  # 0-d
    geometry: Geometry
    eps: float
    rule: StepRule
    follows_geodesic: bool = False  # Otherwise, a step in the ball is added to the point.
    x_time: Tensor | None = None  # (R, 1); it is written, and never read
    grad_time: Tensor | None = None  # (K, 1)
    momentum_time: Tensor | None = None  # (R, 1)
