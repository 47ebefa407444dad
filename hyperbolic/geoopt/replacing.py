"""Which class of geoopt each of ours replaces, and how `isinstance` treats the two."""

from abc import ABCMeta
from typing import TypeVar

import geoopt

_Class = TypeVar("_Class", bound=type)

ORIGINALS: dict[type, type] = {}


def replacement(cls: _Class) -> _Class:
    """Have `patch` and the mirrored modules put this class in the place of its namesake."""
    ORIGINALS[cls] = getattr(geoopt, cls.__name__)
    return cls


class StandIn(ABCMeta):
    """While a class stands in geoopt's place, `isinstance` answers as for the one it replaced."""

    _always_stands_in = False

    def __instancecheck__(cls, instance: object) -> bool:
        if cls in ORIGINALS and (cls._always_stands_in or getattr(geoopt, cls.__name__) is cls):
            return isinstance(instance, ORIGINALS[cls])
        return super().__instancecheck__(instance)
