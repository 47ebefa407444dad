"""Reads a user's TOML file, and suggests corrections for misspelt keys."""

import difflib
import sys
from collections.abc import Iterable
from typing import Any

from hyperbolic.probes.data.textfile import InputFile
from hyperbolic.probes.errors import InputError

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib


def read_toml(file: InputFile) -> dict[str, Any]:
    text = "\n".join(line for _, line in file.lines())
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{file.path} is not valid TOML: {error}") from error


def suggestion(key: str, known: Iterable[str]) -> str:
    """Return "; did you mean ...?" with the closest known key, or "" if none is close."""
    return "".join(f"; did you mean {k}?" for k in difflib.get_close_matches(key, list(known), 1))
