"""Shows how to write a custom probe with a custom space.

The probe is the radial-basis probe of White et al. (2021), "A non-linear structural probe". To
train it, run this command from the folder above this one:

    hyperbolic train --treebank UD_English-EWT --model google-bert/bert-base-cased --layer 7 \\
        --probe examples.radial_basis:RadialBasisProbe --out runs/radial
"""

import torch
from torch import Tensor, nn

from hyperbolic import probes


class RadialBasis(probes.Space):
    """A space in which d² = 2 - 2 exp(-|x - y|² / 2). The probe divides its points by σ."""

    def squared_distances(self, x: Tensor, y: Tensor) -> Tensor:
        # The distance in `Ball(0)` is 2|x - y|, so a quarter of its square is |x - y|².
        euclidean = probes.Ball(0).squared_distances(x, y) / 4
        return -2 * torch.expm1(-euclidean / 2)


class RadialBasisProbe(probes.Probe):
    """A linear map B from word vectors (..., width) to points (..., rank) in `RadialBasis`."""

    def __init__(self, width: int, rank: int) -> None:
        super().__init__()
        self.space = RadialBasis()
        self.B = nn.Parameter(torch.empty(width, rank).uniform_(-0.05, 0.05))
        # The gradient vanishes for points that are much more than σ apart. With this σ, word
        # vectors of unit variance start less than σ apart.
        self.sigma = 0.05 * (width * rank) ** 0.5

    def forward(self, vectors: Tensor) -> Tensor:
        return vectors @ self.B / self.sigma
