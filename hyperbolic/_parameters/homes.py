"""Which space a parameter lives in, as an optimiser needs to know it."""

from functools import cache
from typing import Any, NamedTuple, Protocol
from weakref import WeakValueDictionary

from torch import Tensor

from hyperbolic.curvature import CurvatureLike
from hyperbolic.kernels.interface import Geometry

_MARK = "hyperbolic_home"
# Where a subclass has its own, geoopt's optimisers take another step than ours.
_STEP_METHODS = frozenset(
    {"egrad2rgrad", "inner", "component_inner", "retr", "expmap", "transp"}
    | {"retr_transp", "expmap_transp"}
)


class Home(NamedTuple):
    geometry: Geometry | None = None  # None is Euclidean.
    c: CurvatureLike = 1.0
    has_time: bool = False  # as the first coordinate
    follows_geodesic: bool = False


class Table(Protocol):
    def _keep_marked(self) -> None: ...


_tables = WeakValueDictionary[int, Table]()


def watch(table: Table) -> None:
    """Have `refresh` ask this table for its weight, for as long as the table lives."""
    _tables[id(table)] = table


def refresh() -> None:
    """Mark each table's present weight with its present curvature.

    FSDP and accelerate put a new weight straight into `module._parameters`, which no hook sees. So
    an optimiser calls this before it looks for any parameter's space.
    """
    for reference in _tables.valuerefs():
        if (table := reference()) is not None:
            table._keep_marked()


def mark(weight: Tensor, geometry: Geometry, c: CurvatureLike) -> None:
    vars(weight)[_MARK] = geometry, c


def marked(weight: Tensor) -> Home | None:
    """Return the space of a table's weight. Raise a `TypeError` if FSDP has flattened its rows."""
    if not (attributes := vars(weight)):
        return None
    if _MARK in attributes:
        if weight.ndim == 2:
            return Home(*attributes[_MARK])
    elif not any(id(part.module) in _tables for part in attributes.get("_param_infos", ())):
        return None
    raise TypeError(
        f"a table's weight is in a parameter of shape {tuple(weight.shape)}, whose rows are not "
        "its points: use fully_shard, since FullyShardedDataParallel flattens it"
    )


@cache
def _geoopt_name(kind: type) -> str | None:
    """That of the class of geoopt whose steps this one takes. geoopt need not be installed."""
    for base in kind.__mro__:
        if base.__module__.removeprefix("hyperbolic.").startswith("geoopt."):
            return base.__name__
        if not _STEP_METHODS.isdisjoint(vars(base)):
            break
    return None


def of_manifold(manifold: Any) -> Home | None:
    """None for a manifold of geoopt that has no kernel."""
    kind: type = type(manifold)
    name = _geoopt_name(kind) if _STEP_METHODS.isdisjoint(vars(manifold)) else None
    if name == "Euclidean":
        return Home()
    if name is None or not name.startswith(("Lorentz", "PoincareBall", "Stereographic")):
        return None
    k = getattr(manifold, "k", None)  # A product of such manifolds has none.
    if k is None or k.numel() != 1:
        return None
    if name == "Lorentz":
        return Home("lorentz", 1 / k.double(), has_time=True)
    if name.startswith("Stereographic") and k > 0:
        return None
    return Home("ball", -k, follows_geodesic=name.endswith("Exact"))
