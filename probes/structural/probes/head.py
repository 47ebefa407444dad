"""Defines the probe for the head task, which combines two probes of any one kind."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from hyperbolic.probes.structural.probes.base import Probe
from hyperbolic.probes.structural.recipe import Rate, typical_length
from hyperbolic.probes.structural.spaces import Space
from hyperbolic.probes.structural.tasks import Roles
from hyperbolic.probes.vectors.products import project


class HeadProbe(Probe):
    """A probe that places each word twice, once as a dependent and once as a head.

    It also learns a point for the root, the softmax's temperature, and a linear classifier of the
    relations.

    Args:
        as_dependent: The probe that places a word as a dependent.
        as_head: The probe that places a word as a head.
        width: The width of the word vectors.
        relations: The number of relations that the classifier chooses among.
    """

    def __init__(self, as_dependent: Probe, as_head: Probe, width: int, relations: int) -> None:
        super().__init__()
        self.as_dependent, self.as_head = as_dependent, as_head
        # The root is learned as a word vector for `as_head`, so its point is valid in any space.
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
        """Map word vectors (..., n, width) to the points and logits that the head task scores."""
        return Roles(
            self.as_dependent(vectors),
            self.as_head(vectors),
            self.as_head(self.root),
            self.log_temperature.exp(),
            project(vectors, self.relation_weight.T) + self.relation_bias,
        )
