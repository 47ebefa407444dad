"""Points of either geometry, placed by their distances, for the ops that are written in PyTorch."""

import math
from typing import NamedTuple

import torch
from torch.func import functional_call
from torch.nn.functional import normalize

import hyperbolic
from hyperbolic import lorentz
from tests.ops.exact import dot, mp, scaled
from tests.ops.samples import points

MODULES = {"ball": hyperbolic, "lorentz": lorentz}
WIDTH = 3
# The curvature, and a distance from the origin in units of `Place.unit`.
NEAR = [(0, 1e-20), (0, 1.5), (1e-9, 1.5), (0.3, 1e-20), (1, 0.02), (0.3, 1.5), (1e4, 3), (1, 7)]


class Place(NamedTuple):
    geometry: str
    dtype: torch.dtype
    c: float
    radius: float

    @property
    def unit(self):
        return self.c**-0.5 if self.c >= 0.1 else 1

    @property
    def slack(self):
        """What the contract multiplies float64's bounds by."""
        if self.dtype != torch.float64:
            return 1
        height = math.cosh(self.c**0.5 * self.radius * self.unit)
        return max(1, (height if self.geometry == "lorentz" else (1 + height) / 2) / 1000)

    def centre(self):
        """On the hyperboloid, in float64."""
        tangent = points(WIDTH, dtype=torch.float64, radius=self.radius * self.unit)
        return lorentz.expmap(torch.zeros_like(tangent), tangent, c=self.c)

    def step(self, start, length, angle):
        """From a point of the hyperboloid, at `angle` to the outward direction."""
        outward, aside = normalize(start, dim=0, eps=0), torch.randn_like(start)
        aside = normalize(aside - (aside @ outward) * outward, dim=0)
        height = (1 + self.c * start @ start).sqrt()
        direction = math.cos(angle) * height * outward + math.sin(angle) * aside
        return lorentz.expmap(start, length * min(self.radius, 1) * self.unit * direction, c=self.c)

    def rounded(self, x):
        """Points of the hyperboloid, in this geometry and dtype."""
        return (lorentz.to_ball(x, c=self.c) if self.geometry == "ball" else x).to(self.dtype)

    def curvature(self):
        return torch.tensor(self.c, dtype=torch.float64)


def as_function(layer):
    """A layer as a function of x, its weight, its bias and c."""

    def op(x, weight, bias, c):
        layer.curvature = c
        return functional_call(layer, {"weight": weight, "bias": bias}, x)

    return op


def lifted(x, c, geometry):
    """In mpmath: a point's space coordinates on the hyperboloid, and sqrt(c) times its time."""
    space = scaled(2 / (1 - c * dot(x, x)), x) if geometry == "ball" else x
    return space, mp.sqrt(1 + c * dot(space, space))


def rows(flat, width=WIDTH):
    return [flat[at : at + width] for at in range(0, len(flat), width)]


def of_every_size(dtype):
    """From the tiniest points to the largest that the ops take: alike, opposite and apart."""
    exponents = {torch.float32: [-44, -20, 0, 5, 8, 12, 16, 20, 38]}.get(
        dtype, [-300, -160, -20, 0, 8, 16, 40, 100, 149]
    )
    sizes = torch.tensor([0, *(10.0**e for e in exponents)], dtype=torch.float64)
    direction = points(1, WIDTH, dtype=torch.float64, radius=1)
    directions = torch.cat([direction, -direction, torch.eye(WIDTH)[:2]])
    return (sizes[:, None, None] * directions).flatten(0, 1).to(dtype)
