"""Layers on the ball and the hyperboloid. `c` is a number, or a `Curvature` that layers may share.

No parameter's validity depends on c, so a learned curvature cannot leave a point outside its ball.
"""

import math
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn

import hyperbolic
from hyperbolic import lorentz
from hyperbolic._core import checks, modes
from hyperbolic._ops.asinh import distance_from_sinh
from hyperbolic._ops.composed import checked_curvature
from hyperbolic.curvature import Curvature, Curved
from hyperbolic.embeddings import BallEmbedding, LorentzEmbedding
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


class _Clipping(Curved):
    """A layer whose points are clipped to radius (1 - eps) / sqrt(c) if it is given an `eps`."""

    def __init__(self, c: float | Curvature, eps: float | None) -> None:
        super().__init__(c)
        self.eps = eps
        self._clips_by_default = False

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Earlier releases clipped at geoopt's radii by default. Their pickles keep that clip."""
        super().__setstate__(state)  # type: ignore[no-untyped-call]
        if state.get("_clips_by_default", True) and state.get("eps") is None:
            self.eps = 1e-5 if next(self.parameters()).dtype == torch.float64 else 4e-3
        self._clips_by_default = False


class MobiusLinear(_Clipping):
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
        super().__init__(c, eps)
        self.in_features, self.out_features, self.tangent = in_features, out_features, tangent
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


class PrototypeClassifier(_Clipping):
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
        eps: float | None = None,
    ) -> None:
        super().__init__(c, eps)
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
        return hyperbolic.expmap0(self.weight, c=self.c, eps=self.eps)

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


class HyperplaneClassifier(Curved):
    """Logits (..., classes) for points (..., in): their signed distances to a hyperplane per class.

    A class's plane is at right angles to the line through the origin along its row of `weight`,
    which points to the positive side. Its `bias` is the signed distance of the origin. Any
    optimiser works. Shimizu et al.'s (2021) logits are these times twice the lengths of the rows.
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


class LorentzLinear(Curved):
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
        # transformers has `nn.init` skip a weight that it loaded, but a slice would lose that mark.
        if not getattr(self.weight, "_is_hf_initialized", False):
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
