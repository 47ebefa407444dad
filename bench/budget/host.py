"""Measures the host's side of a call: its launches, and its time. No kernel of ours runs."""

import ctypes
import os
import time
from collections.abc import Iterator
from functools import cache
from typing import Any, NamedTuple

import torch
from torch.autograd.profiler import profile, record_function

from bench.budget.works import Call

# Like views, these ops launch nothing.
_ON_THE_HOST = "empty", "new_empty", "item", "_local_scalar_dense", "resize_", "result_type"
_OURS, _OTHER = "ours::", "other::"
_SECONDS = 0.1
_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4  # of glibc's mallopt
os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # The profiler would report every start and stop.


class Launched(NamedTuple):
    name: str
    is_ours: bool  # If not, it is torch's kernel, cuBLAS's or the driver's fill.


def note(name: str, is_ours: bool = True) -> None:
    """Tell `launches` of a launch that torch does not make."""
    with record_function((_OURS if is_ours else _OTHER) + name):
        pass


def launches(call: Call) -> list[Launched]:
    """Return the noted launches and torch's, in order. Each op of torch counts as one launch."""
    call()  # Only a first call fills caches.
    with profile() as profiler:
        call()
    events = sorted(_launching_ops(profiler), key=lambda event: event.time_range.start)
    return [Launched(e.name.partition("::")[2], e.name.startswith(_OURS)) for e in events]


def not_ours(launched: list[Launched]) -> list[str]:
    return [one.name for one in launched if not one.is_ours]


def microseconds(call: Call) -> float:
    """Return the least time of many calls.

    On a GPU, torch's ops would only be dispatched and queued, but here they also compute. If that
    takes longer than profiling does, the call is profiled, and the computing is taken off.
    """
    # Like torch's allocator on a GPU, this keeps freed memory. Unmapping it takes milliseconds.
    mallopt = ctypes.CDLL(None).mallopt
    mallopt(_M_MMAP_MAX, 0)
    mallopt(_M_TRIM_THRESHOLD, -1)

    def timed() -> float:
        start = time.perf_counter()
        call()
        return 1e6 * (time.perf_counter() - start)

    def less_computing() -> float:
        with profile() as profiler:
            whole = timed()
        return whole - sum(map(_computing_us, _launching_ops(profiler)))

    least, end = min(less_computing() for _ in range(5)), time.perf_counter() + _SECONDS
    while time.perf_counter() < end:
        least = min(least, timed())
    return least


def _computing_us(event: Any) -> float:
    """Return what an op took beyond its own dispatch and that of the ops that it called."""
    own = max(event.self_cpu_time_total - _dispatch_us(), 0)
    return float(own + sum(map(_computing_us, event.cpu_children)))


@cache
def _dispatch_us() -> float:
    """Return the time of an op that has next to nothing to compute."""
    one = torch.ones(1)
    with profile() as profiler:
        for _ in range(100):
            torch.add(one, one)
    return float(min(event.cpu_time_total for event in _launching_ops(profiler)))


def _launching_ops(profiler: Any) -> Iterator[Any]:
    waiting = [event for event in profiler.function_events if not event.cpu_parent]
    for event in waiting:
        if event.name.startswith((_OURS, _OTHER)):
            yield event
        elif not event.name.startswith("aten::"):
            waiting += event.cpu_children
        elif _launches(event):
            yield event


def _launches(event: Any) -> bool:
    name = event.name.removeprefix("aten::")
    op = getattr(torch.ops.aten, name)
    is_free = name.startswith(_ON_THE_HOST) or any(getattr(op, o).is_view for o in op.overloads())
    return not is_free or any(map(_launches, event.cpu_children))
