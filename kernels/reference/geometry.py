"""All that the pair ops know of a geometry. In each, the zero vector is the origin."""

from typing import NamedTuple, Protocol

from torch import Tensor

from hyperbolic.kernels.interface import Space
from hyperbolic.kernels.reference import ball, hyperboloid


class Points(NamedTuple):
    coordinates: Tensor  # (..., D)
    scale: Tensor  # (..., 1), from `Geometry.scale`


class Geometry(Protocol):
    def scale(self, x: Tensor, c: Tensor) -> Tensor:
        """The number that all pairs of a point share: (..., D) -> (..., 1). 1 at the origin."""

    def distance(self, x: Points, y: Points, c: Tensor, squared: bool) -> Tensor:
        """Between aligned points, which broadcast: (..., 1)."""


class Ball(NamedTuple):
    """The Poincaré ball, where a point's scale is its margin."""

    floored: bool

    def scale(self, x: Tensor, c: Tensor) -> Tensor:
        return 1 - c * ball.norm2(x)

    def distance(self, x: Points, y: Points, c: Tensor, squared: bool) -> Tensor:
        margins = ball.inside(x.scale, self.floored) * ball.inside(y.scale, self.floored)
        return ball.distance(x.coordinates - y.coordinates, margins, c, squared)


class Hyperboloid:
    """The hyperboloid, where a point's scale is its height."""

    def scale(self, x: Tensor, c: Tensor) -> Tensor:
        return hyperboloid.height(x, c)

    def distance(self, x: Points, y: Points, c: Tensor, squared: bool) -> Tensor:
        offset = hyperboloid.offset(x.coordinates, x.scale, y.coordinates, y.scale, c)
        return hyperboloid.distance_from_origin(offset.at_origin, c, squared)


def geometry_of(space: Space) -> Geometry:
    return Ball(space.floored) if space.geometry == "ball" else Hyperboloid()
