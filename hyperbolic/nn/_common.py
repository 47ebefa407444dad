"""The base class and the helpers that the layers share."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from hyperbolic._core import checks
from hyperbolic.curvature import Curvature, Curved
from hyperbolic.kernels.interface import working_dtype


class ClippingLayer(Curved):
    """A layer on the ball, which clips its points to radius (1 - eps) / sqrt(c) if `eps` is set."""

    def __init__(self, c: float | Curvature, eps: float | None) -> None:
        super().__init__(c)
        self.eps = eps
        self._clips_by_default = False

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Restore a pickled or copied layer.

        In a state that lacks the key `_clips_by_default`, an `eps` that is None or absent stands
        for geoopt's margin in the layer's dtype. In a state that has the key, it means no clip.
        """
        super().__setstate__(state)  # type: ignore[no-untyped-call]
        if state.get("_clips_by_default", True) and state.get("eps") is None:
            self.eps = checks.clip_margin(None, next(self.parameters()))
        self._clips_by_default = False


def check_input(x: Tensor, in_features: int, weight: Tensor) -> None:
    """Check that x holds points of the layer's width, which can be used with its weight."""
    checks.points("x", x, "(..., in)")
    checks.alike("the layer's weight", weight, x)
    if x.shape[-1] != in_features:
        raise ValueError(f"x must have shape (..., {in_features}), got {tuple(x.shape)}")


def follows_autocast(x: Tensor) -> bool:
    """Return whether autocast chooses the dtype of a product with x."""
    return not x.is_meta and torch.is_autocast_enabled(x.device.type)


def for_product(x: Tensor) -> Tensor:
    """Return a factor of a product, with half precision widened unless autocast is to choose."""
    return x if follows_autocast(x) else x.to(working_dtype(x))


def reset_planes(weight: Tensor, bias: Tensor | None) -> None:
    """Draw the planes of a Poincaré layer through the origin, with rows of about the length 1/2.

    With that length an output equals the distance from its plane, so that a deep network neither
    collapses to the origin nor runs to the boundary.
    """
    nn.init.normal_(weight, std=0.5 / math.sqrt(max(math.prod(weight.shape[1:]), 1)))
    if bias is not None:
        nn.init.zeros_(bias)
