"""The control that has the Poincaré probe's curvature, and not its clip."""

import torch
from torch import Tensor

from hyperbolic import lorentz
from hyperbolic.probes.structural import defaults, recipe
from hyperbolic.probes.structural.probes.classic import ProjectionProbe
from hyperbolic.probes.structural.spaces import Hyperboloid
from hyperbolic.probes.vectors.products import project

LORENTZ = "lorentz"


class LorentzProbe(ProjectionProbe):
    """`lorentz.expmap0(2 Q hP)`. Where nothing is clipped, the Poincaré probe has its distances."""

    def __init__(
        self,
        width: int,
        rank: int = defaults.RANK,
        *,
        curvature: float = defaults.CURVATURE,
        initial_scale: float = defaults.INITIAL_SCALE,
        generator: torch.Generator | None = None,
    ) -> None:
        super().__init__()
        self.space: Hyperboloid = Hyperboloid(curvature)
        self.start_multiplier = initial_scale
        self._make_maps(width, rank, True, generator)

    @property
    def curvature(self) -> float:  # type: ignore[override]
        return self.space.c

    def usual_recipe(self) -> recipe.MapRecipe:
        return recipe.LORENTZ_MAP

    def forward(self, vectors: Tensor) -> Tensor:
        assert self.transform is not None
        tangents = project(vectors, self.projection) @ (2 * self.transform.T)
        return lorentz.expmap0(tangents, c=self.space.c)
