"""Runs programs under Triton's interpreter, and counts their statements and their loops' trips."""

import math
import sys
from collections.abc import Callable, Iterator, Set
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any
from unittest.mock import patch

import numpy as np
from triton.runtime import interpreter

from bench.budget.counting import Profile
from bench.budget.machine_code import CannotCountError
from bench.budget.sampling import Launch, Sampler
from bench.budget.sites import Site, own_file, site_of
from tests.gpu.interpreter import patch_once_per_launch, report_statements


class _GaveUp(BaseException):
    """Stops a program. The interpreter would take an `Exception` for a fault of the kernel."""


@dataclass
class _Counter:
    """Counts for the program that is running. All of its warps take the same path."""

    profile: Profile = field(default_factory=Profile)
    stop: Set[Site] = frozenset()

    def visit(self) -> None:
        if site := self._site_of_caller():
            if site in self.stop:
                raise _GaveUp
            self.profile.visits[site] += self.profile.warps

    def trip(self) -> None:
        if site := self._site_of_caller():
            self.profile.trips[site] += self.profile.warps

    def _site_of_caller(self) -> Site:
        frames, frame = [], sys._getframe(2)
        if not own_file(frame.f_code.co_filename):
            return ()
        while frame.f_code is not _run.__code__:
            if (
                "statement_observer" in frame.f_globals
            ):  # The interpreter lends kernels its globals.
                frames.append((frame.f_code.co_filename, frame.f_lineno))
            frame = frame.f_back
        return site_of(reversed(frames))


_counter = _Counter()


def install() -> None:
    """Change the interpreter for good. This must come before it has run a kernel."""
    patch_once_per_launch()
    report_statements(_counter)
    builder = interpreter.interpreter_builder
    builder.options = replace(builder.options, sanitize_overflow=False)  # It doubles the time.


@contextmanager
def observing(launches: list[Launch], sampler: Sampler) -> Iterator[None]:
    """Let `sampler` run the programs that it wants, in place of each launch.

    `launches` are those that the driver saw for the same call, with their binaries.
    """
    expected, execute = iter(launches), interpreter.GridExecutor.__call__

    def execute_sample(executor: Any, *arguments: Any, **options: Any) -> None:
        grid, launch = (*executor.grid, 1, 1)[:3], next(expected, None)
        seen = executor.fn.__name__, math.prod(grid)
        if not launch or (launch.name, launch.programs) != seen:
            raise CannotCountError(f"the interpreter launches {seen}, and the driver did not")

        # The interpreter calls a grid that is a function when all is ready for the first program.
        def run_sample(ready: dict[str, Any]) -> tuple[int]:
            interpreter.interpreter_builder.set_grid_dim(*grid)
            sampler.observe(launch, partial(_run, partial(executor.fn, **ready), grid, launch))
            return (0,)

        executor.grid = run_sample
        execute(executor, *arguments, **options)

    with patch.object(interpreter.GridExecutor, "__call__", execute_sample):
        yield
    if missed := next(expected, None):
        raise CannotCountError(f"the driver launched {missed.name}, and the interpreter did not")


def _run(
    kernel: Callable[[], None], grid: tuple[int, ...], launch: Launch, program: int, stop: Set[Site]
) -> Profile | None:
    interpreter.interpreter_builder.set_grid_idx(*map(int, np.unravel_index(program, grid, "F")))
    _counter.profile, _counter.stop = Profile(launch.warps), stop
    try:
        kernel()
    except _GaveUp:
        return None
    return _counter.profile
