"""The structural probes of Hewitt and Manning (2019) and Chen et al. (2021)."""

import math
from abc import abstractmethod
from collections.abc import Mapping

import torch
from torch import Tensor, nn

import hyperbolic
from hyperbolic.probes.errors import InputError, check_among, check_count
from hyperbolic.probes.structural import defaults, recipe
from hyperbolic.probes.structural.probes.base import Probe
from hyperbolic.probes.structural.recipe import MapRecipe, Rate, typical_length
from hyperbolic.probes.structural.spaces import Ball
from hyperbolic.probes.structural.tasks import Head, find_task
from hyperbolic.probes.vectors.products import project

CLASSIC_PROBES = POINCARE, EUCLIDEAN, CLIPPED = "poincare", "euclidean", "euclidean-clipped"
EPS = 1e-5
CLIP_RADIUS = math.atanh(1 - EPS)
_MOST_RANK = 16_384


def check_rank_and_curvature(rank: int, curvature: float) -> None:
    check_count("the rank", rank, _MOST_RANK)
    if not 0 < curvature < math.inf:
        raise InputError(f"the curvature option is c in -c, and must be above 0, got {curvature}")


class ProjectionProbe(Probe):
    """A probe that multiplies a word vector by a matrix P, and then perhaps by a square matrix Q.

    P starts Gaussian, and Q as a multiple of the identity.
    """

    curvature: float
    projection: nn.Parameter  # P, which is (width, rank)
    transform: nn.Parameter | None  # Q, which is (rank, rank)

    @abstractmethod
    def usual_recipe(self) -> MapRecipe:
        """Return the recipe of this kind of probe at high ranks and a curvature of 1."""

    def _make_maps(
        self, width: int, rank: int, has_transform: bool, generator: torch.Generator | None
    ) -> None:
        """Start the maps for vectors of unit variance, until training sees the real ones."""
        check_rank_and_curvature(rank, self.curvature)
        self.width, self.projection = width, nn.Parameter(torch.empty(width, rank))
        self.transform = nn.Parameter(torch.eye(rank)) if has_transform else None
        start = self._recipe()
        spread = self.start_multiplier * start.length / math.sqrt(max(width, 1) * rank)
        with torch.no_grad():
            self.projection.normal_(std=spread, generator=generator)
            if self.transform is not None:
                self.transform.mul_(start.transform)

    def scale_start(self, vectors: Tensor) -> None:
        length = typical_length(vectors.to(self.projection) @ self.projection)
        self.projection.mul_(self.start_multiplier * self._recipe().length / length)

    def learning_rates(self, vectors: Tensor) -> Mapping[str, Rate]:
        own, task = self._recipe(), self.get_task().recipe
        peak = task.rate_factor * own.rate / typical_length(vectors)
        rates = {"projection": Rate(peak, task.decay * own.decay_factor)}
        if self.transform is not None:
            transform_rate = own.transform_rate or task.transform_rate
            rates["transform"] = Rate(transform_rate * math.sqrt(self.curvature))
        return rates

    def _recipe(self) -> MapRecipe:
        """The clip's radius falls as 1 / √c. P follows it, and Q makes up for that."""
        own = recipe.at_rank(self.usual_recipe(), rank=self.projection.shape[1])
        root = 1 if self.transform is None else math.sqrt(self.curvature)
        return own._replace(
            length=own.length / root, rate=own.rate / root, transform=own.transform * root
        )


class StructuralProbe(ProjectionProbe):
    """Maps word vectors to points whose squared distances are path lengths in the syntax tree
    (task "distance"), or whose squared distances from the origin are depths (task "depth").

    `curvature` is the Poincaré probe's c, and sets the clipped Euclidean probe's radius to match.
    `initial_scale` multiplies the size at which P starts.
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
        check_among("the probe", [kind], CLASSIC_PROBES)
        if isinstance(find_task(task), Head):
            raise InputError("a head probe has two maps: `train` and `sweep` make one")
        self.kind, self.task = kind, task
        self.curvature, self.start_multiplier = curvature, initial_scale
        self._make_maps(width, rank, kind != EUCLIDEAN, generator)

    def usual_recipe(self) -> MapRecipe:
        flat = recipe.CLIPPED_MAP if self.kind == CLIPPED else recipe.EUCLIDEAN_MAP
        return recipe.POINCARE_MAP if self.kind == POINCARE else flat

    @property
    def c(self) -> float:
        """The `c` of the space that the points lie in."""
        return self.curvature if self.kind == POINCARE else 0.0

    @property
    def space(self) -> Ball:  # type: ignore[override]
        return Ball(self.c)

    def forward(self, vectors: Tensor) -> Tensor:
        """(..., width) -> (..., rank). Euclidean points are halved: at c = 0, d is 2|x - y|."""
        v = project(vectors, self.projection)
        if self.transform is None:
            return v / 2
        if self.kind == POINCARE:
            return hyperbolic.mobius_matvec(self.transform, v, c=self.c, eps=EPS, tangent=True)
        radius = CLIP_RADIUS / math.sqrt(self.curvature)
        length: Tensor = v.norm(dim=-1, keepdim=True)
        return (v * (radius / 2) / length.clamp(min=radius)).matmul(self.transform.T)
