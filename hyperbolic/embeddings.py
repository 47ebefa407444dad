"""Tables of points. `hyperbolic.nn` exports them."""

import math
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType
from typing import Any

import torch
from torch import Tensor, nn
from typing_extensions import Self  # which torch requires

from hyperbolic._core.checks import PROJECTION_MARGIN
from hyperbolic._ops import rows
from hyperbolic._parameters import homes, shards
from hyperbolic.curvature import Curvature, Curved


class _Table(Curved):
    """Its `weight` always tells an optimiser which space it lies in."""

    padding_idx: int | None = None  # for the pickles of earlier releases
    init_radius = 1e-3

    def __init__(
        self, num_embeddings: int, embedding_dim: int, c: float | Curvature, sparse: bool
    ) -> None:
        super().__init__(c)
        self.num_embeddings, self.embedding_dim, self.sparse = num_embeddings, embedding_dim, sparse
        homes.watch(self)

    def _fill(self, padding_idx: int | None, **factory: Any) -> None:
        count = self.num_embeddings
        if padding_idx is not None and not -count <= padding_idx < count:
            raise ValueError(f"padding_idx must be from {-count} to {count - 1}, got {padding_idx}")
        self.padding_idx = None if padding_idx is None else padding_idx % count
        self.weight = nn.Parameter(torch.empty(count, self.embedding_dim, **factory))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """The padding is the origin."""
        bound = self.init_radius / math.sqrt(max(self.embedding_dim, 1))
        nn.init.uniform_(self.weight, -bound, bound)
        if self.padding_idx is not None:
            # Indexing a sharded weight would give a copy of the row.
            rows = torch.arange(len(self.weight), device=self.weight.device)
            is_padding = (rows == self.padding_idx)[:, None].expand(self.weight.shape)
            self.weight.detach().masked_fill_(shards.spread_like(is_padding, self.weight), 0)

    def forward(self, indices: Tensor) -> Tensor:
        return nn.functional.embedding(indices, self.weight, self.padding_idx, sparse=self.sparse)

    def extra_repr(self) -> str:
        padding = "" if self.padding_idx is None else f", padding_idx={self.padding_idx}"
        return f"{self.num_embeddings}, {self.embedding_dim}{padding}, sparse={self.sparse}"

    def _mark(self, weight: nn.Parameter) -> None:
        raise NotImplementedError

    def _keep_marked(self) -> None:
        """torch makes plain parameters as it loads, converts, copies or assigns. An optimiser would
        take such a weight for Euclidean.
        """
        if isinstance(weight := self._parameters.get("weight"), nn.Parameter):
            self._mark(weight)

    def register_parameter(self, name: str, param: nn.Parameter | None) -> None:
        super().register_parameter(name, param)
        self._keep_marked()

    def _apply(self, *arguments: Any, **options: Any) -> Self:
        super()._apply(*arguments, **options)  # type: ignore[no-untyped-call]
        self._keep_marked()
        return self

    def _load_from_state_dict(self, *arguments: Any, **options: Any) -> None:
        super()._load_from_state_dict(*arguments, **options)
        self._keep_marked()

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)  # type: ignore[no-untyped-call]
        homes.watch(self)
        self._keep_marked()


@cache
def _geoopt() -> ModuleType | None:
    return import_module("hyperbolic.geoopt.tables") if find_spec("geoopt") else None


class _GeooptTable(_Table):
    """A class of its own, or `__new__` would hide the layer's signature from `help`."""

    def __new__(cls, *arguments: Any, **options: Any) -> Self:
        _geoopt()  # Unpickling the weight imports geoopt itself, which may need ours to come first.
        return super().__new__(cls)


class BallEmbedding(_GeooptTable):
    """A table of points, for `hyperbolic.optim` or geoopt's optimisers.

    `weight` lies in the unit ball, and a lookup scales it to the ball of c. Where geoopt is
    installed, it is a `ManifoldParameter`.
    """

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        *,
        c: float | Curvature = 1.0,
        sparse: bool = False,
        init_radius: float = 1e-3,
        padding_idx: int | None = None,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__(num_embeddings, embedding_dim, c, sparse)
        if c == 0:
            raise ValueError("c must be > 0: for flat space, use torch.nn.Embedding")
        if not 0 <= init_radius < 1:
            raise ValueError(f"init_radius must be at least 0 and below 1, got {init_radius}")
        self.init_radius = init_radius
        self._fill(padding_idx, device=device, dtype=dtype)

    def _mark(self, weight: nn.Parameter) -> None:
        homes.mark(weight, "ball", 1.0)
        if tables := _geoopt():
            tables.adopt(weight)

    def forward(self, indices: Tensor) -> Tensor:
        points, c = super().forward(indices), self.c
        if not (isinstance(c, float | int) and c == 1):
            points = points * c**-0.5
        if points.element_size() >= 4:
            return points
        # Half precision can round a trained point onto the boundary or past it. Undoing that is no
        # part of the map, so it has no derivative.
        inside = rows.apply("project", {"a row": points}, c, -1, "ball", PROJECTION_MARGIN)
        return points + (inside - points).detach()


class LorentzEmbedding(_Table):
    """A table of points of the hyperboloid of c. Any optimiser works; ours take Riemannian steps.

    `weight` holds their space coordinates, which are those of a point whatever c is.
    """

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        *,
        c: float | Curvature = 1.0,
        sparse: bool = False,
        padding_idx: int | None = None,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__(num_embeddings, embedding_dim, c, sparse)
        self._fill(padding_idx, device=device, dtype=dtype)

    def _mark(self, weight: nn.Parameter) -> None:
        homes.mark(weight, "lorentz", self.curvature)
