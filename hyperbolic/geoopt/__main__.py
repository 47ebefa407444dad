"""`python -m hyperbolic.geoopt [--report] SCRIPT [ARGUMENTS]` runs a script under `patch()`."""

import runpy
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

from hyperbolic.geoopt import patch, unserved
from hyperbolic.geoopt.replacing import watch_other_functions

_USAGE = "usage: python -m hyperbolic.geoopt [--report] SCRIPT [ARGUMENTS]"


@contextmanager
def _reporting() -> Iterator[None]:
    """Also for a script that fails, exits or is interrupted."""
    watch_other_functions()
    with unserved.tallied() as tallies:
        try:
            yield
        finally:
            print(unserved.table(tallies), file=sys.stderr)


def main() -> int:
    reports = sys.argv[1:2] == ["--report"]
    del sys.argv[: 1 + reports]
    if not sys.argv or not Path(sys.argv[0]).is_file():
        fault = f"there is no file {sys.argv[0]}" if sys.argv else "no script was given"
        print(f"{_USAGE}; {fault}", file=sys.stderr)
        return 2
    sys.path[0] = str(Path(sys.argv[0]).resolve().parent)  # as `python SCRIPT` would have it
    patch()
    with _reporting() if reports else nullcontext():
        runpy.run_path(sys.argv[0], run_name="__main__")
    return 0


if __name__ == "__main__":
    sys.exit(main())
