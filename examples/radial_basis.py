"""The radial-basis probe of White et al. (2021), "A non-linear structural probe".

From the folder above this one:

    hyperbolic train --treebank UD_English-EWT --model google-bert/bert-base-cased --layer 7 \\
        --probe examples.radial_basis:RadialBasisProbe --out runs/radial
"""

import torch
from torch import Tensor, nn

from hyperbolic import probes


class RadialBasis(probes.Space):
    """d² = 2 - 2 exp(-|x - y|² / 2σ²), with σ taken into the points."""

    def squared_distances(self, x: Tensor, y: Tensor) -> Tensor:
        gaps = probes.Ball(0).squared_distances(x, y) / 4  # There, d is 2|x - y|.
        return -2 * torch.expm1(-gaps / 2)


class RadialBasisProbe(probes.Probe):
    def __init__(self, width: int, rank: int) -> None:
        super().__init__()
        self.space = RadialBasis()
        self.B = nn.Parameter(torch.empty(width, rank).uniform_(-0.05, 0.05))
        # Far beyond σ there is no gradient, so words of unit variance start within it.
        self.sigma = 0.05 * (width * rank) ** 0.5

    def forward(self, vectors: Tensor) -> Tensor:
        return vectors @ self.B / self.sigma
