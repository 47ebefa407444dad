"""The definitions of the two ops behind the layers: squared norms, and the Poincaré last step.

Both take their points as (items, width, positions), with the coordinates in the middle.
"""

import math

import torch
from torch import Tensor

from hyperbolic.kernels.reference import ball, hyperboloid
from hyperbolic.kernels.reference.parts import Computation, Part

# csrc/formulas/poincare_output.h repeats these limits. Distances are in units of 1 / sqrt(c).
SHORTEST_ROW2 = 2.0**-120  # This is added to a row's squared norm, so that a row of 0 can learn.
FARTHEST_PLANE = 300.0  # A plane is no farther from the origin, so that its cosh can be squared.
LARGEST_EXPONENT = 40.0  # A point at this distance is beyond the ceiling of every dtype.
LONGEST_DISTANCE = 2.0**40  # Up to here, float64 can subtract two distances to within 1e-3.

_SINH = [1 / math.factorial(2 * k + 1) for k in range(7)]  # the series of sinh(z) / z in z²


def squared_norms(x: Tensor, c: Tensor) -> Computation:
    part = Part(lambda x, c: c * (x * x).sum(1))
    return Computation((x, c), (x.shape[0], x.shape[2]), torch.float64, [part])


def _sinh_ratio(square: Tensor) -> Tensor:
    """Return sinh(z) / z from z², with true derivatives at 0."""
    length = (square + (square == 0)).sqrt() * (square != 0)
    return ball.ratio_of(torch.sinh, _SINH, ball.Size(square, length), square.new_ones(()))


def _cosh(square: Tensor) -> Tensor:
    """Return cosh(z) from z², as 1 + 2 sinh²(z / 2)."""
    return 1 + 0.5 * square * _sinh_ratio(square / 4) ** 2


def _shifted(v: Tensor, c: Tensor) -> Tensor:
    """Shorten all the distances of a point alike, if their sinh could overflow.

    The point then lies at the ceiling, where only its direction counts, and that stays the same.
    """
    if v.shape[1] == 0:
        return v
    exponents = (c.sqrt() * v.abs()).detach().clamp(max=LONGEST_DISTANCE)
    shift = exponents.amax(1, keepdim=True) - LARGEST_EXPONENT
    root_c = torch.where(shift > 0, c, 1).sqrt()
    shortened = ((root_c * v.abs()).clamp(max=LONGEST_DISTANCE) - shift).clamp(min=0)
    return torch.where(shift > 0, v.sign() * shortened / root_c, v)


def poincare_output(
    x: Tensor, zz: Tensor, weight_norm2: Tensor, bias: Tensor | None, c: Tensor,
    tangent: bool, ceiling: float,
) -> Computation:  # fmt: skip
    def compute(
        product: Tensor, zz: Tensor, weight_norm2: Tensor, bias: Tensor | None, c: Tensor
    ) -> Tensor:
        # On the hyperboloid, the input has `stretch` times its coordinates, and this height.
        zz, length = zz[:, None], (weight_norm2[:, None] + SHORTEST_ROW2).sqrt()
        stretch = 2 * _sinh_ratio(4 * zz) if tangent else 2 / ball.inside(1 - zz)
        height = _cosh(4 * zz) if tangent else stretch - 1

        # This is sinh(sqrt(c) d) / sqrt(c), where d is the signed distance from an output's plane.
        sinh = stretch * product / length
        if bias is not None:
            limit, given = (FARTHEST_PLANE * c.rsqrt()).detach(), 2 * bias[:, None]
            offset = given.detach().clamp(-limit, limit) + (given - given.detach())
            square = c * offset * offset
            sinh = sinh * _cosh(square) - height * offset * _sinh_ratio(square)

        # In one dimension, the hyperboloid's maps at the origin are asinh and sinh.
        v = 2 * length * hyperboloid.log0(sinh[..., None], c)[..., 0]
        w = hyperboloid.exp0(_shifted(v, c)[..., None], c)[..., 0]
        point = hyperboloid.to_ball(w.mT, c)
        return (point + (ball.cap(point, c, ceiling) - point).detach()).mT

    return Computation((x, zz, weight_norm2, bias, c), x.shape, x.dtype, [Part(compute)])
