"""Linear layers, which map points to points: two for the ball, and one for the hyperboloid."""

import math

import torch
from torch import Tensor, nn

from hyperbolic._core.checks import margin_if_given
from hyperbolic._core.settings import settings
from hyperbolic._ops import mobius_matvec, rows
from hyperbolic._ops.poincare_output import poincare_output
from hyperbolic._ops.squared_norms import squared_norms
from hyperbolic._ops.strict import after_checking
from hyperbolic.curvature import Curvature, Curved, as_tensor
from hyperbolic.nn._common import (
    ClippingLayer,
    check_input,
    follows_autocast,
    for_product,
    reset_planes,
)


class MobiusLinear(ClippingLayer):
    """A linear layer on the Poincaré ball, which computes `(weight ⊗ x) ⊕ expmap0(bias)`.

    Its parameters are Euclidean, so any optimiser works.

    Args:
        in_features: The width of the input points.
        out_features: The width of the output points.
        bias: Whether the layer has a bias.
        c: Minus the curvature: a number that is at least 0, or a `Curvature`.
        eps: If it is given, the points are clipped to radius `(1 - eps) / sqrt(c)`.
        tangent: Whether the input is an ordinary feature vector, which is taken as a tangent vector
            at the origin. This saves a call of `expmap0`, and the rounding of its result.

    Attributes:
        weight: The matrix, `(out_features, in_features)`.
        bias: A tangent vector at the origin, `(out_features,)`, or None.

    Example:
        >>> import torch, hyperbolic
        >>> layer = hyperbolic.nn.MobiusLinear(8, 4, tangent=True)
        >>> points = layer(torch.ones(5, 8))
        >>> points.shape, bool(points.norm(dim=-1).max() < 1)
        (torch.Size([5, 4]), True)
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
        """Draw the weight as `torch.nn.Linear` does, and set the bias to 0."""
        nn.init.kaiming_uniform_(self.weight, a=math.sqrt(5))
        if self.bias is not None:
            nn.init.zeros_(self.bias)

    def forward(self, x: Tensor) -> Tensor:
        """Apply the layer.

        Args:
            x: Points of the ball, `(..., in_features)`, or with `tangent` any vectors.

        Returns:
            Points of the ball, `(..., out_features)`.
        """
        check_input(x, self.in_features, self.weight)
        c, eps = self.c, margin_if_given(self.eps)
        out = mobius_matvec.multiply(self.weight, x, c, eps, self.tangent)
        if self.bias is None:
            return out
        shift = rows.apply("expmap0", {"u": self.bias}, c, -1, "ball", eps)
        return rows.apply("mobius_add", {"x": out, "y": shift}, c, -1, "ball", eps)

    def extra_repr(self) -> str:
        return f"{self.in_features}, {self.out_features}, bias={self.bias is not None}"


class PoincareLinear(Curved):
    """The fully connected layer of Shimizu et al. (2021), on the Poincaré ball.

    Each output has a hyperplane, at right angles to the line through the origin along its row of
    `weight`. The layer multiplies the signed distance of `x` from that plane by twice the row's
    length. The result is the point that has these distances from the coordinate planes. At `c = 0`
    that is `2 * (x @ weight.T - bias * weight.norm(dim=-1))`. The parameters are Euclidean, so any
    optimiser works.

    Args:
        in_features: The width of the input points.
        out_features: The width of the output points.
        bias: Whether the layer has a bias. Without one, the planes pass through the origin.
        c: Minus the curvature: a number that is at least 0, or a `Curvature`.

    Attributes:
        weight: The planes' normals, `(out_features, in_features)`. It is the paper's `Z`.
        bias: Half of each plane's signed distance from the origin, `(out_features,)`, or None. It
            is the paper's `r`.

    Example:
        >>> import torch, hyperbolic
        >>> layer = hyperbolic.nn.PoincareLinear(2, 2, bias=False)
        >>> _ = layer.load_state_dict({"weight": torch.eye(2) / 2})  # This is the identity.
        >>> layer(torch.tensor([0.3, -0.5])).detach()
        tensor([ 0.3000, -0.5000])
    """

    def __init__(
        self, in_features: int, out_features: int, bias: bool = True, *, c: float | Curvature = 1.0
    ) -> None:
        super().__init__(c)
        self.in_features, self.out_features = in_features, out_features
        self.weight = nn.Parameter(torch.empty(out_features, in_features))
        self.bias = nn.Parameter(torch.empty(out_features)) if bias else None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draw planes through the origin at random, with rows of about the length 1/2."""
        reset_planes(self.weight, self.bias)

    def forward(self, x: Tensor) -> Tensor:
        """Apply the layer. Its matrix product follows autocast, and the rest does not.

        Args:
            x: Points of the ball, `(..., in_features)`.

        Returns:
            Points of the ball, `(..., out_features)`, in the dtype of `x`.
        """
        check_input(x, self.in_features, self.weight)
        c = self.c  # A number must stay one, since a CUDA graph refuses a tensor on the CPU.
        if settings.strict:
            c = after_checking(as_tensor(c, x), "ball", x=x)
        points, weight = for_product(x), for_product(self.weight)
        zz = squared_norms(points, c, -1)
        product = nn.functional.linear(points, weight)
        return poincare_output(
            product, zz, weight, self.bias, c, dim=-1, tangent=False, dtype=x.dtype
        )

    def extra_repr(self) -> str:
        return f"{self.in_features}, {self.out_features}, bias={self.bias is not None}"


class LorentzLinear(Curved):
    """A linear layer on the hyperboloid.

    The result is the point with the space coordinates `weight @ [sqrt(c) time(x), x] + bias`. The
    parameters are Euclidean, so any optimiser works.

    Args:
        in_features: The number of space coordinates of the input points.
        out_features: The number of space coordinates of the output points.
        bias: Whether the layer has a bias.
        c: Minus the curvature: a number that is at least 0, or a `Curvature`.

    Attributes:
        weight: The matrix, `(out_features, 1 + in_features)`. Its first column is for the time.
        bias: The bias, `(out_features,)`, or None.

    Example:
        >>> import torch, hyperbolic
        >>> layer = hyperbolic.nn.LorentzLinear(8, 2)
        >>> layer(torch.zeros(8)).tolist()  # A new layer maps the origin to the origin.
        [0.0, 0.0]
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
        """Draw the weight as `torch.nn.Linear` does, but zero the time's column and the bias."""
        bound = 1 / math.sqrt(max(self.in_features, 1))
        nn.init.uniform_(self.weight, -bound, bound)
        # transformers flags each weight that it has loaded, and makes `nn.init` skip those. A slice
        # of a weight does not carry the flag, so it is checked here.
        if not getattr(self.weight, "_is_hf_initialized", False):
            nn.init.zeros_(self.weight[:, 0])
        if self.bias is not None:
            nn.init.zeros_(self.bias)

    def forward(self, x: Tensor) -> Tensor:
        """Apply the layer. Its matrix product follows autocast.

        Args:
            x: Points of the hyperboloid, `(..., in_features)`.

        Returns:
            Points of the hyperboloid, `(..., out_features)`. They have the dtype of `x`, or under
            autocast the dtype that `torch.nn.Linear` would give.
        """
        check_input(x, self.in_features, self.weight)
        points, weight = for_product(x), for_product(self.weight)
        bias = None if self.bias is None else for_product(self.bias)
        height = (1 + squared_norms(points, self.c, -1)).sqrt()
        out = nn.functional.linear(torch.cat([height.to(points.dtype), points], -1), weight, bias)
        return out if follows_autocast(x) else out.to(x.dtype)

    def extra_repr(self) -> str:
        return f"{self.in_features}, {self.out_features}, bias={self.bias is not None}"
