"""Runs the command line as `python -m hyperbolic`."""

import sys

from hyperbolic.cli.main import main

if __name__ == "__main__":
    sys.exit(main())
