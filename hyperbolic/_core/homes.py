"""Which space a parameter lives in, as an optimiser needs to know it."""

from functools import cache
from typing import Any, NamedTuple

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


def mark(weight: Tensor, geometry: Geometry, c: CurvatureLike) -> None:
    vars(weight)[_MARK] = geometry, c


def marked(weight: Tensor) -> Home | None:
    return Home(*vars(weight)[_MARK]) if _MARK in vars(weight) else None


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
