"""The definition of the search for nearest neighbours."""

import math
from functools import partial

import torch
from torch import Tensor

from hyperbolic.kernels.reference import pairs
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
