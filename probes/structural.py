"""The structural probes of Hewitt and Manning (2019) and Chen et al. (2021)."""

import math

import torch
from torch import Tensor, nn

import hyperbolic
from hyperbolic.probes.errors import InputError

PROBES = ("poincare", "euclidean", "euclidean-clipped")
TASKS = ("distance", "depth")
EPS = 1e-5
CLIP_RADIUS = math.atanh(1 - EPS)
_INITIAL_RANGE = 0.05
_MOST_RANK = 16_384


def check_probe(kind: str, task: str, rank: int, curvature: float) -> None:
    if kind not in PROBES:
        raise InputError(f"the probe must be one of {', '.join(PROBES)}, got {kind!r}")
    if task not in TASKS:
        raise InputError(f"the task must be one of {', '.join(TASKS)}, got {task!r}")
    if not 1 <= rank <= _MOST_RANK:
        raise InputError(f"the rank must be at least 1 and at most {_MOST_RANK}, got {rank}")
    if not 0 < curvature < math.inf:
        raise InputError(f"the curvature option is c in -c, and must be above 0, got {curvature}")


class StructuralProbe(nn.Module):
    """Maps word vectors to points whose squared distances are path lengths in the syntax tree
    (task "distance"), or whose squared distances from the origin are depths (task "depth").

    `curvature` is the Poincaré probe's c, and sets the clipped Euclidean probe's radius to match.
    """

    def __init__(
        self,
        width: int,
        rank: int = 64,
        kind: str = "poincare",
        task: str = "distance",
        *,
        curvature: float = 1.0,
        generator: torch.Generator | None = None,
    ) -> None:
        super().__init__()
        check_probe(kind, task, rank, curvature)
        self.kind, self.task, self.curvature = kind, task, curvature

        def matrix(rows: int) -> nn.Parameter:
            bound = _INITIAL_RANGE
            return nn.Parameter(
                torch.empty(rows, rank).uniform_(-bound, bound, generator=generator)
            )

        self.projection = matrix(width)  # P
        self.transform = None if kind == "euclidean" else matrix(rank)  # Q

    @property
    def c(self) -> float:
        """The `c` of the space that the points lie in."""
        return self.curvature if self.kind == "poincare" else 0.0

    def check_width(self, width: int) -> None:
        if width != len(self.projection):
            raise InputError(
                f"the probe reads vectors of width {len(self.projection)}, but these have {width}"
            )

    def forward(self, vectors: Tensor) -> Tensor:
        """(..., width) -> (..., rank). Euclidean points are halved: at c = 0, d is 2|x - y|."""
        v = vectors @ self.projection
        if self.transform is None:
            return v / 2
        if self.kind == "poincare":
            return hyperbolic.mobius_matvec(self.transform, v, c=self.c, eps=EPS, tangent=True)
        radius = CLIP_RADIUS / math.sqrt(self.curvature)
        length: Tensor = v.norm(dim=-1, keepdim=True)
        return (v * (radius / 2) / length.clamp(min=radius)).matmul(self.transform.T)

    def predict(self, points: Tensor) -> Tensor:
        """From a sentence's points (..., n, rank): path lengths (..., n, n) or depths (..., n)."""
        if self.task == "distance":
            return hyperbolic.cdist(points, c=self.c, squared=True)
        return hyperbolic.dist0(points, c=self.c).square()

    @torch.no_grad()
    def answer(self, vectors: Tensor) -> Tensor:
        """`predict` from word vectors of any type and device, to the CPU."""
        return self.predict(self(vectors.to(self.projection))).cpu()

    def loss(self, vectors: Tensor, trees: hyperbolic.Trees) -> Tensor:
        """The L1 loss of packed sentences, each over its n² pairs or n words, then their mean."""
        points = self(vectors)
        if self.task == "distance":
            return hyperbolic.tree_loss(points, trees, c=self.c)
        lengths = trees.offsets.diff()
        errors = (self.predict(points) - trees.depths).abs()
        per_word = lengths.repeat_interleave(lengths, output_size=len(points))
        return (errors / per_word).sum() / max(trees.nonempty, 1)
