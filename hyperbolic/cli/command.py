"""Defines the argument parser of one command, which loads its flags only when it is chosen."""

import pkgutil
from argparse import Action, ArgumentError, ArgumentParser, Namespace
from collections.abc import Callable, Mapping
from typing import Any

Handler = Callable[[Namespace], None]


class Command(ArgumentParser):
    """An argument parser that declares its flags lazily.

    `declared_by` names the function that adds the flags and returns the command's handler. Its
    module is imported only if the command is chosen, so `hyperbolic info` needs only torch.
    """

    def __init__(self, declared_by: str | None = None, **options: Any) -> None:
        self.flags: dict[str, Action] = {}
        # An abbreviated flag would stop working once another flag shares its start.
        options.setdefault("allow_abbrev", False)
        super().__init__(**options)
        self._declared_by = declared_by
        self.register("action", None, _StoreOnce)

    def add_argument(self, *names: str, **options: Any) -> Action:
        action = super().add_argument(*names, **options)
        self.flags |= dict.fromkeys(names, action)
        return action

    def add_commands(self, commands: Mapping[str, tuple[str, str]]) -> None:
        """Add subcommands, given the declaring function and the summary of each by its name.

        A function is written as `module:function`, relative to `hyperbolic.cli`.
        """
        choices = self.add_subparsers(dest="command", required=True, metavar="COMMAND")
        for name, (function, summary) in commands.items():
            choices.add_parser(name, help=summary, description=summary, declared_by=function)

    def parse_known_args(self, *arguments: Any, **options: Any) -> Any:
        if self._declared_by:
            declare = pkgutil.resolve_name(f"hyperbolic.cli.{self._declared_by}")
            self._declared_by = None
            self.set_defaults(handler=declare(self))
        return super().parse_known_args(*arguments, **options)


class _StoreOnce(Action):
    """Refuses a flag that is given twice with different values, where argparse keeps the last."""

    def __call__(
        self, parser: ArgumentParser, args: Namespace, value: Any, flag: str | None = None
    ) -> None:
        first = vars(args).setdefault("first_values", {}).setdefault(self.dest, value)
        if first is not value and first != value:
            raise ArgumentError(self, f"given twice, as {first} and as {value}: give it once")
        setattr(args, self.dest, value)
