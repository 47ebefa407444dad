"""Imports geoopt, even on a torch without `torch.jit.script`, which geoopt calls as it loads."""

import pkgutil
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from types import ModuleType

import torch


@contextmanager
def _with_script() -> Iterator[None]:
    """If torch has no `jit.script`, supply one for a while that returns its function unchanged."""
    if hasattr(torch.jit, "script"):
        yield
        return
    vars(torch.jit)["script"] = lambda function, *arguments, **options: function
    try:
        yield
    finally:
        del vars(torch.jit)["script"]


@_with_script()
def _import_all() -> dict[str, ModuleType]:
    """Import every module of geoopt, and return them by their names."""
    try:
        root = import_module("geoopt")
    except ModuleNotFoundError as error:
        if error.name != "geoopt":
            raise
        raise ModuleNotFoundError(
            "this needs geoopt, the extra of that name: pip install geoopt==0.5.1", name="geoopt"
        ) from None
    names = [found.name for found in pkgutil.walk_packages(root.__path__, "geoopt.")]
    return {name: import_module(name) for name in ("geoopt", *names)}


MODULES = _import_all()
geoopt = MODULES["geoopt"]

# geoopt scripts its functions of symmetric matrices later, each at its first call.
_linalg = vars(MODULES["geoopt.linalg.batch_linalg"])
_linalg["_sym_funcm_impl"] = _with_script()(_linalg["_sym_funcm_impl"])
