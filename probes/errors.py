"""The error for a user's mistake, and how its message names an option."""

from collections.abc import Callable, Iterable, Sequence
from contextvars import ContextVar

MOST_COUNT = 10**18  # with room to spare in 64 bits


class InputError(ValueError):
    """A mistake in what the user gave: a file, a model name or an option."""


def _as_argument(name: str, value: object) -> str:
    return f"`{name}`" if value is None else f"`{name}={value!r}`"


# A caller that has other names for the arguments, as the command line has, sets this.
spelling: ContextVar[Callable[[str, object], str]] = ContextVar("spelling", default=_as_argument)


def option(name: str, value: object = None) -> str:
    """An argument, perhaps with a value, as the caller would write it."""
    return spelling.get()(name, value)


def check_count(name: str, count: int, most: int = MOST_COUNT) -> None:
    if not 1 <= count <= most:
        bound = "at least 1" if count < 1 else f"at most {most:,}"
        raise InputError(f"{name} must be {bound}, got {count}")


def check_choice(name: str, value: object, choices: Sequence[str]) -> None:
    check_among(option(name), [value], choices)


def check_among(subject: str, values: Iterable[object], choices: Sequence[str]) -> None:
    """Raise `InputError` unless all `values` are `choices`. Its message starts with `subject`."""
    if unknown := [value for value in values if value not in choices]:
        raise InputError(f"{subject} must be one of {', '.join(choices)}, got {unknown[0]!r}")


def check_seed(seed: int) -> None:
    if not 0 <= seed < 2**63:
        raise InputError(f"the seed must be from 0 to 2^63 - 1, got {seed}")


def cause_of(error: Exception) -> str:
    text = " ".join(str(error).split())
    return text if isinstance(error, InputError) else f"{type(error).__name__}: {text}"
