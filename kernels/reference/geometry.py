"""The two formulas that the pairwise ops need from a geometry. Its origin is the zero vector."""

from typing import NamedTuple, Protocol

from torch import Tensor

from hyperbolic.kernels.reference import ball, hyperboloid


class Points(NamedTuple):
    coordinates: Tensor  # (..., D)
    scale: Tensor  # (..., 1), from `Formulas.scale`


class Formulas(Protocol):
    def scale(self, x: Tensor, c: Tensor) -> Tensor:
        """Return the number (..., 1) that all pairs of a point share. It is 1 at the origin."""

    def distance(self, x: Points, y: Points, c: Tensor, squared: bool) -> Tensor:
        """Return the distances (..., 1) between aligned points, which broadcast."""


class Ball(NamedTuple):
    """The Poincaré ball, where a point's scale is its margin, 1 - c|x|²."""

    floored: bool

    def scale(self, x: Tensor, c: Tensor) -> Tensor:
        return 1 - c * ball.norm2(x)

    def distance(self, x: Points, y: Points, c: Tensor, squared: bool) -> Tensor:
        margins = ball.inside(x.scale, self.floored) * ball.inside(y.scale, self.floored)
        return ball.distance(x.coordinates - y.coordinates, margins, c, squared)


class Hyperboloid:
    """The hyperboloid, where a point's scale is its height, sqrt(1 + c|x|²)."""

    def scale(self, x: Tensor, c: Tensor) -> Tensor:
        return hyperboloid.height(x, c)

    def distance(self, x: Points, y: Points, c: Tensor, squared: bool) -> Tensor:
        offset = hyperboloid.offset(x.coordinates, x.scale, y.coordinates, y.scale, c)
        return hyperboloid.distance_from_origin(offset.at_origin, c, squared)


def formulas_of(geometry: str, floored: bool = False) -> Formulas:
    return Ball(floored) if geometry == "ball" else Hyperboloid()
