"""The `hyperbolic` command."""

import io
import json
import os
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from pathlib import Path
from typing import Any, TextIO

import hyperbolic
from hyperbolic.info import describe
from hyperbolic.probes import InputError, commands, flags
from hyperbolic.probes.sweeps import commands as sweep_commands
from hyperbolic.probes.tense import commands as tense_commands


def _info(args: Namespace) -> None:
    report = describe(check=args.check)
    if args.json:
        print(json.dumps(report))
    else:
        for name in ("hyperbolic", "torch", "python", "instruction_set", "threads"):
            print(f"{name.replace('_', ' '):<20}{report[name]}")
        for name, backend in report["backends"].items():
            state = "available" if backend["available"] else f"unavailable: {backend['reason']}"
            if "passed" in backend:
                verdict = "passed" if backend["passed"] else "FAILED"
                state += f"; check {verdict}, worst error {backend['error']:.1e}"
            print(f"{f'back end {name}':<20}{state}")
        if report["build_warning"]:
            print(f"{'warning':<20}{report['build_warning']}")
    if not all(backend.get("passed", True) for backend in report["backends"].values()):
        sys.exit(1)


def _commands_of(parser: ArgumentParser) -> flags.AddCommand:
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")

    def add(name: str, summary: str, handler: flags.Handler | None) -> ArgumentParser:
        # An abbreviated flag would stop working once another flag shares its start.
        command = subparsers.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        command.register("action", None, flags.StoreOnce)
        command.set_defaults(handler=handler)
        return command

    return add


def _parser() -> ArgumentParser:
    parser = ArgumentParser("hyperbolic", description="Probe language models in hyperbolic space.")
    parser.add_argument("--version", action="version", version=hyperbolic.__version__)
    add = _commands_of(parser)
    info = add("info", "show versions, the instruction set and the back ends", _info)
    info.add_argument("--check", action="store_true", help="test each against the reference")
    flags.add_flags(info, "--json")
    commands.add_commands(add)
    sweep_commands.add_commands(add)
    tense_commands.add_commands(_commands_of(add("tense", "the main-clause tense study", None)))
    return parser


class _MayClose:
    """A stream whose reader, such as `head`, may leave early. The command still does its work."""

    def __init__(self, stream: TextIO | None) -> None:
        self._stream = stream or io.StringIO()  # None if it was closed from the start

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        with self._surviving():
            self._stream.write(text)
        return len(text)

    def flush(self) -> None:
        with self._surviving():
            self._stream.flush()

    @contextmanager
    def _surviving(self) -> Iterator[None]:
        try:
            yield
        except BrokenPipeError:
            with Path(os.devnull).open("wb") as nowhere:
                os.dup2(nowhere.fileno(), self._stream.fileno())


def _run(arguments: Sequence[str] | None) -> None:
    try:
        args = _parser().parse_args(arguments)
        args.handler(args)
    except ModuleNotFoundError as error:
        raise InputError(
            f"this command needs the package {error.name}, which is missing: "
            "`pip install .` in the clone installs all that the probes need"
        ) from error
    finally:
        sys.stdout.flush()


def main(arguments: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):  # A narrow locale must not lose the results.
        sys.stdout.reconfigure(errors="backslashreplace")
    with redirect_stdout(_MayClose(sys.stdout)), redirect_stderr(_MayClose(sys.stderr)):
        try:
            _run(arguments)
        except (InputError, hyperbolic.BackendUnavailableError, OSError) as error:
            print(f"hyperbolic: error: {error}", file=sys.stderr)
            return 2
        except KeyboardInterrupt:
            print("hyperbolic: interrupted", file=sys.stderr)
            return 130
    return 0


if __name__ == "__main__":
    sys.exit(main())
