"""Holds the tasks, which define what a probe's points should show about a sentence's tree.

A task has targets, a loss, a decoder and metrics. It sees only points and their space, and never
the probe that made them. `base.py` is the interface, and `registry.py` finds a task by its name.
"""

from hyperbolic.probes.structural.tasks.base import Task
from hyperbolic.probes.structural.tasks.control import CONTROL_TASK_NAME, ControlTask
from hyperbolic.probes.structural.tasks.depth import Depth
from hyperbolic.probes.structural.tasks.distance import Distance
from hyperbolic.probes.structural.tasks.head import Head, Roles
from hyperbolic.probes.structural.tasks.registry import BUILTIN_TASKS, SINGLE_MAP_TASKS, find_task
