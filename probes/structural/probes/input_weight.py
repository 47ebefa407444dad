"""The default start and learning rate of a user's probe, whose layout is not known.

Only the matrix that first meets the word vectors depends on their length, so only it is scaled.
"""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from hyperbolic.probes.structural import recipe

_WIDEST_EXPONENT, _BISECTIONS = 32.0, 14
# The Euclidean probe's points start at this distance from the origin.
POINT_LENGTH = recipe.EUCLIDEAN_MAP.length / 2
# The learning rate over the spread of the weights. The Euclidean probe has this one at rank 64.
RATE_OVER_SPREAD = 0.2


def find_input_weight(probe: nn.Module, width: int) -> tuple[str, Tensor] | None:
    """Return the first trainable matrix that has a side of `width` and is not all zeros.

    A probe that has none may have such a vector, as a diagonal probe does.
    """
    fitting = (
        (name, weight)
        for name, weight in probe.named_parameters()
        if width in weight.shape and weight.requires_grad and weight.any()
    )
    return min(fitting, key=lambda found: found[1].ndim < 2, default=None)


@torch.no_grad()
def scale_to_move(weight: Tensor, points: Callable[[], Tensor], distance: float) -> None:
    """Scale `weight` so that the median point lies `distance` from where a weight of zero puts it.

    A probe may normalise its points, so that no scale does that. Then the weight stays as it is.
    """
    start = weight.clone()

    def points_at(scale: float) -> Tensor:
        weight.copy_(start * scale)
        return points()

    origin = points_at(0)

    def is_too_near(exponent: float) -> bool:
        return bool((points_at(2**exponent) - origin).norm(dim=-1).median() < distance)

    low, high = -_WIDEST_EXPONENT, _WIDEST_EXPONENT
    for _ in range(_BISECTIONS):
        middle = (low + high) / 2
        low, high = (middle, high) if is_too_near(middle) else (low, middle)
    is_reached = low > -_WIDEST_EXPONENT and high < _WIDEST_EXPONENT
    weight.copy_(start * 2**high if is_reached else start)
