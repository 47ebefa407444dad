"""The structural probes of Hewitt and Manning (2019) and Chen et al. (2021)."""

import math

import torch
from torch import Tensor, nn

import hyperbolic
from hyperbolic.probes.errors import InputError, check_count
from hyperbolic.probes.structural import defaults
from hyperbolic.probes.structural.head import Head
from hyperbolic.probes.structural.names import find_task
from hyperbolic.probes.structural.probe import Probe
from hyperbolic.probes.structural.spaces import Ball

PROBES = POINCARE, EUCLIDEAN, CLIPPED = "poincare", "euclidean", "euclidean-clipped"
EPS = 1e-5
CLIP_RADIUS = math.atanh(1 - EPS)
_INITIAL_RANGE = 0.05
_MOST_RANK = 16_384


def check_rank_and_curvature(rank: int, curvature: float) -> None:
    check_count("the rank", rank, _MOST_RANK)
    if not 0 < curvature < math.inf:
        raise InputError(f"the curvature option is c in -c, and must be above 0, got {curvature}")


def first_weights(
    rows: int, rank: int, generator: torch.Generator | None, scale: float = 1.0
) -> nn.Parameter:
    bound = _INITIAL_RANGE * scale
    return nn.Parameter(torch.empty(rows, rank).uniform_(-bound, bound, generator=generator))


class StructuralProbe(Probe):
    """Maps word vectors to points whose squared distances are path lengths in the syntax tree
    (task "distance"), or whose squared distances from the origin are depths (task "depth").

    `curvature` is the Poincaré probe's c, and sets the clipped Euclidean probe's radius to match.
    `initial_scale` multiplies the range in which P starts.
    """

    def __init__(
        self,
        width: int,
        rank: int = defaults.RANK,
        kind: str = defaults.PROBE,
        task: str = defaults.TASK,
        *,
        curvature: float = defaults.CURVATURE,
        initial_scale: float = defaults.INITIAL_SCALE,
        generator: torch.Generator | None = None,
    ) -> None:
        super().__init__()
        if kind not in PROBES:
            raise InputError(f"the probe must be one of {', '.join(PROBES)}, got {kind!r}")
        if isinstance(find_task(task), Head):
            raise InputError("a head probe has two maps: `train` and `sweep` make one")
        check_rank_and_curvature(rank, curvature)
        self.kind, self.task, self.curvature, self.width = kind, task, curvature, width
        self.projection = first_weights(width, rank, generator, initial_scale)  # P
        self.transform = None if kind == EUCLIDEAN else first_weights(rank, rank, generator)  # Q

    @property
    def c(self) -> float:
        """The `c` of the space that the points lie in."""
        return self.curvature if self.kind == POINCARE else 0.0

    @property
    def space(self) -> Ball:  # type: ignore[override]
        return Ball(self.c)

    def forward(self, vectors: Tensor) -> Tensor:
        """(..., width) -> (..., rank). Euclidean points are halved: at c = 0, d is 2|x - y|."""
        v = vectors @ self.projection
        if self.transform is None:
            return v / 2
        if self.kind == POINCARE:
            return hyperbolic.mobius_matvec(self.transform, v, c=self.c, eps=EPS, tangent=True)
        radius = CLIP_RADIUS / math.sqrt(self.curvature)
        length: Tensor = v.norm(dim=-1, keepdim=True)
        return (v * (radius / 2) / length.clamp(min=radius)).matmul(self.transform.T)
