"""Embedding tables, whose rows are points of the ball or of the hyperboloid.

`hyperbolic.nn` exports them. They are defined here because stored pickles name this module.
"""

import math
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType
from typing import Any

import torch
from torch import Tensor, nn
from typing_extensions import Self  # torch depends on this package.

from hyperbolic._core.checks import PROJECTION_MARGIN
from hyperbolic._ops import rows
from hyperbolic._parameters import shards, spaces
from hyperbolic.curvature import Curvature, Curved


class _Table(Curved):
    """The base class of the tables, which keeps their space attached to `weight`."""

    # These defaults also apply to a pickle that does not hold the attributes.
    padding_idx: int | None = None
    init_radius = 1e-3

    def __init__(
        self, count: int, width: int, c: float | Curvature, sparse: bool, padding_idx: int | None
    ) -> None:
        super().__init__(c)
        if padding_idx is not None and not -count <= padding_idx < count:
            raise ValueError(f"padding_idx must be from {-count} to {count - 1}, got {padding_idx}")
        self.num_embeddings, self.embedding_dim, self.sparse = count, width, sparse
        self.padding_idx = None if padding_idx is None else padding_idx % count
        spaces.register_table(self)

    def _create_weight(self, **factory: Any) -> None:
        self.weight = nn.Parameter(torch.empty(self.num_embeddings, self.embedding_dim, **factory))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draw the points at random near the origin, and put the padding at the origin."""
        bound = self.init_radius / math.sqrt(max(self.embedding_dim, 1))
        nn.init.uniform_(self.weight, -bound, bound)
        if self.padding_idx is not None:
            # A mask is needed, since indexing a sharded weight would give a copy of the row.
            indices = torch.arange(len(self.weight), device=self.weight.device)
            is_padding = (indices == self.padding_idx)[:, None].expand(self.weight.shape)
            self.weight.detach().masked_fill_(shards.distribute_like(is_padding, self.weight), 0)

    def forward(self, indices: Tensor) -> Tensor:
        """Look up points.

        Args:
            indices: Rows of the table, as integers in any shape `(...)`.

        Returns:
            The points, `(..., embedding_dim)`.
        """
        return nn.functional.embedding(indices, self.weight, self.padding_idx, sparse=self.sparse)

    def extra_repr(self) -> str:
        padding = "" if self.padding_idx is None else f", padding_idx={self.padding_idx}"
        return f"{self.num_embeddings}, {self.embedding_dim}{padding}, sparse={self.sparse}"

    def _attach_space_to(self, weight: nn.Parameter) -> None:
        raise NotImplementedError

    def _attach_space(self) -> None:
        """Attach the table's space to its current weight.

        torch makes a new, plain parameter as it loads, converts, copies or assigns a weight, and an
        optimiser would take that for Euclidean. So each of the hooks below calls this.
        """
        if isinstance(weight := self._parameters.get("weight"), nn.Parameter):
            self._attach_space_to(weight)

    def register_parameter(self, name: str, param: nn.Parameter | None) -> None:
        super().register_parameter(name, param)
        self._attach_space()

    def _apply(self, *arguments: Any, **options: Any) -> Self:
        super()._apply(*arguments, **options)  # type: ignore[no-untyped-call]
        self._attach_space()
        return self

    def _load_from_state_dict(self, *arguments: Any, **options: Any) -> None:
        super()._load_from_state_dict(*arguments, **options)
        self._attach_space()

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)  # type: ignore[no-untyped-call]
        spaces.register_table(self)
        self._attach_space()


@cache
def _geoopt_tables() -> ModuleType | None:
    """Import and return the drop-in's module for tables, or None if geoopt is not installed."""
    return import_module("hyperbolic.geoopt.tables") if find_spec("geoopt") else None


class _GeooptTable(_Table):
    """A table that imports our geoopt drop-in before its weight is made or unpickled.

    Unpickling the weight imports geoopt itself, which on a torch without `torch.jit.script` works
    only after the drop-in. `__new__` is in this base class because in the layer itself it would
    hide the layer's signature from `help`.
    """

    def __new__(cls, *arguments: Any, **options: Any) -> Self:
        _geoopt_tables()
        return super().__new__(cls)


class BallEmbedding(_GeooptTable):
    """A table of points of the Poincaré ball. Train it with `hyperbolic.optim`, or with geoopt.

    The weight lies in the unit ball, and a lookup scales it by `1 / sqrt(c)`. It keeps its space
    through copies, `load_state_dict(..., assign=True)`, `to_empty`, assignment and `fully_shard`.

    Args:
        num_embeddings: The number of points.
        embedding_dim: The number of coordinates of each point.
        c: Minus the curvature: a number above 0, or a `Curvature`.
        sparse: Whether the weight's gradient is sparse, so that a step moves only the rows in use.
        init_radius: The points start within this fraction of the ball's radius, which is below 1.
        padding_idx: The index of a point that starts at the origin, and gets no gradient.
        device: The device of the weight.
        dtype: The dtype of the weight.

    Attributes:
        weight: The points in the unit ball, `(num_embeddings, embedding_dim)`. Where geoopt is
            installed, this is a `ManifoldParameter`.

    Example:
        >>> import torch, hyperbolic
        >>> table = hyperbolic.nn.BallEmbedding(100, 8, sparse=True)
        >>> table(torch.tensor([[5, 7, 5]])).shape
        torch.Size([1, 3, 8])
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
        super().__init__(num_embeddings, embedding_dim, c, sparse, padding_idx)
        if c == 0:
            raise ValueError("c must be > 0: for flat space, use torch.nn.Embedding")
        if not 0 <= init_radius < 1:
            raise ValueError(f"init_radius must be at least 0 and below 1, got {init_radius}")
        self.init_radius = init_radius
        self._create_weight(device=device, dtype=dtype)

    def _attach_space_to(self, weight: nn.Parameter) -> None:
        spaces.attach(weight, "ball", 1.0)
        if tables := _geoopt_tables():
            tables.make_ball_weight(weight)

    def forward(self, indices: Tensor) -> Tensor:
        """Look up points. Any that half precision has rounded out of the ball are put back inside.

        Args:
            indices: Rows of the table, as integers in any shape `(...)`.

        Returns:
            Points of the ball of `c`, `(..., embedding_dim)`.
        """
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
    """A table of points of the hyperboloid.

    Any optimiser works, and those of `hyperbolic.optim` take Riemannian steps. The weight keeps its
    space through copies, `load_state_dict(..., assign=True)`, `to_empty`, assignment and
    `fully_shard`.

    Args:
        num_embeddings: The number of points.
        embedding_dim: The number of coordinates of each point.
        c: Minus the curvature: a number that is at least 0, or a `Curvature`.
        sparse: Whether the weight's gradient is sparse, so that a step moves only the rows in use.
        padding_idx: The index of a point that starts at the origin, and gets no gradient.
        device: The device of the weight.
        dtype: The dtype of the weight.

    Attributes:
        weight: The points' space coordinates, `(num_embeddings, embedding_dim)`, which are valid
            whatever `c` is.

    Example:
        >>> import torch, hyperbolic
        >>> table = hyperbolic.nn.LorentzEmbedding(100, 2, padding_idx=0)
        >>> table(torch.tensor([0])).tolist()
        [[0.0, 0.0]]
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
        super().__init__(num_embeddings, embedding_dim, c, sparse, padding_idx)
        self._create_weight(device=device, dtype=dtype)

    def _attach_space_to(self, weight: nn.Parameter) -> None:
        spaces.attach(weight, "lorentz", self.curvature)
