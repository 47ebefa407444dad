"""Finds the space that a parameter lies in, from its embedding table or its geoopt manifold."""

from functools import cache
from typing import Any, NamedTuple, Protocol
from weakref import WeakValueDictionary

from torch import Tensor

from hyperbolic._core import modes
from hyperbolic.curvature import CurvatureLike
from hyperbolic.kernels.interface import Geometry

# A table's weight holds (geometry, c) in this attribute. Stored pickles contain its name.
_ATTRIBUTE = "hyperbolic_home"
# If a manifold overrides one of these methods, geoopt's step on it differs from our kernels'.
_STEP_METHODS = frozenset(
    {"egrad2rgrad", "inner", "component_inner", "retr", "expmap", "transp"}
    | {"retr_transp", "expmap_transp"}
)


class Space(NamedTuple):
    """What an optimiser's step needs to know about the space of a parameter."""

    geometry: Geometry | None = None  # None stands for Euclidean space.
    c: CurvatureLike = 1.0
    has_time: bool = False  # whether the time is the first coordinate, as in geoopt's Lorentz
    follows_geodesic: bool = False  # Otherwise, a step in the ball is added to the point.


EUCLIDEAN = Space()


class Table(Protocol):
    """An embedding table, which can attach its space to its weight."""

    def _attach_space(self) -> None: ...


_live_tables = WeakValueDictionary[int, Table]()


def register_table(table: Table) -> None:
    """Include this table in `refresh_tables`, for as long as the table lives."""
    _live_tables[id(table)] = table


def refresh_tables() -> None:
    """Make every table attach its current space to its current weight.

    FSDP and accelerate put a new weight straight into `module._parameters`, which no hook sees. So
    an optimiser calls this before it looks for any parameter's space.
    """
    for reference in _live_tables.valuerefs():
        if (table := reference()) is not None:
            table._attach_space()


def attach(weight: Tensor, geometry: Geometry, c: CurvatureLike) -> None:
    """Record on a table's weight which space its rows lie in."""
    vars(weight)[_ATTRIBUTE] = geometry, c


def of_table_weight(weight: Tensor) -> Space | None:
    """Return the space that is attached to a table's weight, or None for any other tensor.

    Raise a `TypeError` if FullyShardedDataParallel has flattened a table into this tensor.
    """
    if not (attributes := vars(weight)):
        return None
    if _ATTRIBUTE in attributes:
        if weight.ndim == 2:
            return Space(*attributes[_ATTRIBUTE])
    elif not any(id(part.module) in _live_tables for part in attributes.get("_param_infos", ())):
        return None
    raise TypeError(
        f"a table's weight is in a parameter of shape {tuple(weight.shape)}, whose rows are not "
        "its points: use fully_shard, since FullyShardedDataParallel flattens it"
    )


@cache
def _geoopt_name(kind: type) -> str | None:
    """Return the name of the geoopt class whose step this class inherits unchanged, if any.

    The classes are recognised by their modules' names, so geoopt need not be installed.
    """
    for base in kind.__mro__:
        if base.__module__.removeprefix("hyperbolic.").startswith("geoopt."):
            return base.__name__
        if not _STEP_METHODS.isdisjoint(vars(base)):
            break
    return None


def of_manifold(manifold: Any) -> Space | None:
    """Return the space of a geoopt manifold, or None if no kernel can take a step on it."""
    kind: type = type(manifold)
    name = _geoopt_name(kind) if _STEP_METHODS.isdisjoint(vars(manifold)) else None
    if name == "Euclidean":
        return EUCLIDEAN
    if name is None or not name.startswith(("Lorentz", "PoincareBall", "Stereographic")):
        return None
    k = getattr(manifold, "k", None)  # A product of such manifolds has none.
    if k is None or k.numel() != 1:
        return None
    if name == "Lorentz":
        return Space("lorentz", 1 / k.double(), has_time=True)
    # A CUDA graph cannot wait for the sign of k. Its kernel gives NaN on a sphere instead.
    if name.startswith("Stereographic") and not modes.is_capturing(k.device) and k > 0:
        return None
    return Space("ball", -k, follows_geodesic=name.endswith("Exact"))
