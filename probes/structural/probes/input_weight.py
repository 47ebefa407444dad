"""Finds and scales the input weight of a custom probe, whose architecture is not known.

The input weight is the first one that multiplies the word vectors. Only its best size depends on
their length, so `Probe`'s default initialisation and learning rates treat only it specially.
"""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from hyperbolic.probes.structural import recipe

# The scale is searched by bisection of its base-2 exponent, from -32 to 32.
_MAX_EXPONENT, _BISECTIONS = 32.0, 14
# The Euclidean probe's points start at this distance from the origin.
POINT_LENGTH = recipe.EUCLIDEAN_MAP.length / 2
# This is the ratio of the learning rate to the root mean square of the weight's entries. The
# Euclidean probe has the same ratio at rank 64.
RATE_OVER_RMS = 0.2


def find_input_weight(probe: nn.Module, width: int) -> tuple[str, Tensor] | None:
    """Return the name and value of the first non-zero trainable matrix with a side of `width`.

    If there is no such matrix, return the first such vector, which a diagonal probe has. If there
    is neither, return None.
    """
    candidates = (
        (name, weight)
        for name, weight in probe.named_parameters()
        if width in weight.shape and weight.requires_grad and weight.any()
    )
    return min(candidates, key=lambda found: found[1].ndim < 2, default=None)


@torch.no_grad()
def scale_to_move(weight: Tensor, points: Callable[[], Tensor], distance: float) -> None:
    """Scale `weight` so that the median point lies `distance` from where a weight of zero puts it.

    `points` computes the probe's points with the current weight. If no scale reaches the distance,
    as in a probe that normalises its points, the weight stays as it is.
    """
    start = weight.clone()

    def points_at(scale: float) -> Tensor:
        weight.copy_(start * scale)
        return points()

    origin = points_at(0)

    def is_too_near(exponent: float) -> bool:
        return bool((points_at(2**exponent) - origin).norm(dim=-1).median() < distance)

    low, high = -_MAX_EXPONENT, _MAX_EXPONENT
    for _ in range(_BISECTIONS):
        middle = (low + high) / 2
        low, high = (middle, high) if is_too_near(middle) else (low, middle)
    is_reached = low > -_MAX_EXPONENT and high < _MAX_EXPONENT
    weight.copy_(start * 2**high if is_reached else start)
