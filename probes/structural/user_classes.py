"""Finds a user's probe or task by its name, `package.module:Class`."""

import inspect
import pkgutil
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from hyperbolic.probes.errors import InputError, cause_of
from hyperbolic.probes.store.hashes import file_hash

Named = str | type
Allowed = Named | Sequence[Named]  # the user's classes that a stored run may import
# Users' classes that have been named in this process. One from a notebook cannot be imported.
known_classes: dict[str, type] = {}


def name_of(named: Named) -> str:
    if not isinstance(named, type):
        return named
    known_classes[name := f"{named.__module__}:{named.__qualname__}"] = named
    return name


def names_of(given: Allowed) -> list[str]:
    """Return the names of one class or of several, each given by its name or as the class."""
    return list(map(name_of, [given] if isinstance(given, str | type) else given))


def is_user_class(name: str) -> bool:
    return ":" in name


def as_file_name(name: str) -> str:
    return re.sub(r"[^\w-]+", ".", name)


def load_user_class(name: str, base: type, ours: Iterable[str]) -> type:
    role = base.__name__.lower()
    if name not in known_classes:
        if not re.fullmatch(r"[\w.]+:[\w.]+", str(name)) or ".py:" in name:
            choices = f"{', '.join(ours)}, or your own as package.module:Class"
            raise InputError(f"the {role} must be one of {choices}, got {name!r}")
        try:
            known_classes[name] = pkgutil.resolve_name(name)
        except Exception as error:  # Importing runs the user's code.
            raise InputError(f"cannot import the {role} {name}: {cause_of(error)}") from error
    if not (isinstance(found := known_classes[name], type) and issubclass(found, base)):
        raise InputError(f"{name} must be a subclass of hyperbolic.probes.{base.__name__}")
    if inspect.isabstract(found):
        raise InputError(f"{name} lacks {', '.join(sorted(vars(found)['__abstractmethods__']))}")
    return found


def source_hashes(*names: str) -> dict[str, str | None]:
    """Of the files that define users' classes; None for a class that has no file."""
    hashes: dict[str, str | None] = dict.fromkeys(filter(is_user_class, names))
    for name in hashes:
        with suppress(TypeError, OSError, InputError):
            hashes[name] = file_hash([Path(inspect.getfile(known_classes[name]))])
    return hashes
