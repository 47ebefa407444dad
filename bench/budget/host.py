"""Measures the host's side of a call: torch's launches, and the time. No kernel of ours runs."""

import os
import time
from collections.abc import Iterator
from typing import Any

import torch
from torch.autograd.profiler import profile

from bench.budget.works import Call

# Like views, these ops launch nothing.
_ON_THE_HOST = "empty", "new_empty", "item", "_local_scalar_dense", "resize_", "result_type"
_SECONDS = 0.5
os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # The profiler would report every start and stop.


def torch_launches(call: Call) -> list[str]:
    """Return the names of torch's fills, copies, sums and products. Each counts as one launch."""
    with profile() as profiler:
        call()
    return [event.name.removeprefix("aten::") for event in _launching_ops(profiler)]


def microseconds(call: Call) -> float:
    """Return the least time of many calls.

    On a GPU, torch's ops would only be queued, but here they compute. If that takes longer than
    profiling does, the call is profiled, and their time is taken off.
    """

    def timed() -> float:
        start = time.perf_counter()
        call()
        return 1e6 * (time.perf_counter() - start)

    def less_torch() -> float:
        with profile() as profiler:
            whole = timed()
        return whole - sum(event.cpu_time_total for event in _launching_ops(profiler))

    least, end = min(less_torch() for _ in range(5)), time.perf_counter() + _SECONDS
    while time.perf_counter() < end:
        least = min(least, timed())
    return least


def _launching_ops(profiler: Any) -> Iterator[Any]:
    waiting = [event for event in profiler.function_events if not event.cpu_parent]
    for event in waiting:
        if not event.name.startswith("aten::"):
            waiting += event.cpu_children
        elif _launches(event):
            yield event


def _launches(event: Any) -> bool:
    name = event.name.removeprefix("aten::")
    op = getattr(torch.ops.aten, name)
    is_free = name.startswith(_ON_THE_HOST) or any(getattr(op, o).is_view for o in op.overloads())
    return not is_free or any(map(_launches, event.cpu_children))
