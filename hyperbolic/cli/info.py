"""Implements `hyperbolic info`, which shows the versions and the back ends."""

import json
import sys
from argparse import Namespace

from hyperbolic.cli.command import Command, Handler
from hyperbolic.info import describe


def info(command: Command) -> Handler:
    command.add_argument("--check", action="store_true", help="test that each back end is correct")
    command.add_argument("--json", action="store_true", help="print the result as JSON")
    return _info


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
