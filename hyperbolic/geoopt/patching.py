"""Puts our manifolds in geoopt's place, for code that is not to be edited."""

import copyreg
from typing import Any

import geoopt

from hyperbolic.geoopt.manifolds import ORIGINALS

_stereographic = geoopt.manifolds.stereographic
# The modules that hold the classes which ours replace.
HOMES = geoopt, geoopt.manifolds, _stereographic, _stereographic.manifold
_REPLACEMENTS = {original: ours for ours, original in ORIGINALS.items()}


def patch() -> None:
    """Manifolds that geoopt makes from now on are ours. Names imported earlier stay as they are."""
    for ours, original in ORIGINALS.items():
        for home in HOMES:
            setattr(home, ours.__name__, ours)
        copyreg.pickle(original, _reduce_as_ours)


def unpatch() -> None:
    """Undo `patch`. Manifolds that were made in between stay ours."""
    for original in ORIGINALS.values():
        for home in HOMES:
            setattr(home, original.__name__, original)
        copyreg.dispatch_table.pop(original, None)


def _reduce_as_ours(manifold: Any) -> tuple[Any, ...]:
    """pickle finds a class by its name, which an earlier manifold's class no longer has."""
    return _blank, (_REPLACEMENTS[type(manifold)],), manifold.__getstate__()


def _blank(cls: type) -> object:
    return object.__new__(cls)
