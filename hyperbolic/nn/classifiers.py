"""Classifiers, which map points to logits: by distances to prototypes, or to hyperplanes."""

import math

import torch
from torch import Tensor, nn

from hyperbolic import lorentz
from hyperbolic._core import checks, modes
from hyperbolic._ops import cdist, rows
from hyperbolic._ops.asinh import distance_from_sinh
from hyperbolic._ops.composed import checked_curvature
from hyperbolic.curvature import Curvature, Curved
from hyperbolic.kernels.interface import Geometry, working_dtype
from hyperbolic.kernels.reference import ball, hyperboloid
from hyperbolic.nn._common import ClippingLayer, check_input, with_height


class PrototypeClassifier(ClippingLayer):
    """A classifier on the Poincaré ball, which learns one point for each class: its prototype.

    A logit is minus the distance to a prototype, divided by the temperature. The prototypes are
    stored as tangent vectors at the origin, so any optimiser works.

    Args:
        in_features: The width of the input points.
        classes: The number of classes.
        c: Minus the curvature: a number that is at least 0, or a `Curvature`.
        squared: Whether to use the squared distance in place of the distance.
        temperature: The number by which the distances are divided, above 0.
        eps: If it is given, the prototypes are clipped to radius `(1 - eps) / sqrt(c)`.

    Attributes:
        weight: The prototypes' tangent vectors, `(classes, in_features)`.

    Example:
        >>> import hyperbolic
        >>> head = hyperbolic.nn.PrototypeClassifier(8, 3)
        >>> head(head.prototypes).argmax(-1)  # Each prototype is nearest to itself.
        tensor([0, 1, 2])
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
        """Draw the prototypes at random, near the origin."""
        nn.init.normal_(self.weight, std=0.1 / math.sqrt(max(self.in_features, 1)))

    @property
    def prototypes(self) -> Tensor:
        """The prototypes as points of the ball, `(classes, in_features)`."""
        eps = checks.margin_if_given(self.eps)
        return rows.apply("expmap0", {"u": self.weight}, self.c, -1, "ball", eps)

    def forward(self, x: Tensor) -> Tensor:
        """Return the logits of the points.

        Args:
            x: Points of the ball, `(..., in_features)`.

        Returns:
            The logits, `(..., classes)`. They are float64 for float64 points, and else float32.
        """
        checks.points("x", x, "(..., in)")
        distances = cdist.all_pairs(rows.as_rows(x), self.prototypes, self.c, "ball", self.squared)
        return distances.view(*x.shape[:-1], self.classes) / -self.temperature

    def extra_repr(self) -> str:
        return f"{self.in_features}, {self.classes}"


def _fits_float32(sinh: Tensor, c: Tensor, x: Tensor) -> bool:
    """Return whether the logits are float32, and that dtype can hold sinh, c and their products."""
    if x.dtype == torch.float64 or not modes.is_readable(sinh) or not sinh.numel():
        return False
    least, most = sinh.detach().aminmax()
    return bool((least > -(2.0**60)) & (most < 2.0**60) & (c < 2.0**60))


class HyperplaneClassifier(Curved):
    """A classifier whose logits are the signed distances to one hyperplane for each class.

    A class's plane is at right angles to the line through the origin along its row of `weight`.
    The parameters are Euclidean, so any optimiser works. Times `2 * weight.norm(dim=-1)`, the
    logits are those of Shimizu et al. (2021), whose `z` is `weight` and whose `r` is `-bias / 2`.

    Args:
        in_features: The width of the input points.
        classes: The number of classes.
        c: Minus the curvature: a number that is at least 0, or a `Curvature`.
        space: Where the input points lie: `"ball"`, or `"lorentz"` for the hyperboloid.

    Attributes:
        weight: The planes' normals, `(classes, in_features)`, which point to the positive side.
        bias: The signed distance of the origin from each plane, `(classes,)`.

    Example:
        >>> import torch, hyperbolic
        >>> head = hyperbolic.nn.HyperplaneClassifier(2, 2)
        >>> _ = head.load_state_dict({"weight": torch.eye(2), "bias": torch.zeros(2)})
        >>> head(torch.tensor([0.5, 0.0])).detach()  # The point lies on the second plane.
        tensor([1.0986, 0.0000])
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
        """Draw planes through the origin at random."""
        nn.init.normal_(self.weight, std=1 / math.sqrt(max(self.in_features, 1)))
        nn.init.zeros_(self.bias)

    def _normals(self, c: Tensor) -> Tensor:
        """Return the planes' normals on the hyperboloid, (classes, 1 + in_features).

        The product of a normal and `with_height(x)` is sinh(sqrt(c) d) / sqrt(c), where d is the
        signed distance of x from that plane.
        """
        weight = self.weight.double()
        length = ball.size(weight).length
        direction = weight / (length + (length == 0))  # A row of zeros can still learn.
        sinh = lorentz.expmap0(self.bias.double().unsqueeze(-1), c=c)
        return torch.cat([sinh, hyperboloid.height(sinh, c) * direction], -1)

    def forward(self, x: Tensor) -> Tensor:
        """Return the logits of the points.

        Args:
            x: Points of the layer's `space`, `(..., in_features)`.

        Returns:
            The logits, `(..., classes)`. They are float64 for float64 points, and else float32.
        """
        check_input(x, self.in_features, self.weight)
        # The product is taken in float64, since it cancels for a point near a plane.
        c, points = checked_curvature(self.c, x), x.double()
        if self.space == "ball":
            points = lorentz.from_ball(points, c=c)
        sinh = nn.functional.linear(with_height(points, c), self._normals(c))
        dtype, fits_float32 = working_dtype(x), _fits_float32(sinh, c, x)
        if fits_float32 and not c.requires_grad:  # c's gradient would underflow in float32.
            return distance_from_sinh(sinh, c, dtype)
        # In one dimension, logmap0 computes the same function as distance_from_sinh. It is slower,
        # but takes numbers of any size.
        logits = lorentz.logmap0(sinh.unsqueeze(-1), c=c).squeeze(-1).to(dtype)
        if not fits_float32:
            return logits
        # The value comes from the float32 path and the gradient from the float64 one, so that
        # training and inference get the same bits.
        return distance_from_sinh(sinh.detach(), c.detach(), dtype) + (logits - logits.detach())

    def extra_repr(self) -> str:
        return f"{self.in_features}, {self.classes}, space={self.space!r}"
