"""Turns the weight of a `BallEmbedding` into a parameter that geoopt's optimisers recognise."""

from typing import Any

import geoopt
import torch
from torch import Tensor, nn

from hyperbolic.geoopt.manifolds import PoincareBall


def _unit_ball() -> PoincareBall:
    with torch.device("cpu"):  # It is not a submodule, so nothing would move it off "meta".
        return PoincareBall()


class BallWeight(geoopt.ManifoldParameter):
    """A parameter on the unit ball, whoever constructs it. Stored pickles name this class.

    Loaders such as accelerate's call a weight's class with new values alone, which geoopt's class
    takes for Euclidean. Copying and unpickling call it too, and geoopt's class refuses a float32
    point beyond geoopt's clip radius, where `hyperbolic.optim` may have put one.
    """

    def __new__(cls, data: Tensor, manifold: Any = None, requires_grad: bool = True) -> Any:
        weight: Any = nn.Parameter.__new__(cls, data.detach(), requires_grad)
        weight.manifold = _unit_ball() if manifold is None else manifold
        return weight


def make_ball_weight(weight: Tensor) -> None:
    """Turn a parameter into a `BallWeight`. This happens in place, so tied weights stay tied."""
    if type(weight) in {nn.Parameter, geoopt.ManifoldParameter}:
        weight.__class__ = BallWeight
        if not isinstance(getattr(weight, "manifold", None), geoopt.Stereographic):
            vars(weight)["manifold"] = _unit_ball()
