"""Defines the error for a mistake in the user's input, and the common checks that raise it."""

from collections.abc import Callable, Iterable, Sequence
from contextvars import ContextVar

MAX_COUNT = 10**18  # A count up to this fits in a 64-bit integer with room to spare.


class InputError(ValueError):
    """Signals a mistake in the user's input, such as a bad file, model name or option.

    The message is written for the user. The command line prints it without a traceback.
    """


def _as_argument(name: str, value: object) -> str:
    """Format an option as a Python keyword argument."""
    return f"`{name}`" if value is None else f"`{name}={value!r}`"


# This function formats an option's name and value for a message. The command line replaces it, so
# that its messages show flags in place of Python arguments.
spelling: ContextVar[Callable[[str, object], str]] = ContextVar("spelling", default=_as_argument)


def option(name: str, value: object = None) -> str:
    """Return an option, with its value if one is given, as the caller would have typed it."""
    return spelling.get()(name, value)


def check_count(name: str, count: int, maximum: int = MAX_COUNT) -> None:
    """Raise `InputError` unless `count` is from 1 to `maximum`. The message starts with `name`."""
    if not 1 <= count <= maximum:
        bound = "at least 1" if count < 1 else f"at most {maximum:,}"
        raise InputError(f"{name} must be {bound}, got {count}")


def check_choice(name: str, value: object, choices: Sequence[str]) -> None:
    """Raise `InputError` unless the value of the option `name` is one of `choices`."""
    check_among(option(name), [value], choices)


def check_among(subject: str, values: Iterable[object], choices: Sequence[str]) -> None:
    """Raise `InputError` unless all `values` are in `choices`. The error names `subject`."""
    if unknown := [value for value in values if value not in choices]:
        raise InputError(f"{subject} must be one of {', '.join(choices)}, got {unknown[0]!r}")


def check_seed(seed: int) -> None:
    """Raise `InputError` unless the seed is a non-negative signed 64-bit integer."""
    if not 0 <= seed < 2**63:
        raise InputError(f"the seed must be from 0 to 2^63 - 1, got {seed}")


def cause_of(error: Exception) -> str:
    """Return an error's message on one line, after its type unless that is `InputError`."""
    text = " ".join(str(error).split())
    return text if isinstance(error, InputError) else f"{type(error).__name__}: {text}"
