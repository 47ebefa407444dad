"""The definitions of the search for nearest neighbours, and of the distances to those it found."""

import math
from functools import partial

import torch
from torch import Tensor

from hyperbolic.kernels.interface import working_dtype
from hyperbolic.kernels.reference import pairs
from hyperbolic.kernels.reference.geometry import formulas_of
from hyperbolic.kernels.reference.parts import Computation, Part


def nearest_first(distances: Tensor) -> Tensor:
    """Return the order of the last dimension, with NaN last, even if its sign bit is set."""
    return distances.detach().nan_to_num(math.inf, math.inf).argsort(dim=-1, stable=True)


def nearest(x: Tensor, y: Tensor, c: Tensor, geometry: str, k: int) -> Computation:
    def compute(part: Part, *inputs: Tensor) -> Tensor:
        return nearest_first(part.compute(*inputs))[..., :k]

    distances = pairs.cdist(x, y, c, geometry, squared=False, floored=False)
    parts = [part._replace(compute=partial(compute, part)) for part in distances.parts]
    return Computation(distances.inputs, (*x.shape[:2], k), torch.int64, parts)


def indexed_dist(x: Tensor, y: Tensor, indices: Tensor, c: Tensor, geometry: str) -> Computation:
    def compute(items: slice, rows: slice, x: Tensor, y: Tensor, c: Tensor) -> Tensor:
        found = y[torch.arange(len(y), device=y.device)[:, None, None], indices[items, rows]]
        c = pairs.of_items(c, items)
        return pairs.distances(x[:, rows, None], found, c, formulas_of(geometry))

    batch, count, k = indices.shape
    parts = [
        Part(partial(compute, items, rows), items, (items, rows))
        for items, rows in pairs.blocks(batch, count, k, x.shape[2])
    ]
    return Computation((x, y, c), indices.shape, working_dtype(x), parts)
