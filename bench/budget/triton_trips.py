"""Runs programs under Triton's interpreter, and counts their statements and their loops' trips."""

import math
import sys
from collections import Counter
from collections.abc import Callable, Set
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves
from triton.runtime import interpreter

from bench.budget import triton_batches, triton_memory
from bench.budget.counting import Profile
from bench.budget.machine_code import CannotCountError
from bench.budget.sampling import Launch, Observed, RunProgram, Sampler
from bench.budget.sites import Site, own_file, site_of
from tests.gpu.interpreter import patch_once_per_launch, remember_types, report_statements

_execute = interpreter.GridExecutor.__call__


class _GaveUp(BaseException):
    """Stops a program. The interpreter would take an `Exception` for a fault of the kernel."""


class _Counter:
    """Counts for the program that is running. All of its warps take the same path."""

    def __init__(self) -> None:
        self._sites: list[Site] = []
        self._numbers: dict[tuple[int, ...], int] = {}  # the index there of each stack of calls
        self._profiles: dict[object, Profile] = {}  # Programs that are alike share one.
        self.start(frozenset())

    def start(self, stop: Set[Site]) -> None:
        self._stop, self._visits, self._trips = stop, Counter[int](), Counter[int]()

    def visit(self) -> None:
        number = self._caller()
        if self._stop and self._sites[number] in self._stop:
            raise _GaveUp
        self._visits[number] += 1

    def trip(self) -> None:
        self._trips[self._caller()] += 1

    def profile(self, warps: int, bytes_moved: int) -> Profile:
        key = warps, bytes_moved, tuple(self._visits.items()), tuple(self._trips.items())
        if key not in self._profiles:
            profile = self._profiles[key] = Profile(warps, bytes_moved)
            for by_site, by_number in (profile.visits, self._visits), (profile.trips, self._trips):
                for number, times in by_number.items():
                    if site := self._sites[number]:
                        by_site[site] += warps * times
        return self._profiles[key]

    def _caller(self) -> int:
        frames, key, frame = [], [], sys._getframe(2)
        while frame.f_code is not _run.__code__:
            if "statement_observer" in frame.f_globals:  # The interpreter lends it to the kernels.
                frames.append(frame)
                key += id(frame.f_code), frame.f_lasti
            frame = frame.f_back
        if (number := self._numbers.get(stack := tuple(key))) is None:
            lines = [(frame.f_code.co_filename, frame.f_lineno) for frame in frames]
            number = self._numbers[stack] = len(self._sites)
            self._sites.append(site_of(reversed(lines)) if own_file(lines[0][0]) else ())
        return number


_counter = _Counter()


def install() -> None:
    """Change the interpreter for good. This must come before it has run a kernel."""
    patch_once_per_launch()
    remember_types()
    report_statements(_counter)


class Observer:
    """Runs a sample of the programs in place of each launch of one call.

    Args:
        launches: Those that the driver saw for the same call, with their binaries.
        coordinates: As for `Sampler`.
        counted_on_zeros: As in `Work`.
    """

    def __init__(
        self, launches: list[Launch], coordinates: int, counted_on_zeros: str | None
    ) -> None:
        self._launches, self._coordinates = launches, coordinates
        self._counted_on_zeros = counted_on_zeros
        self._windows: dict[str, int] = {}
        # A launch that ran whole on known values is not run again. This has what it left.
        self._finished: dict[int, tuple[Observed, list[torch.UntypedStorage]]] = {}
        self._memory = triton_memory.Memory()

    def observe(self, call: Callable[[], None], size: int) -> list[Observed]:
        """Repeat the call, running ever more of a launch, until no count depends on the rest."""
        while True:
            try:
                return self._attempt(call, Sampler(self._coordinates, size, self._windows))
            except triton_memory.UnknownValue as unknown:
                name = self._launches[unknown.launch - 1].name
                self._windows[name] = 4 * self._windows.get(name, 1)

    def mark_as_known(self, tensor: Tensor) -> None:
        self._memory.mark_as_known(tensor)

    def _attempt(self, call: Callable[[], None], sampler: Sampler) -> list[Observed]:
        def execute(executor: Any, *arguments: Any, **options: Any) -> None:
            self._launch(sampler, executor, arguments, options)

        self._memory = triton_memory.Memory()
        with patch.object(interpreter.GridExecutor, "__call__", execute):
            call()
        if missed := self._launches[len(sampler.observed) :]:
            raise CannotCountError(f"the driver launched {missed[0].name}, but not the interpreter")
        return sampler.observed

    def _launch(
        self, sampler: Sampler, executor: Any, arguments: tuple[Any, ...], options: dict[str, Any]
    ) -> None:
        at, grid, memory = len(sampler.observed), (*executor.grid, 1, 1)[:3], self._memory
        seen = executor.fn.__name__, math.prod(grid)
        if seen not in [(launch.name, launch.programs) for launch in self._launches[at : at + 1]]:
            raise CannotCountError(f"the interpreter launches {seen}, and the driver did not")
        launch, is_last = self._launches[at], at == len(self._launches) - 1
        tensors = [*filter(torch.is_tensor, tree_leaves((arguments, options)))]
        storages = [
            *{t.untyped_storage().data_ptr(): t.untyped_storage() for t in tensors}.values()
        ]
        follows_sample = memory.start_launch(tensors)
        if at in self._finished:
            observed, contents = self._finished[at]
            sampler.observed.append(observed)
            for storage, content in zip(storages, contents, strict=True):
                storage.copy_(content)
            return

        # The interpreter calls a grid that is a function when all is ready for the first program.
        def run_sample(ready: dict[str, Any]) -> tuple[int]:
            interpreter.interpreter_builder.set_grid_dim(*grid)
            run = partial(_run, partial(executor.fn, **ready), grid, launch, memory)
            sampler.observe(
                launch, run, run_together=partial(_run_together, run, grid),
                follows_sample=follows_sample, is_last=is_last,
            )  # fmt: skip
            return (0,)

        executor.grid = run_sample
        is_tracked = follows_sample and launch.name != self._counted_on_zeros
        tracking = triton_memory.tracking_unknowns() if is_tracked else nullcontext()
        with triton_memory.following(memory), tracking:
            _execute(executor, *arguments, **options)
        is_whole = sampler.observed[-1].sample == launch.programs
        memory.end_launch(is_whole)
        if is_whole and not follows_sample:
            self._finished[at] = sampler.observed[-1], [storage.clone() for storage in storages]


def _run_together(
    run: RunProgram, grid: tuple[int, ...], programs: list[int]
) -> dict[int, Profile]:
    """The programs of a batch take the same path. Each is given an equal share of its bytes."""
    profiles = {}
    for batch, profile in triton_batches.in_batches(partial(run, 0, frozenset()), grid, programs):
        assert profile is not None
        share = replace(profile, bytes_moved=profile.bytes_moved / len(batch))
        profiles |= dict.fromkeys(batch, share)
    return profiles


def _run(
    kernel: Callable[[], None], grid: tuple[int, ...], launch: Launch,
    memory: triton_memory.Memory, program: int, stop: Set[Site],
) -> Profile | None:  # fmt: skip
    interpreter.interpreter_builder.set_grid_idx(*map(int, np.unravel_index(program, grid, "F")))
    _counter.start(stop)
    memory.start_program()
    try:
        kernel()
    except _GaveUp:
        memory.abandon_program()
        return None
    return _counter.profile(launch.warps, memory.bytes_moved)
