"""Records which class or function of geoopt each of ours replaces, for patching and mirroring."""

import inspect
from abc import ABCMeta
from collections import defaultdict
from collections.abc import Callable
from functools import wraps
from types import ModuleType
from typing import Any, TypeVar

import geoopt
from torch import Tensor

from hyperbolic.geoopt import fallbacks

_Class = TypeVar("_Class", bound=type)

Function = Callable[..., Any]

ORIGINALS: dict[type, type] = {}  # This maps each of our classes to the geoopt class it replaces.
# This maps each of geoopt's math modules to our replacements for its functions, by name.
FUNCTIONS: dict[ModuleType, dict[str, Function]] = defaultdict(dict)


def replacement(cls: _Class) -> _Class:
    """Register a class as the replacement for geoopt's class of the same name."""
    ORIGINALS[cls] = getattr(geoopt, cls.__name__, None) or getattr(geoopt.optim, cls.__name__)
    return cls


def _with_fallback(original: Function, attempt: Function) -> Function:
    """Return a function that calls `attempt`, and then `original` if that returned None.

    The original stays available as its attribute `__wrapped__`.
    """
    name = f"{original.__module__.removeprefix('geoopt.manifolds.')}.{original.__name__}"

    @wraps(original)
    def routed(*arguments: Any, **options: Any) -> Any:
        out = attempt(*arguments, **options) if isinstance(options.get("k"), Tensor) else None
        return fallbacks.call(name, original, *arguments, **options) if out is None else out

    # TorchScript cannot compile ours, so a user's scripted function calls the original.
    vars(routed)["__prepare_scriptable__"] = lambda: original
    return routed


def replacement_in(module: ModuleType) -> Callable[[Function], Function]:
    """Return a decorator that registers a replacement for its namesake in this module."""

    def register(attempt: Function) -> Function:
        name = attempt.__name__
        FUNCTIONS[module][name] = _with_fallback(getattr(module, name), attempt)
        return FUNCTIONS[module][name]

    return register


def record_other_functions() -> None:
    """Wrap the math functions that have no replacement, so that `fallbacks` records them too.

    This cannot be undone.
    """
    for module, ours in FUNCTIONS.items():
        for name, value in vars(module).items():
            is_local = inspect.isfunction(value) and value.__module__ == module.__name__
            if is_local and name not in ours and "k" in inspect.getfullargspec(value).kwonlyargs:
                setattr(module, name, _with_fallback(value, lambda *arguments, **options: None))


class ReplacementMeta(ABCMeta):
    """The metaclass of our classes, which lets objects of geoopt's classes pass `isinstance`.

    They pass while `patch` is in effect, or always if the class sets `_always_accepts_original`.
    """

    _always_accepts_original = False

    def __instancecheck__(cls, instance: object) -> bool:
        is_patched_in = getattr(geoopt, cls.__name__, None) is cls
        if cls in ORIGINALS and (cls._always_accepts_original or is_patched_in):
            return isinstance(instance, ORIGINALS[cls])
        return super().__instancecheck__(instance)
