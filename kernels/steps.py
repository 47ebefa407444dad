"""The arguments of an optimiser's step, which the reference and the kernels share."""

from typing import Literal, NamedTuple

import torch
from torch import Tensor

from hyperbolic.kernels.interface import Geometry


class StepRule(NamedTuple):
    """The numbers that describe one step of either Adam or SGD.

    The momentum becomes `momentum_decay` times itself plus `gradient_weight` times the Riemannian
    gradient. The point then moves against the gradient and the momentum, each at its rate. Adam
    corrects the bias of both moments, and divides that move by sqrt(variance) + variance_eps.
    """

    weight_decay: float
    momentum_decay: float
    gradient_weight: float
    gradient_rate: float
    momentum_rate: float
    variance_decay: float = 0.0
    variance_eps: float = 0.0


class TensorList(list[Tensor]):
    """Some tensors on one device. It names that device as a tensor does, for the back ends."""

    @property
    def device(self) -> torch.device:
        return self[0].device


class Step(NamedTuple):
    """A step on one or more tensors, which is taken in place. Each list has an item for each.

    The arrays are contiguous, not empty, and all float32 or all float64. Each tensor may have
    another shape, but no two may overlap. In Euclidean space, every element is stepped alone.

    In the ball, points stop at radius (1 - eps) / sqrt(c), and their margins are floored. `eps`
    bounds the hyperboloid too. There a point stops, and loses its momentum, where its image in the
    ball would be clipped. One that starts beyond that radius goes no farther out.

    On the hyperboloid, each vector may come with its time coordinate. geoopt starts SGD's momentum
    as the Euclidean gradient, so a momentum with a time may hold a multiple of the point, which is
    kept.
    """

    x: TensorList  # (..., D)
    grad: list[Tensor]  # the Euclidean gradient: (..., D), or with `rows` (K, D)
    momentum: list[Tensor] | None  # (..., D)
    # Adam's variances are all (..., 1), or all (..., D). Within a point, they are the same.
    variance: list[Tensor] | None
    momentum_time: list[Tensor] | None  # (..., 1), for SGD's momentum where x has no time
    # Adam's number of earlier steps. A tensor is 0-d, in float32, and on the device of x.
    counts: list[int] | list[Tensor]
    # (K,) in int64, all different: the points of a single tensor (R, D) that move, if not all do.
    rows: Tensor | None
    geometry: Geometry | Literal["euclidean"]
    c: float | Tensor  # A tensor is 0-d, in float64, and on the device of x.
    eps: float
    follows_geodesic: bool  # Otherwise, a step in the ball is added to the point.
    has_time: bool  # whether the first coordinate of x, `grad` and `momentum` is the time
    rule: StepRule
    lr: Tensor | None  # 0-d, in float32 or float64 on the device of x; it multiplies both rates
