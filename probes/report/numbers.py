"""Formats scores for the terminal and for reports. Unlike `page.py`, it needs no matplotlib."""

from collections.abc import Mapping
from typing import Any


def number(value: float | None, spec: str = ".3f") -> str:
    return "n/a" if value is None else format(value, spec)


def with_interval(row: Mapping[str, Any], name: str, spec: str = ".3f") -> str:
    """Format a score as "value [low, high]", from the keys `name`, `name_low` and `name_high`."""
    value, low, high = (number(row[name + end], spec) for end in ("", "_low", "_high"))
    return value if row[name] is None else f"{value} [{low}, {high}]"
