"""Layers on the ball and the hyperboloid. `c` is a number, or a `Curvature` that layers may share.

No parameter's validity depends on c, so a learned curvature cannot leave a point outside its ball.
"""

import math
from contextlib import AbstractContextManager, nullcontext
from importlib import import_module
from types import ModuleType
from typing import Any

import torch
from torch import Tensor, nn
from typing_extensions import Self  # which torch requires

import hyperbolic
from hyperbolic import lorentz
from hyperbolic._core import checks, modes
from hyperbolic._core.asinh import distance_from_sinh
from hyperbolic._core.composed import checked_curvature
from hyperbolic.curvature import Curvature
from hyperbolic.kernels.interface import Geometry, working_dtype
from hyperbolic.kernels.reference import ball, hyperboloid

__all__ = [
    "BallEmbedding",
    "Curvature",
    "HyperplaneClassifier",
    "LorentzEmbedding",
    "LorentzLinear",
    "MobiusLinear",
    "PrototypeClassifier",
]


class _Curved(nn.Module):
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


class MobiusLinear(_Curved):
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


class _WeightOnBall(_Curved):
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


class PrototypeClassifier(_Curved):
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


def _check_input(x: Tensor, in_features: int, weight: Tensor) -> None:
    checks.points("x", x, "(..., in)")
    checks.alike("the layer's weight", weight, x)
    if x.shape[-1] != in_features:
        raise ValueError(f"x must have shape (..., {in_features}), got {tuple(x.shape)}")


def _with_height(x: Tensor, c: Tensor) -> Tensor:
    """x after sqrt(c) times its time, which unlike the time itself is finite at c = 0."""
    return torch.cat([hyperboloid.height(x.double(), c).to(x.dtype), x], -1)


def _may_round(sinh: Tensor, c: Tensor, x: Tensor) -> bool:
    """Whether float32 will do, and can hold these numbers and their products."""
    if x.dtype == torch.float64 or not modes.is_readable(sinh) or not sinh.numel():
        return False
    least, most = sinh.detach().aminmax()
    return bool((least > -(2.0**60)) & (most < 2.0**60) & (c < 2.0**60))


class HyperplaneClassifier(_Curved):
    """Logits (..., classes) for points (..., in): their signed distances to a hyperplane per class.

    A class's plane is at right angles to the line through the origin along its row of `weight`,
    which points to the positive side. Its `bias` is the signed distance of the origin. Any
    optimiser works. Shimizu et al. (2021) multiply these logits by the lengths of the rows.
    """

    def __init__(
        self,
        in_features: int,
        classes: int,
        *,
        c: float | Curvature = 1.0,
        space: Geometry = "ball",
    ) -> None:
        super().__init__(c)
        checks.choice("space", space, ("ball", "lorentz"))
        self.in_features, self.classes, self.space = in_features, classes, space
        self.weight = nn.Parameter(torch.empty(classes, in_features))
        self.bias = nn.Parameter(torch.empty(classes))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        nn.init.normal_(self.weight, std=1 / math.sqrt(max(self.in_features, 1)))
        nn.init.zeros_(self.bias)

    def _normals(self, c: Tensor) -> Tensor:
        """(classes, 1 + in). Each, times a point with its height, is sinh(sqrt(c) d) / sqrt(c)."""
        weight = self.weight.double()
        length = ball.size(weight).length
        direction = weight / (length + (length == 0))  # A row of zeros can still learn.
        sinh = lorentz.expmap0(self.bias.double().unsqueeze(-1), c=c)
        return torch.cat([sinh, hyperboloid.height(sinh, c) * direction], -1)

    def forward(self, x: Tensor) -> Tensor:
        _check_input(x, self.in_features, self.weight)
        # In float64, since the product cancels for a point near a plane.
        c, points = checked_curvature(self.c, x), x.double()
        if self.space == "ball":
            points = lorentz.from_ball(points, c=c)
        sinh = nn.functional.linear(_with_height(points, c), self._normals(c))
        dtype, may_round = working_dtype(x), _may_round(sinh, c, x)
        if may_round and not c.requires_grad:  # whose gradient would underflow in float32
            return distance_from_sinh(sinh, c, dtype)
        # On a line, logmap0 is that function too. It is slower, and takes numbers of any size.
        logits = lorentz.logmap0(sinh.unsqueeze(-1), c=c).squeeze(-1).to(dtype)
        if not may_round:
            return logits
        # Training and inference get the same bits.
        return distance_from_sinh(sinh.detach(), c.detach(), dtype) + (logits - logits.detach())

    def extra_repr(self) -> str:
        return f"{self.in_features}, {self.classes}, space={self.space!r}"


def _without_autocast(device: torch.device) -> AbstractContextManager[Any]:
    return nullcontext() if device.type == "meta" else torch.autocast(device.type, enabled=False)


class LorentzLinear(_Curved):
    """From points (..., in) of the hyperboloid to points (..., out). Any optimiser works.

    The result's space coordinates are an affine map of all of x's coordinates. `weight` is
    (out, 1 + in), and its first column multiplies sqrt(c) times the time.
    """

    def __init__(
        self, in_features: int, out_features: int, bias: bool = True, *, c: float | Curvature = 1.0
    ) -> None:
        super().__init__(c)
        self.in_features, self.out_features = in_features, out_features
        self.weight = nn.Parameter(torch.empty(out_features, 1 + in_features))
        self.bias = nn.Parameter(torch.empty(out_features)) if bias else None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """As nn.Linear, except that the origin starts out mapped to the origin."""
        bound = 1 / math.sqrt(max(self.in_features, 1))
        nn.init.uniform_(self.weight, -bound, bound)
        nn.init.zeros_(self.weight[:, 0])
        if self.bias is not None:
            nn.init.zeros_(self.bias)

    def forward(self, x: Tensor) -> Tensor:
        _check_input(x, self.in_features, self.weight)
        c, dtype = checked_curvature(self.c, x), working_dtype(x)
        bias = None if self.bias is None else self.bias.to(dtype)
        with _without_autocast(x.device):
            out = nn.functional.linear(_with_height(x.to(dtype), c), self.weight.to(dtype), bias)
        return out.to(x.dtype)

    def extra_repr(self) -> str:
        return f"{self.in_features}, {self.out_features}, bias={self.bias is not None}"


class LorentzEmbedding(_Curved):
    """A table of points of the hyperboloid of c. Any optimiser works (a sparse one if `sparse`).

    `weight` holds their space coordinates, which are those of a point whatever c is.
    """

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        *,
        c: float | Curvature = 1.0,
        sparse: bool = False,
    ) -> None:
        super().__init__(c)
        self.num_embeddings, self.embedding_dim, self.sparse = num_embeddings, embedding_dim, sparse
        self.weight = nn.Parameter(torch.empty(num_embeddings, embedding_dim))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        bound = 1e-3 / math.sqrt(max(self.embedding_dim, 1))
        nn.init.uniform_(self.weight, -bound, bound)

    def forward(self, indices: Tensor) -> Tensor:
        return nn.functional.embedding(indices, self.weight, sparse=self.sparse)

    def extra_repr(self) -> str:
        return f"{self.num_embeddings}, {self.embedding_dim}, sparse={self.sparse}"
