"""Finds a class by its name: one of ours, or a user's as `package.module:Class`."""

import inspect
import pkgutil
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from hyperbolic.probes.errors import InputError, cause_of
from hyperbolic.probes.store.hashes import file_hash
from hyperbolic.probes.structural import control_task
from hyperbolic.probes.structural.head import Head
from hyperbolic.probes.structural.task import Task
from hyperbolic.probes.structural.tree_tasks import Depth, Distance

Named = str | type
TASKS: Mapping[str, Task] = {"distance": Distance(), "depth": Depth()}  # for a single map
OUR_TASKS: Mapping[str, Task] = {**TASKS, "head": Head()}
_CONTROLS: Mapping[str, Task] = {control_task.NAME: control_task.ControlTask()}
# Users' classes that have been named in this process. One from a notebook cannot be imported.
known_classes: dict[str, type] = {}


def name_of(named: Named) -> str:
    if not isinstance(named, type):
        return named
    known_classes[name := f"{named.__module__}:{named.__qualname__}"] = named
    return name


def is_users(name: str) -> bool:
    return ":" in name


def as_file_name(name: str) -> str:
    return re.sub(r"[^\w-]+", ".", name)


def users_class(name: str, base: type, ours: Iterable[str]) -> type:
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


def find_task(name: str) -> Task:
    task: Task = OUR_TASKS.get(name) or _CONTROLS.get(name) or users_class(name, Task, OUR_TASKS)()
    if not isinstance(metrics := getattr(task, "metrics", None), Mapping) or not metrics:
        raise InputError(f"{name} lacks metrics, which maps their keys to their titles")
    return task


def source_hashes(*names: str) -> dict[str, str | None]:
    """Of the files that define users' classes; None for a class that has no file."""
    hashes: dict[str, str | None] = dict.fromkeys(filter(is_users, names))
    for name in hashes:
        with suppress(TypeError, OSError, InputError):
            hashes[name] = file_hash([Path(inspect.getfile(known_classes[name]))])
    return hashes
