"""Counts the calls that reach no kernel, for `python -m hyperbolic.geoopt --report`."""

import inspect
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

_LIBRARIES = "geoopt", "hyperbolic", "torch"


@dataclass
class Tally:
    calls: int = 0
    seconds: float = 0.0


Tallies = dict[tuple[str, str], Tally]  # by function, and by the user's line that led to it
_listeners: list[Tallies] = []


@contextmanager
def tallied() -> Iterator[Tallies]:
    _listeners.append(defaultdict(Tally))
    try:
        yield _listeners[-1]
    finally:
        _listeners.pop()


def call(name: str, function: Callable[..., Any], /, *arguments: Any, **options: Any) -> Any:
    """Run a function of geoopt's own."""
    if not _listeners or (line := _users_line()) is None:
        return function(*arguments, **options)
    tally, start = _listeners[-1][name, line], time.perf_counter()
    try:
        return function(*arguments, **options)
    finally:
        tally.calls += 1
        tally.seconds += time.perf_counter() - start


def _users_line() -> str | None:
    """None within another such call, whose time has this one's in it."""
    frame, calls = inspect.currentframe(), 0
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] in _LIBRARIES:
        calls += frame.f_code is call.__code__
        frame = frame.f_back
    return f"{frame.f_code.co_filename}:{frame.f_lineno}" if frame and calls == 1 else None


def table(tallies: Tallies) -> str:
    if not tallies:
        return "No call ran geoopt's own code for the ball, the hyperboloid or an optimiser's step."
    lines = ["These calls reached no kernel. Their seconds leave out the backward pass."]
    lines.append(f"{'seconds':>9} {'calls':>9}  function, and where it was called")
    for (name, line), tally in sorted(tallies.items(), key=lambda item: -item[1].seconds):
        lines.append(f"{tally.seconds:9.3f} {tally.calls:9,}  {name}  {line}")
    return "\n".join(lines)
