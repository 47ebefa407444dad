"""Puts our manifolds in geoopt's place, for code that is not to be edited."""

import copyreg
from typing import Any

import geoopt

from hyperbolic.geoopt.replacing import ORIGINALS

_stereographic = geoopt.manifolds.stereographic
# The modules that hold the classes which ours replace.
HOMES = geoopt, geoopt.manifolds, _stereographic, _stereographic.manifold, geoopt.manifolds.lorentz


def patch() -> None:
    """Manifolds that geoopt makes from now on are ours. Names imported earlier stay as they are."""
    for ours, original in ORIGINALS.items():
        _install(ours)
        copyreg.pickle(original, _reduce_as_ours)


def unpatch() -> None:
    """Undo `patch`. Manifolds that were made in between stay ours."""
    for original in ORIGINALS.values():
        _install(original)
        copyreg.dispatch_table.pop(original, None)


def _install(cls: type) -> None:
    for home in HOMES:
        if hasattr(home, cls.__name__):
            setattr(home, cls.__name__, cls)


def _reduce_as_ours(manifold: Any) -> tuple[Any, ...]:
    """pickle finds a class by its name, which an earlier manifold's class no longer has."""
    (ours,) = (cls for cls, original in ORIGINALS.items() if original is type(manifold))
    return _blank, (ours,), manifold.__getstate__()


def _blank(cls: type) -> object:
    return object.__new__(cls)
