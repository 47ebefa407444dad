"""Defines the Lorentz probe, a control that has the Poincaré probe's curvature without its clip."""

import torch
from torch import Tensor

from hyperbolic import lorentz
from hyperbolic.probes.structural import defaults, recipe
from hyperbolic.probes.structural.probes.classic import ProjectionProbe
from hyperbolic.probes.structural.spaces import Hyperboloid
from hyperbolic.probes.vectors.products import project

LORENTZ = "lorentz"


class LorentzProbe(ProjectionProbe):
    """The structural probe on the hyperboloid, which maps `h` to `lorentz.expmap0(2 Q hP)`.

    With the same P and Q, it gives the same distances as the Poincaré probe wherever that probe
    clips nothing. Its task is "distance" unless you set the attribute `task`.

    Args:
        width: The width of the word vectors.
        rank: The number of space coordinates of the points.
        loss: "softmax", which is the default, or "l1".
        curvature: The hyperboloid has the curvature minus this.
        initial_scale: A factor on the initial size of P.
        generator: The source of P's initial values. By default it is torch's global one.

    Attributes:
        projection: The matrix P, of shape (width, rank).
        transform: The matrix Q, of shape (rank, rank).

    Example:
        >>> import torch
        >>> from hyperbolic import probes
        >>> probes.LorentzProbe(width=32, rank=8)(torch.ones(5, 32)).shape
        torch.Size([5, 8])
    """

    def __init__(
        self,
        width: int,
        rank: int = defaults.RANK,
        *,
        loss: str | None = None,
        curvature: float = defaults.CURVATURE,
        initial_scale: float = defaults.INITIAL_SCALE,
        generator: torch.Generator | None = None,
    ) -> None:
        super().__init__()
        self.space: Hyperboloid = Hyperboloid(curvature)
        self.start_multiplier = initial_scale
        self._make_maps(width, rank, True, generator)
        self.set_loss(loss)

    @property
    def curvature(self) -> float:  # type: ignore[override]
        """The `c` of the hyperboloid."""
        return self.space.c

    def high_rank_recipe(self) -> recipe.MapRecipe:
        return recipe.LORENTZ_MAP

    def forward(self, vectors: Tensor) -> Tensor:
        """Map word vectors to points on the hyperboloid.

        Args:
            vectors: Word vectors of shape (..., width).

        Returns:
            The space coordinates of the points, of shape (..., rank).
        """
        assert self.transform is not None
        tangents = project(vectors, self.projection) @ (2 * self.transform.T)
        return lorentz.expmap0(tangents, c=self.space.c)
