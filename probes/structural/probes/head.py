"""The probe of the head task, made of two maps of any probe's kind."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from hyperbolic.probes.structural.probes.base import Probe
from hyperbolic.probes.structural.recipe import Rate, typical_length
from hyperbolic.probes.structural.spaces import Space
from hyperbolic.probes.structural.tasks import Roles
from hyperbolic.probes.vectors.products import project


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

    def scale_start(self, vectors: Tensor) -> None:
        self.as_dependent.scale_start(vectors)
        self.as_head.scale_start(vectors)

    def learning_rates(self, vectors: Tensor) -> Mapping[str, Rate]:
        length = typical_length(vectors)
        rates = {
            f"{role}.{name}": rate
            for role, probe in (("as_dependent", self.as_dependent), ("as_head", self.as_head))
            for name, rate in probe.learning_rates(vectors).items()
        }
        return rates | {
            "root": Rate(1e-4 * length),
            "relation_weight": Rate(0.15 / length, decay=0.1),
            # A temperature that fell faster would undo the maps' weight decay.
            "log_temperature": Rate(1e-3),
        }

    def forward(self, vectors: Tensor) -> Roles:  # type: ignore[override]
        return Roles(
            self.as_dependent(vectors),
            self.as_head(vectors),
            self.as_head(self.root),
            self.log_temperature.exp(),
            project(vectors, self.relation_weight.T) + self.relation_bias,
        )
