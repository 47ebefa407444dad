"""Batch normalisation, as a layer for both geometries. `_ops/batch_norm.py` does its work."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from hyperbolic._core import checks
from hyperbolic._ops.batch_norm import along_geodesic, batch_norm
from hyperbolic._ops.rows import checked_dim
from hyperbolic.curvature import Curvature, Curved, as_tensor
from hyperbolic.kernels.interface import Geometry, working_dtype


class BatchNorm(Curved):
    """Moves a batch's midpoint to a learned point, and scales its spread to a learned number.

    A point `x` becomes `bias ⊕ (weight / (deviation + eps) ⊗ (-mean ⊕ x))`. In training, `mean` is
    the midpoint of all points in the batch, and `deviation` is their mean distance from it.
    Gradients pass through both. In evaluation, the running statistics take their place.

    The bias and the running mean are space coordinates of the hyperboloid, even for the ball, where
    they stand for their `lorentz.to_ball`. So they are valid for any `c`, and any optimiser works.

    Args:
        features: The number of coordinates of a point.
        c: Minus the curvature: a number that is at least 0, or a `Curvature`.
        space: Where the points lie: "ball" or "lorentz".
        momentum: The fraction of the way, from 0 to 1, that the running statistics move towards
            those of each training batch. The running mean moves along the geodesic.
        eps: A number, at least 0, that is added to the deviation.
        dim: The dimension that holds the coordinates. For images it is 1.

    Attributes:
        weight: The results' mean distance from the bias, `(1,)`. It starts at 1.
        bias: The point to which the mean is moved, `(features,)`. It starts at the origin.
        running_mean: The running midpoint, `(features,)`. It starts at the origin.
        running_deviation: The running mean distance from the midpoint, `(1,)`. It starts at 1.

    Example:
        >>> import torch, hyperbolic
        >>> layer = hyperbolic.nn.BatchNorm(3, space="lorentz", dim=1)
        >>> images = layer(50 + torch.randn(8, 3, 4, 4))
        >>> round(hyperbolic.lorentz.dist0(images, dim=1).mean().item(), 3)
        1.0
    """

    running_mean: Tensor
    running_deviation: Tensor

    def __init__(
        self,
        features: int,
        *,
        c: float | Curvature = 1.0,
        space: Geometry = "ball",
        momentum: float = 0.1,
        eps: float = 1e-5,
        dim: int = -1,
    ) -> None:
        super().__init__(c)
        checks.choice("space", space, ("ball", "lorentz"))
        for name, value in ("momentum", momentum), ("eps", eps):
            if not checks.is_number(value):
                raise TypeError(f"{name} must be a number, got {type(value).__name__}")
        if features < 1:
            raise ValueError(f"features must be at least 1, got {features}")
        if not 0 <= momentum <= 1:
            raise ValueError(f"momentum must be from 0 to 1, got {momentum}")
        checks.non_negative("eps", eps)
        self.features, self.space, self.dim = features, space, dim
        self.momentum, self.eps = float(momentum), float(eps)
        self.weight, self.bias = nn.Parameter(torch.empty(1)), nn.Parameter(torch.empty(features))
        self.register_buffer("running_mean", torch.empty(features, dtype=working_dtype(self.bias)))
        self.register_buffer("running_deviation", self.running_mean.new_empty(1))
        self.reset_parameters()

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> "BatchNorm":
        """Keep the running statistics in float32 when the layer is cast to half precision.

        There a small step towards a batch's statistics would be rounded away, and they would stall.
        """
        before = self.running_mean, self.running_deviation
        super()._apply(fn, recurse)  # type: ignore[no-untyped-call]
        if self.running_mean.element_size() < 4:
            device = self.running_mean.device
            self.running_mean, self.running_deviation = (
                t.to(device, torch.float32) for t in before
            )
        return self

    def reset_running_stats(self) -> None:
        """Put the running mean at the origin, and set the running deviation to 1."""
        nn.init.zeros_(self.running_mean)
        nn.init.ones_(self.running_deviation)

    def reset_parameters(self) -> None:
        """Put the bias at the origin, set the weight to 1, and reset the running statistics."""
        self.reset_running_stats()
        nn.init.ones_(self.weight)
        nn.init.zeros_(self.bias)

    def forward(self, x: Tensor) -> Tensor:
        """Apply the layer. It computes in float64 and rounds once, even under autocast.

        Args:
            x: Points, in any shape that has `features` at `dim`. Training needs at least two.

        Returns:
            Points, with the shape, the dtype and the memory format of `x`.
        """
        self._check_input(x)
        c, given = as_tensor(self.c, x), None
        if not self.training:
            given = torch.cat([self.running_mean, self.running_deviation]).detach().double()
        out, used = batch_norm(x, self.weight, self.bias, c, given, self.eps, self.dim, self.space)
        if self.training and self.momentum > 0:
            self._track(used, c.detach())
        return out

    def _check_input(self, x: Tensor) -> None:
        checked_dim({"x": x}, self.dim)
        checks.alike("the layer's weight", self.weight, x)
        if x.shape[self.dim] != self.features:
            raise ValueError(
                f"x must have {self.features} features at dim {self.dim}, "
                f"but has shape {tuple(x.shape)}"
            )
        if self.training and x.numel() < 2 * self.features:
            raise ValueError(
                f"training needs at least 2 points for the batch's statistics, but x has shape "
                f"{tuple(x.shape)}; call eval() to use the running statistics"
            )

    def _track(self, statistics: Tensor, c: Tensor) -> None:
        """Move the running statistics towards those of a batch."""
        mean, deviation = self.running_mean, self.running_deviation
        mean.copy_(along_geodesic(mean.double(), statistics[:-1], self.momentum, c))
        deviation.lerp_(statistics[-1:].to(deviation.dtype), self.momentum)

    def extra_repr(self) -> str:
        return (
            f"{self.features}, space={self.space!r}, momentum={self.momentum}, eps={self.eps}, "
            f"dim={self.dim}"
        )
