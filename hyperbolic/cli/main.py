"""Lists the commands, runs the chosen one, and turns its errors into messages."""

import io
import os
import shlex
import sys
from collections.abc import Sequence
from contextlib import redirect_stderr, redirect_stdout
from contextvars import copy_context

import hyperbolic
from hyperbolic.cli.command import Command
from hyperbolic.cli.printing import MayClose

_COMMANDS = {
    "info": ("info:info", "show versions, the instruction set and the back ends"),
    "demo": ("structural:demo", "train a probe on a synthetic treebank, and time the kernel"),
    "inspect": ("structural:inspect", "check treebank files, and count what they hold"),
    "treebank": ("treebank:treebank", "turn source code into a treebank"),
    "train": ("structural:train", "train a structural probe"),
    "evaluate": ("structural:evaluate", "score a trained probe on a treebank file"),
    "parse": ("structural:parse", "turn text into trees with a trained probe"),
    "import": ("structural:import_", "make a run folder from a published probe's checkpoint"),
    "sweep": ("sweep:sweep", "compare many probes, with controls and a report"),
    "cache": ("cache:cache", "list or clear cached vectors, stages and treebanks"),
    "tense": ("tense:tense", "the main-clause tense study"),
}
# These arguments of the library's functions have flags with other names.
_FLAGS = {"everything": "--all", "kind": "--input", "splits": "--train, --dev and --test"}


def parser() -> Command:
    """Return the parser of the whole command line."""
    description = "Probe language models in hyperbolic space."
    top = Command(prog="hyperbolic", description=description, allow_abbrev=True)
    top.add_argument("--version", action="version", version=hyperbolic.__version__)
    top.add_commands(_COMMANDS)
    return top


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status. The default arguments are the program's."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # A narrow locale must not lose the results.
        sys.stdout.reconfigure(errors="backslashreplace")
    with redirect_stdout(MayClose(sys.stdout)), redirect_stderr(MayClose(sys.stderr)):
        try:
            message = copy_context().run(_run, arguments)
        except ModuleNotFoundError as error:
            message = (
                f"this command needs the package {error.name}, which is missing: "
                "`pip install .` in the clone installs all that the probes need"
            )
        except (hyperbolic.BackendUnavailableError, OSError) as error:
            message = str(error)
        except MemoryError as error:
            message = f"out of memory. {error}".strip()
        except KeyboardInterrupt:
            print("hyperbolic: interrupted", file=sys.stderr)
            return 130
        finally:
            sys.stdout.flush()
        if message is not None:
            print(f"hyperbolic: error: {message}", file=sys.stderr)
    return 0 if message is None else 2


def _run(arguments: Sequence[str] | None) -> str | None:
    """Parse the arguments and run the command. Return the message of an `InputError`, or None."""
    given = sys.argv[1:] if arguments is None else arguments
    args = parser().parse_args(list(map(_expand_tilde, given)))
    if args.command == "info":  # It must work even if the probes' packages are missing.
        args.handler(args)
        return None
    from hyperbolic.cli.messages import printing_messages
    from hyperbolic.probes.errors import InputError, spelling

    spelling.set(_as_flag)
    try:
        with printing_messages():
            args.handler(args)
    except InputError as error:
        return str(error)
    return None


def _expand_tilde(argument: str) -> str:
    """Expand the tilde in `--out=~/a`, which a shell does only in `--out ~/a`."""
    flag, equals, value = argument.partition("=")
    return flag + equals + os.path.expanduser(value) if flag.startswith("--") else argument  # noqa: PTH111


def _as_flag(name: str, value: object) -> str:
    """Spell an argument of the library as its flag, for use in an error message."""
    flag = _FLAGS.get(name, f"--{name.replace('_', '-')}")
    return flag if value is None or value is True else f"{flag} {shlex.quote(str(value))}"
