"""Reads a command's options from a TOML file, as `sweep --config` does."""

import os
from argparse import Action, ArgumentTypeError, Namespace
from pathlib import Path
from typing import Any

from hyperbolic.cli import flags
from hyperbolic.cli.command import Command
from hyperbolic.probes.data.textfile import MB, Limit, open_input
from hyperbolic.probes.data.toml_file import read_toml, suggestion
from hyperbolic.probes.errors import InputError

_LIMIT = Limit("an options file", 4 * MB)


def fill_from_file(args: Namespace, command: Command, path: Path) -> None:
    """Set each option that the command line left out. A key is a flag without its dashes."""
    actions = {
        flag.removeprefix("--"): action
        for flag, action in command.flags.items()
        if action.dest not in {"help", "config"}
    }
    keys: dict[str, str] = {}
    with open_input(path, _LIMIT) as file:
        options = read_toml(file)
    for key, value in options.items():
        if (action := actions.get(key.replace("_", "-"))) is None:
            close = suggestion(key, actions)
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
    """Convert a TOML value to what the flag would have given on the command line."""
    if action.nargs == 0:
        if not isinstance(value, bool):
            raise ValueError(f"expected true or false, got {value!r}")
        return value
    values = value if isinstance(value, list) else [value]
    if any(isinstance(one, bool | dict | list) for one in values):
        raise ValueError(f"expected text or numbers, got {value!r}")
    # No shell has expanded the tildes here. Unlike pathlib's `expanduser`, this one leaves a name
    # such as ~x.txt alone.
    values = [os.path.expanduser(str(one)) for one in values]  # noqa: PTH111
    convert = action.type if callable(action.type) else str
    if action.default == []:  # This flag may be repeated.
        return list(map(convert, values))
    if isinstance(value, list) and action.type not in flags.LISTS:
        raise ValueError(f"expected one value, got {value!r}")
    return convert(",".join(values))
