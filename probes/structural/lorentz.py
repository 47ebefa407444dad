"""The control that has the Poincaré probe's curvature, and not its clip."""

import torch
from torch import Tensor

from hyperbolic import lorentz
from hyperbolic.probes.structural import defaults
from hyperbolic.probes.structural.classic import check_rank_and_curvature, first_weights
from hyperbolic.probes.structural.probe import Probe
from hyperbolic.probes.structural.spaces import Hyperboloid

LORENTZ = "lorentz"


class LorentzProbe(Probe):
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
        check_rank_and_curvature(rank, curvature)
        self.space: Hyperboloid = Hyperboloid(curvature)
        self.width = width
        self.projection = first_weights(width, rank, generator, initial_scale)  # P
        self.transform = first_weights(rank, rank, generator)  # Q

    def forward(self, vectors: Tensor) -> Tensor:
        return lorentz.expmap0(vectors @ self.projection @ (2 * self.transform.T), c=self.space.c)
