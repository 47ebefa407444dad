"""The definition of `cone_angles`: each pair's `cone_energy`, for cones with no aperture."""

from functools import partial

from torch import Tensor

from hyperbolic.kernels.interface import working_dtype
from hyperbolic.kernels.reference import cones
from hyperbolic.kernels.reference.pairs import blocks, of_items
from hyperbolic.kernels.reference.parts import Computation, Part


def cone_angles(x: Tensor, y: Tensor, c: Tensor, geometry: str) -> Computation:
    def compute(items: slice, rows: slice, x: Tensor, y: Tensor, c: Tensor) -> Tensor:
        parents, children = x[:, rows, None], y[:, None]
        return cones.energy(parents, children, of_items(c, items), geometry, 0.0, 1.0)[..., 0]

    shape = x.shape[0], x.shape[1], y.shape[1]
    parts = [
        Part(partial(compute, items, rows), items, (items, rows))
        for items, rows in blocks(*shape, x.shape[2])
    ]
    return Computation((x, y, c), shape, working_dtype(x), parts)
