"""Finds a task by the name that flags and run folders give it."""

from collections.abc import Mapping

from hyperbolic.probes.errors import InputError
from hyperbolic.probes.structural.tasks.base import Task
from hyperbolic.probes.structural.tasks.control import CONTROL_TASK_NAME, ControlTask
from hyperbolic.probes.structural.tasks.depth import Depth
from hyperbolic.probes.structural.tasks.distance import Distance
from hyperbolic.probes.structural.tasks.head import Head
from hyperbolic.probes.structural.user_classes import load_user_class

SINGLE_MAP_TASKS: Mapping[str, Task] = {"distance": Distance(), "depth": Depth()}
BUILTIN_TASKS: Mapping[str, Task] = {**SINGLE_MAP_TASKS, "head": Head()}
_ALL_TASKS = {**BUILTIN_TASKS, CONTROL_TASK_NAME: ControlTask()}


def find_task(name: str) -> Task:
    """Return the task that has this name.

    Args:
        name: The name of a built-in task, or `package.module:Class` for a user's.

    Raises:
        InputError: If there is no such task, or the user's class is incomplete.
    """
    task: Task = _ALL_TASKS.get(name) or load_user_class(name, Task, BUILTIN_TASKS)()
    if not isinstance(metrics := getattr(task, "metrics", None), Mapping) or not metrics:
        raise InputError(f"{name} lacks metrics, which maps their keys to their titles")
    return task
