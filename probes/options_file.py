"""A command's options from a TOML file."""

import difflib
import sys
from argparse import Action, ArgumentParser, ArgumentTypeError, Namespace
from pathlib import Path
from typing import Any

from hyperbolic.probes import flags
from hyperbolic.probes.errors import InputError
from hyperbolic.probes.textfile import encoding_fault, read_lines

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

_MOST_CHARACTERS = 1_000_000


def fill_from_file(args: Namespace, parser: ArgumentParser, path: Path) -> None:
    """Set each option that the command line left out. A key is a flag without its dashes."""
    actions = {
        flag.removeprefix("--"): action
        for action in parser._actions
        for flag in action.option_strings
        if action.dest not in {"help", "config"}
    }
    keys: dict[str, str] = {}
    for key, value in _read(path).items():
        if (action := actions.get(key.replace("_", "-"))) is None:
            close = "".join(
                f"; did you mean {k}?" for k in difflib.get_close_matches(key, actions, 1)
            )
            hint = "; put options before any [table]" if isinstance(value, dict) else close
            raise InputError(f"{path}: there is no option {key!r}{hint}")
        if (first := keys.setdefault(action.dest, key)) != key:
            raise InputError(f"{path}: {first} and {key} are the same option: give it once")
        try:
            converted = _convert(action, value)
        except (ArgumentTypeError, ValueError) as error:
            raise InputError(f"{path}: {key}: {error}") from error
        if getattr(args, action.dest) is action.default:
            setattr(args, action.dest, converted)


def _convert(action: Action, value: Any) -> Any:
    if action.nargs == 0:
        if not isinstance(value, bool):
            raise ValueError(f"expected true or false, got {value!r}")
        return value
    values = value if isinstance(value, list) else [value]
    if any(isinstance(one, bool | dict | list) for one in values):
        raise ValueError(f"expected text or numbers, got {value!r}")
    convert = action.type if callable(action.type) else str
    if action.default == []:  # a flag that may repeat
        return [convert(str(one)) for one in values]
    if isinstance(value, list) and action.type not in {flags.names, flags.integers, flags.numbers}:
        raise ValueError(f"expected one value, got {value!r}")
    return convert(",".join(map(str, values)))


def _read(path: Path) -> dict[str, Any]:
    lines, size = [], 0
    for number, line in read_lines(path):
        if fault := encoding_fault(line):
            raise InputError(f"{path}:{number}: {fault}")
        if (size := size + len(line) + 1) > _MOST_CHARACTERS:
            raise InputError(f"{path} is longer than {_MOST_CHARACTERS:,} characters")
        lines.append(line)
    try:
        return tomllib.loads("\n".join(lines))
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid TOML: {error}") from error
