"""Defines the structural probes of Hewitt and Manning (2019) and Chen et al. (2021)."""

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
from hyperbolic.probes.structural.tasks.losses import LOSSES
from hyperbolic.probes.vectors.products import project

CLASSIC_PROBES = POINCARE, EUCLIDEAN, CLIPPED = "poincare", "euclidean", "euclidean-clipped"
EPS = 1e-5  # The Poincaré probe keeps its points within 1 - EPS of the ball's radius.
# At a curvature of 1, `expmap0` takes a tangent vector of this length to that limit.
CLIP_RADIUS = math.atanh(1 - EPS)
_MAX_RANK = 16_384


def check_rank_and_curvature(rank: int, curvature: float) -> None:
    """Raise `InputError` unless the rank is in range and the curvature is positive and finite."""
    check_count("the rank", rank, _MAX_RANK)
    if not 0 < curvature < math.inf:
        raise InputError(f"the curvature option is c in -c, and must be above 0, got {curvature}")


class ProjectionProbe(Probe):
    """A probe that multiplies a word vector by a matrix P, and then perhaps by a square matrix Q.

    P starts Gaussian, and Q as a multiple of the identity.
    """

    curvature: float
    projection: nn.Parameter  # This is P, of shape (width, rank).
    transform: nn.Parameter | None  # This is Q, of shape (rank, rank).

    @abstractmethod
    def high_rank_recipe(self) -> MapRecipe:
        """Return the recipe of this kind of probe at high ranks and a curvature of 1."""

    def _make_maps(
        self, width: int, rank: int, has_transform: bool, generator: torch.Generator | None
    ) -> None:
        """Create P and Q, sized for vectors of unit variance until `scale_start` sees real ones."""
        check_rank_and_curvature(rank, self.curvature)
        self.width, self.projection = width, nn.Parameter(torch.empty(width, rank))
        self.transform = nn.Parameter(torch.eye(rank)) if has_transform else None
        start = self._recipe()
        std = self.start_multiplier * start.length / math.sqrt(max(width, 1) * rank)
        with torch.no_grad():
            self.projection.normal_(std=std, generator=generator)
            if self.transform is not None:
                self.transform.mul_(start.transform)

    def scale_start(self, vectors: Tensor) -> None:
        """Scale P, in place, so that the median length of `hP` is the one that the recipe gives.

        Args:
            vectors: A sample of the training vectors `h`, of shape (words, width).
        """
        length = typical_length(vectors.to(self.projection) @ self.projection)
        self.projection.mul_(self.start_multiplier * self._recipe().length / length)
        if self.transform is not None and LOSSES[self.loss_name].has_softmax:
            self.transform.mul_(self._recipe().softmax_transform_factor)

    def learning_rates(self, vectors: Tensor) -> Mapping[str, Rate]:
        """Choose the learning rates and weight decays of P and Q by the recipe.

        Args:
            vectors: A sample of the training vectors, of shape (words, width).

        Returns:
            The `Rate` of `projection`, and that of `transform` if the probe has one.
        """
        maps, task = self._recipe(), self.get_task().recipe
        peak = task.rate_factor * maps.rate / typical_length(vectors)
        rates = {"projection": Rate(peak, task.decay * maps.decay_factor)}
        if self.transform is not None:
            transform_rate = maps.transform_rate or task.transform_rate
            rates["transform"] = Rate(transform_rate * math.sqrt(self.curvature))
        return rates

    def _recipe(self) -> MapRecipe:
        """Return the recipe for this probe's rank and curvature.

        The clip radius is proportional to 1 / √c, so P's size and learning rate are divided by √c.
        Q is multiplied by √c, which keeps the size of the product the same.
        """
        maps = recipe.at_rank(self.high_rank_recipe(), rank=self.projection.shape[1])
        sqrt_c = 1 if self.transform is None else math.sqrt(self.curvature)
        return maps._replace(
            length=maps.length / sqrt_c, rate=maps.rate / sqrt_c, transform=maps.transform * sqrt_c
        )


class StructuralProbe(ProjectionProbe):
    """The Euclidean, the clipped Euclidean or the Poincaré structural probe.

    It maps word vectors to points whose squared distances follow the paths in the syntax tree, or
    whose squared distances from the origin are depths in that tree.

    Args:
        width: The width of the word vectors.
        rank: The number of dimensions of the points.
        kind: "poincare", "euclidean" or "euclidean-clipped".
        task: "distance", "depth", or the name of a custom task as `package.module:Class`.
        loss: For the distance task, "softmax", which is the default, or "l1".
        curvature: The Poincaré probe's ball has the curvature minus this. The clipped Euclidean
            probe takes the same clip radius as that probe, and the Euclidean probe ignores it.
        initial_scale: A factor on the initial size of P.
        generator: The source of P's initial values. By default it is torch's global one.

    Attributes:
        projection: The matrix P, of shape (width, rank).
        transform: The matrix Q, of shape (rank, rank). The Euclidean probe has None.

    Raises:
        InputError: If an option is out of range, the loss does not apply to the task, or the task
            is the head task.

    Example:
        >>> import torch
        >>> from hyperbolic import probes
        >>> probe = probes.StructuralProbe(width=32, rank=8, kind="poincare")
        >>> points = probe(torch.ones(5, 32))
        >>> points.shape, probe.predict(points).shape
        (torch.Size([5, 8]), torch.Size([5, 5]))
    """

    def __init__(
        self,
        width: int,
        rank: int = defaults.RANK,
        kind: str = defaults.PROBE,
        task: str = defaults.TASK,
        *,
        loss: str | None = None,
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
        self.set_loss(loss)

    def high_rank_recipe(self) -> MapRecipe:
        flat = recipe.CLIPPED_MAP if self.kind == CLIPPED else recipe.EUCLIDEAN_MAP
        return recipe.POINCARE_MAP if self.kind == POINCARE else flat

    @property
    def c(self) -> float:
        """The `c` of the points' space, which is `curvature` for the Poincaré probe and else 0."""
        return self.curvature if self.kind == POINCARE else 0.0

    @property
    def space(self) -> Ball:  # type: ignore[override]
        """The space of the points, which is `Ball(c)`."""
        return Ball(self.c)

    def forward(self, vectors: Tensor) -> Tensor:
        """Map word vectors to points in `space`.

        The Euclidean probes halve their points, because the distance in `Ball(0)` is 2|x - y|.

        Args:
            vectors: Word vectors of shape (..., width).

        Returns:
            Points of shape (..., rank).
        """
        v = project(vectors, self.projection)
        if self.transform is None:
            return v / 2
        if self.kind == POINCARE:
            return hyperbolic.mobius_matvec(self.transform, v, c=self.c, eps=EPS, tangent=True)
        radius = CLIP_RADIUS / math.sqrt(self.curvature)
        length: Tensor = v.norm(dim=-1, keepdim=True)
        return (v * (radius / 2) / length.clamp(min=radius)).matmul(self.transform.T)
