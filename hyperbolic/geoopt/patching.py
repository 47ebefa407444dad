"""Puts our classes and functions in geoopt's place, for code that is not to be edited."""

import copyreg
from types import ModuleType
from typing import Any

import geoopt

from hyperbolic.geoopt.replacing import FUNCTIONS, ORIGINALS

# These modules of geoopt hold the classes that ours replace. `geoopt.optim.sparse_radam` is left
# out, since its class looks itself up there by name in order to call `super`.
CLASS_MODULES: tuple[ModuleType, ...] = geoopt, geoopt.manifolds, geoopt.manifolds.lorentz
CLASS_MODULES += geoopt.manifolds.stereographic, geoopt.manifolds.stereographic.manifold
CLASS_MODULES += geoopt.optim, geoopt.optim.radam, geoopt.optim.rsgd, geoopt.optim.sparse_rsgd


def patch() -> None:
    """Put our classes and functions into geoopt's modules, so that unedited code uses them.

    Call it before that code imports names from geoopt, since names that were imported earlier stay
    as they are. Objects that were made earlier keep their classes and still pass `isinstance`, and
    their copies and pickles become ours. It does not reach a class that is imported from
    `geoopt.optim.sparse_radam` itself. `python -m hyperbolic.geoopt SCRIPT` runs a script patched.

    Example:
        >>> import hyperbolic.geoopt
        >>> hyperbolic.geoopt.patch()
        >>> import geoopt
        >>> geoopt.PoincareBall is hyperbolic.geoopt.PoincareBall
        True
        >>> hyperbolic.geoopt.unpatch()
    """
    for module, functions in FUNCTIONS.items():
        vars(module).update(functions)
    for ours, original in ORIGINALS.items():
        _install(ours)
        copyreg.pickle(original, _reduce_as_ours)


def unpatch() -> None:
    """Undo `patch`. The manifolds and optimisers that were made in between stay ours."""
    for module, functions in FUNCTIONS.items():
        vars(module).update({name: vars(new)["__wrapped__"] for name, new in functions.items()})
    for original in ORIGINALS.values():
        _install(original)
        copyreg.dispatch_table.pop(original, None)


def _install(cls: type) -> None:
    for module in CLASS_MODULES:
        if hasattr(module, cls.__name__):
            setattr(module, cls.__name__, cls)


def _reduce_as_ours(manifold: Any) -> tuple[Any, ...]:
    """Pickle an object of geoopt's class as ours. Under `patch`, its class's name leads to ours."""
    (ours,) = (cls for cls, original in ORIGINALS.items() if original is type(manifold))
    return _blank, (ours,), manifold.__getstate__()


def _blank(cls: type) -> object:
    """Return an object for pickle to fill in. Stored pickles name this function and its module."""
    return object.__new__(cls)
