"""`python -m hyperbolic.geoopt SCRIPT [ARGUMENTS]` runs a script under `patch()`."""

import runpy
import sys
from pathlib import Path

from hyperbolic.geoopt import patch


def main() -> int:
    del sys.argv[0]
    if not sys.argv or not Path(sys.argv[0]).is_file():
        fault = f"there is no file {sys.argv[0]}" if sys.argv else "no script was given"
        print(f"usage: python -m hyperbolic.geoopt SCRIPT [ARGUMENTS]; {fault}", file=sys.stderr)
        return 2
    sys.path[0] = str(Path(sys.argv[0]).resolve().parent)  # as `python SCRIPT` would have it
    patch()
    runpy.run_path(sys.argv[0], run_name="__main__")
    return 0


if __name__ == "__main__":
    sys.exit(main())
