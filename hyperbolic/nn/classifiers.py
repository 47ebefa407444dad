"""Classifiers, which map points to logits: by distances to prototypes, or to hyperplanes."""

import math

import torch
from torch import Tensor, nn

from hyperbolic import lorentz
from hyperbolic._core import checks
from hyperbolic._ops import cdist, rows
from hyperbolic._ops.composed import checked_curvature
from hyperbolic._ops.float64 import planes
from hyperbolic._ops.float64.combination import Coefficients, combine
from hyperbolic._ops.strict import after_checking
from hyperbolic.curvature import Curvature, Curved
from hyperbolic.kernels.interface import Geometry
from hyperbolic.nn._common import ClippingLayer, check_input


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
        check_input(x, self.in_features, self.weight)
        distances = cdist.all_pairs(rows.as_rows(x), self.prototypes, self.c, "ball", self.squared)
        return distances.view(*x.shape[:-1], self.classes) / -self.temperature

    def extra_repr(self) -> str:
        return f"{self.in_features}, {self.classes}"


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
        """Return the planes' normals on the hyperboloid, (classes, 1 + in_features)."""

        def formula(norm2: Tensor, sinh: Tensor, c: Tensor) -> Coefficients:
            norm2 = norm2 + (norm2 == 0)  # A row of zeros can still learn.
            return Coefficients([(1 + c * sinh * sinh).sqrt() / norm2.sqrt()], sinh)

        sinh = lorentz.expmap0(self.bias.double().unsqueeze(-1), c=c)
        return combine(formula, [self.weight], [sinh, c], torch.float64)

    def forward(self, x: Tensor) -> Tensor:
        """Return the logits of the points.

        Args:
            x: Points of the layer's `space`, `(..., in_features)`.

        Returns:
            The logits, `(..., classes)`. They are float64 for float64 points, and else float32.
        """
        check_input(x, self.in_features, self.weight)
        # The product is taken in float64, since it cancels for a point near a plane.
        c = checked_curvature(self.c, x)
        if self.space == "ball":
            c = after_checking(c, "ball", x=x)
        logits = planes.distances(rows.as_rows(x), self._normals(c), c, self.space)
        return logits.view(*x.shape[:-1], self.classes)

    def extra_repr(self) -> str:
        return f"{self.in_features}, {self.classes}, space={self.space!r}"
