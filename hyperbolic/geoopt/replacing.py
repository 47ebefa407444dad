"""Which class or function of geoopt each of ours replaces, and how `isinstance` treats the two."""

import inspect
from abc import ABCMeta
from collections import defaultdict
from collections.abc import Callable
from functools import wraps
from types import ModuleType
from typing import Any, TypeVar

import geoopt
from torch import Tensor

from hyperbolic.geoopt import unserved

_Class = TypeVar("_Class", bound=type)

Function = Callable[..., Any]

ORIGINALS: dict[type, type] = {}
FUNCTIONS: dict[ModuleType, dict[str, Function]] = defaultdict(dict)  # ours, by geoopt's modules


def replacement(cls: _Class) -> _Class:
    """Have `patch` and the mirrored modules put this class in the place of its namesake."""
    ORIGINALS[cls] = getattr(geoopt, cls.__name__, None) or getattr(geoopt.optim, cls.__name__)
    return cls


def _before(original: Function, attempt: Function) -> Function:
    """The original runs where the attempt gives None. It stays at hand as `__wrapped__`."""
    name = f"{original.__module__.removeprefix('geoopt.manifolds.')}.{original.__name__}"

    @wraps(original)
    def routed(*arguments: Any, **options: Any) -> Any:
        out = attempt(*arguments, **options) if isinstance(options.get("k"), Tensor) else None
        return unserved.call(name, original, *arguments, **options) if out is None else out

    vars(routed)["__prepare_scriptable__"] = lambda: original  # for users' scripted functions
    return routed


def replacement_in(module: ModuleType) -> Callable[[Function], Function]:
    """As `replacement`, for functions that give None where their namesake is to run."""

    def register(attempt: Function) -> Function:
        name = attempt.__name__
        FUNCTIONS[module][name] = _before(getattr(module, name), attempt)
        return FUNCTIONS[module][name]

    return register


def watch_other_functions() -> None:
    """Have the functions that we lack counted too, in those modules. This is not undone."""
    for module, ours in FUNCTIONS.items():
        for name, value in vars(module).items():
            is_own = inspect.isfunction(value) and value.__module__ == module.__name__
            if is_own and name not in ours and "k" in inspect.getfullargspec(value).kwonlyargs:
                setattr(module, name, _before(value, lambda *arguments, **options: None))


class StandIn(ABCMeta):
    """While a class stands in geoopt's place, `isinstance` answers as for the one it replaced."""

    _always_stands_in = False

    def __instancecheck__(cls, instance: object) -> bool:
        if cls in ORIGINALS and (cls._always_stands_in or getattr(geoopt, cls.__name__) is cls):
            return isinstance(instance, ORIGINALS[cls])
        return super().__instancecheck__(instance)
