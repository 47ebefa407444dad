"""The probe of the head task, made of two maps of any probe's kind."""

import torch
from torch import Tensor, nn

from hyperbolic.probes.structural.head import Roles
from hyperbolic.probes.structural.probe import Probe
from hyperbolic.probes.structural.spaces import Space


class HeadProbe(Probe):
    """One map places each word as a dependent, and the other as a head."""

    def __init__(self, as_dependent: Probe, as_head: Probe, width: int, relations: int) -> None:
        super().__init__()
        self.as_dependent, self.as_head = as_dependent, as_head
        # As a word vector that goes through the map, the root is a valid point in any space.
        self.root = nn.Parameter(torch.zeros(1, width))
        self.log_temperature = nn.Parameter(torch.zeros(()))
        self.relation_weight = nn.Parameter(torch.zeros(relations, width))
        self.relation_bias = nn.Parameter(torch.zeros(relations))

    @property
    def space(self) -> Space:  # type: ignore[override]
        return self.as_head.space

    def forward(self, vectors: Tensor) -> Roles:  # type: ignore[override]
        return Roles(
            self.as_dependent(vectors),
            self.as_head(vectors),
            self.as_head(self.root),
            self.log_temperature.exp(),
            nn.functional.linear(vectors, self.relation_weight, self.relation_bias),
        )
