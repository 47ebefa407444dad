"""Layers on the ball. Each takes `c` as a number, or as a `Curvature` that layers may share.

No parameter's validity depends on c, so a learned curvature cannot leave a point outside its ball.
"""

import math
from importlib import import_module
from types import ModuleType
from typing import Any

import torch
from torch import Tensor, nn
from typing_extensions import Self  # which torch requires

import hyperbolic
from hyperbolic._core import checks
from hyperbolic.curvature import Curvature

__all__ = ["BallEmbedding", "Curvature", "MobiusLinear", "PrototypeClassifier"]


class _OnBall(nn.Module):
    def __init__(self, c: float | Curvature) -> None:
        super().__init__()
        if isinstance(c, Tensor):
            raise TypeError("c must be a number, or to learn it a Curvature, but got a tensor")
        if not isinstance(c, Curvature):
            checks.curvature_value(c)
        self.curvature = c

    @property
    def c(self) -> float | Tensor:
        return self.curvature() if isinstance(self.curvature, Curvature) else self.curvature


class MobiusLinear(_OnBall):
    """(weight ⊗ x) ⊕ expmap0(bias), from (..., in) to (..., out). Any optimiser works.

    With `tangent`, the input is an ordinary feature vector, taken as tangent at the origin.
    """

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        *,
        c: float | Curvature = 1.0,
        eps: float | None = None,
        tangent: bool = False,
    ) -> None:
        super().__init__(c)
        self.in_features, self.out_features = in_features, out_features
        self.eps, self.tangent = eps, tangent
        self.weight = nn.Parameter(torch.empty(out_features, in_features))
        self.bias = nn.Parameter(torch.empty(out_features)) if bias else None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        nn.init.kaiming_uniform_(self.weight, a=math.sqrt(5))  # as nn.Linear
        if self.bias is not None:
            nn.init.zeros_(self.bias)

    def forward(self, x: Tensor) -> Tensor:
        c, eps = self.c, self.eps
        out = hyperbolic.mobius_matvec(self.weight, x, c=c, eps=eps, tangent=self.tangent)
        if self.bias is None:
            return out
        return hyperbolic.mobius_add(out, hyperbolic.expmap0(self.bias, c=c, eps=eps), c=c, eps=eps)

    def extra_repr(self) -> str:
        return f"{self.in_features}, {self.out_features}, bias={self.bias is not None}"


def _geoopt() -> ModuleType:
    return import_module("hyperbolic.geoopt")  # an extra, which only the embedding needs


class _WeightOnBall(_OnBall):
    """A layer whose `weight` is always geoopt's parameter on the unit ball."""

    def __new__(cls, *arguments: Any, **options: Any) -> Self:
        _geoopt()  # Unpickling the weight imports geoopt itself, which may need ours to come first.
        return super().__new__(cls)

    def _keep_on_ball(self) -> None:
        """torch makes plain parameters as it loads, converts or assigns. An optimiser would take
        such a weight for Euclidean, and step out of the ball.
        """
        if type(weight := self._parameters.get("weight")) is nn.Parameter:
            geoopt = _geoopt()
            weight.__class__ = geoopt.ManifoldParameter  # in place, so that ties to it hold
            with torch.device("cpu"):  # It is no submodule, so nothing would move it off "meta".
                vars(weight)["manifold"] = geoopt.PoincareBall()

    def register_parameter(self, name: str, param: nn.Parameter | None) -> None:
        super().register_parameter(name, param)
        self._keep_on_ball()

    def _apply(self, *arguments: Any, **options: Any) -> Self:
        super()._apply(*arguments, **options)  # type: ignore[no-untyped-call]
        self._keep_on_ball()
        return self

    def _load_from_state_dict(self, *arguments: Any, **options: Any) -> None:
        super()._load_from_state_dict(*arguments, **options)
        self._keep_on_ball()


class BallEmbedding(_WeightOnBall):
    """A table of points, to be trained with geoopt's optimisers (the sparse ones if `sparse`).

    `weight` lies in the unit ball, and a lookup scales it to the ball of c.
    """

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        *,
        c: float | Curvature = 1.0,
        sparse: bool = False,
        init_radius: float = 1e-3,
    ) -> None:
        super().__init__(c)
        if c == 0:
            raise ValueError("c must be > 0: for flat space, use torch.nn.Embedding")
        if not 0 <= init_radius < 1:
            raise ValueError(f"init_radius must be at least 0 and below 1, got {init_radius}")
        self.num_embeddings, self.embedding_dim = num_embeddings, embedding_dim
        self.sparse, self.init_radius = sparse, init_radius
        self.weight = nn.Parameter(torch.empty(num_embeddings, embedding_dim))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        bound = self.init_radius / math.sqrt(max(self.embedding_dim, 1))
        nn.init.uniform_(self.weight, -bound, bound)

    def forward(self, indices: Tensor) -> Tensor:
        points, c = nn.functional.embedding(indices, self.weight, sparse=self.sparse), self.c
        return points if isinstance(c, float | int) and c == 1 else points * c**-0.5

    def extra_repr(self) -> str:
        return f"{self.num_embeddings}, {self.embedding_dim}, sparse={self.sparse}"


class PrototypeClassifier(_OnBall):
    """Logits (..., classes) for points (..., in): minus their distances to one point per class.

    The prototypes are stored as tangent vectors at the origin, so any optimiser works.
    """

    def __init__(
        self,
        in_features: int,
        classes: int,
        *,
        c: float | Curvature = 1.0,
        squared: bool = False,
        temperature: float = 1.0,
    ) -> None:
        super().__init__(c)
        if not temperature > 0:
            raise ValueError(f"temperature must be > 0, got {temperature}")
        self.in_features, self.classes = in_features, classes
        self.squared, self.temperature = squared, temperature
        self.weight = nn.Parameter(torch.empty(classes, in_features))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        nn.init.normal_(self.weight, std=0.1 / math.sqrt(max(self.in_features, 1)))

    @property
    def prototypes(self) -> Tensor:
        return hyperbolic.expmap0(self.weight, c=self.c)

    def forward(self, x: Tensor) -> Tensor:
        checks.points("x", x, "(..., in)")
        rows = x.reshape(math.prod(x.shape[:-1]), x.shape[-1])
        distances = hyperbolic.cdist(rows, self.prototypes, c=self.c, squared=self.squared)
        return distances.view(*x.shape[:-1], self.classes) / -self.temperature

    def extra_repr(self) -> str:
        return f"{self.in_features}, {self.classes}"
