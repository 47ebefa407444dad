"""`python -m hyperbolic.geoopt [--report] SCRIPT [ARGUMENTS]` runs a script under `patch()`."""

import runpy
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

from hyperbolic.geoopt import fallbacks, patch
from hyperbolic.geoopt.replacing import record_other_functions

_USAGE = "usage: python -m hyperbolic.geoopt [--report] SCRIPT [ARGUMENTS]"
_HELP = """Run a geoopt script on the kernels of hyperbolic, without editing it.
With --report, list the calls that reached no kernel when the script ends."""


@contextmanager
def _reporting() -> Iterator[None]:
    """Print the calls that fell back to geoopt, even if the script fails, exits or is stopped."""
    record_other_functions()
    with fallbacks.recorded() as usage:
        try:
            yield
        finally:
            print(fallbacks.table(usage), file=sys.stderr)


def main() -> int:
    """Run the script that the command line names, and return the exit status."""
    reports = sys.argv[1:2] == ["--report"]
    del sys.argv[: 1 + reports]
    if sys.argv[:1] in (["-h"], ["--help"]):
        print(f"{_USAGE}\n\n{_HELP}")
        return 0
    if not sys.argv or not Path(sys.argv[0]).is_file():
        problem = f"there is no file {sys.argv[0]}" if sys.argv else "no script was given"
        print(f"{_USAGE}; {problem}", file=sys.stderr)
        return 2
    sys.path[0] = str(Path(sys.argv[0]).resolve().parent)  # `python SCRIPT` does the same.
    patch()
    with _reporting() if reports else nullcontext():
        runpy.run_path(sys.argv[0], run_name="__main__")
    return 0


if __name__ == "__main__":
    sys.exit(main())
