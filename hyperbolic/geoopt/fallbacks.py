"""Counts the calls that fall back to geoopt's code, for `python -m hyperbolic.geoopt --report`."""

import inspect
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

_LIBRARIES = "geoopt", "hyperbolic", "torch"


@dataclass
class Cost:
    """How often one line called one function, and how long those calls took."""

    calls: int = 0
    seconds: float = 0.0


Usage = dict[tuple[str, str], Cost]  # The key is the function, and the user's line that called it.
_recordings: list[Usage] = []


@contextmanager
def recorded() -> Iterator[Usage]:
    """Record the fallbacks within the `with` block, in the dictionary that it is given."""
    _recordings.append(defaultdict(Cost))
    try:
        yield _recordings[-1]
    finally:
        _recordings.pop()


def call(name: str, function: Callable[..., Any], /, *arguments: Any, **options: Any) -> Any:
    """Run one of geoopt's functions. During a recording, count and time it under `name`."""
    if not _recordings or (line := _calling_line()) is None:
        return function(*arguments, **options)
    cost, start = _recordings[-1][name, line], time.perf_counter()
    try:
        return function(*arguments, **options)
    finally:
        cost.calls += 1
        cost.seconds += time.perf_counter() - start


def _calling_line() -> str | None:
    """Return the innermost line of the user's code on the stack, as "file:line".

    Return None if this fallback runs within another one, whose time already includes it.
    """
    frame, calls = inspect.currentframe(), 0
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] in _LIBRARIES:
        calls += frame.f_code is call.__code__
        frame = frame.f_back
    return f"{frame.f_code.co_filename}:{frame.f_lineno}" if frame and calls == 1 else None


def table(usage: Usage) -> str:
    """Format a recording as a table, with the slowest entry first."""
    if not usage:
        return "No call ran geoopt's own code for the ball, the hyperboloid or an optimiser's step."
    lines = ["These calls reached no kernel. Their seconds leave out the backward pass."]
    lines.append(f"{'seconds':>9} {'calls':>9}  function, and where it was called")
    for (name, line), cost in sorted(usage.items(), key=lambda item: -item[1].seconds):
        lines.append(f"{cost.seconds:9.3f} {cost.calls:9,}  {name}  {line}")
    return "\n".join(lines)
