"""The parser of one command."""

import pkgutil
from argparse import Action, ArgumentError, ArgumentParser, Namespace
from collections.abc import Callable, Mapping
from typing import Any

Handler = Callable[[Namespace], None]


class Command(ArgumentParser):
    """`declared_by` names the function that adds its flags and returns its handler.

    That is imported only if the command is chosen, so `hyperbolic info` needs only torch.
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
        """By name: the function that declares each, within `hyperbolic.cli`, and its summary."""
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
    """Where a flag comes twice with different values, argparse would keep the last in silence."""

    def __call__(
        self, parser: ArgumentParser, args: Namespace, value: Any, flag: str | None = None
    ) -> None:
        first = vars(args).setdefault("first_values", {}).setdefault(self.dest, value)
        if first is not value and first != value:
            raise ArgumentError(self, f"given twice, as {first} and as {value}: give it once")
        setattr(args, self.dest, value)
