"""Puts our classes and functions in geoopt's place, for code that is not to be edited."""

import copyreg
from types import ModuleType
from typing import Any

import geoopt

from hyperbolic.geoopt.replacing import FUNCTIONS, ORIGINALS

_stereographic = geoopt.manifolds.stereographic
# The modules that hold the classes which ours replace.
HOMES: tuple[ModuleType, ...] = (
    geoopt,
    geoopt.manifolds,
    _stereographic,
    _stereographic.manifold,
    geoopt.manifolds.lorentz,
)
# Not `sparse_radam`, whose class finds its own parent by its name there.
HOMES += geoopt.optim, geoopt.optim.radam, geoopt.optim.rsgd, geoopt.optim.sparse_rsgd


def patch() -> None:
    """From now on geoopt gives what is ours. Names that were imported earlier stay as they are."""
    for module, functions in FUNCTIONS.items():
        vars(module).update(functions)
    for ours, original in ORIGINALS.items():
        _install(ours)
        copyreg.pickle(original, _reduce_as_ours)


def unpatch() -> None:
    """Undo `patch`. Manifolds that were made in between stay ours."""
    for module, functions in FUNCTIONS.items():
        vars(module).update({name: vars(own)["__wrapped__"] for name, own in functions.items()})
    for original in ORIGINALS.values():
        _install(original)
        copyreg.dispatch_table.pop(original, None)


def _install(cls: type) -> None:
    for home in HOMES:
        if hasattr(home, cls.__name__):
            setattr(home, cls.__name__, cls)


def _reduce_as_ours(manifold: Any) -> tuple[Any, ...]:
    """pickle finds a class by its name, which an earlier object's class no longer has."""
    (ours,) = (cls for cls, original in ORIGINALS.items() if original is type(manifold))
    return _blank, (ours,), manifold.__getstate__()


def _blank(cls: type) -> object:
    return object.__new__(cls)
