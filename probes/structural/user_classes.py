"""Finds a user's probe or task by its name, `package.module:Class`."""

import inspect
import pkgutil
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from hyperbolic.probes.errors import InputError, cause_of
from hyperbolic.probes.store.hashes import file_hash

Named = str | type  # A probe or a task is given by its name or as its class.
Allowed = Named | Sequence[Named]  # These are the classes that a stored run may import.
# This holds, by name, each user's class that this process has seen. A class that was defined in a
# notebook cannot be imported, so it can be found only here.
known_classes: dict[str, type] = {}


def name_of(named: Named) -> str:
    """Return a name unchanged, or register a class in `known_classes` and return its name."""
    if not isinstance(named, type):
        return named
    known_classes[name := f"{named.__module__}:{named.__qualname__}"] = named
    return name


def names_of(given: Allowed) -> list[str]:
    """Return the names of one class or of several, each given by its name or as the class."""
    return list(map(name_of, [given] if isinstance(given, str | type) else given))


def is_user_class(name: str) -> bool:
    """Return whether a name has the form `package.module:Class`, which no built-in name has."""
    return ":" in name


def as_file_name(name: str) -> str:
    """Return the name with a dot in place of each run of characters that are unsafe in a path."""
    return re.sub(r"[^\w-]+", ".", name)


def load_user_class(name: str, base: type, builtin_names: Iterable[str]) -> type:
    """Import a user's class, and check that it is a complete subclass of `base`.

    Args:
        name: The class's name, as `package.module:Class`.
        base: `Probe` or `Task`.
        builtin_names: The other valid names, which the error for a malformed name lists.

    Returns:
        The class.

    Raises:
        InputError: If the class cannot be imported, has another base, or lacks a method.
    """
    role = base.__name__.lower()
    if name not in known_classes:
        if not re.fullmatch(r"[\w.]+:[\w.]+", str(name)) or ".py:" in name:
            choices = f"{', '.join(builtin_names)}, or your own as package.module:Class"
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
    """Return the hash of the source file of each user's class among `names`.

    The hash is None if the class has no readable file. A sweep compares these hashes to notice that
    a class has changed.
    """
    hashes: dict[str, str | None] = dict.fromkeys(filter(is_user_class, names))
    for name in hashes:
        with suppress(TypeError, OSError, InputError):
            hashes[name] = file_hash([Path(inspect.getfile(known_classes[name]))])
    return hashes
