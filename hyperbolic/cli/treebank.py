"""Declares the flags of `hyperbolic treebank`, and prints its counts."""

import json
from argparse import Namespace

from hyperbolic import probes
from hyperbolic.cli.command import Command, Handler
from hyperbolic.cli.flags import add_flags, default, given, names
from hyperbolic.cli.printing import print_table
from hyperbolic.probes.code.languages import LANGUAGES
from hyperbolic.probes.code.treebank import HELD_OUT, MAX_TOKENS, MIN_TOKENS, describe_left_out
from hyperbolic.probes.code.units import UNITS


def treebank(command: Command) -> Handler:
    """Add the command's flags, and return its handler."""
    add = command.add_argument
    add("sources", nargs="+", metavar="SOURCE", help="source files, or folders of them")
    add("--lang", required=True, metavar="|".join(LANGUAGES), help="the programming language")
    add("--out", required=True, metavar="DIR", help="the treebank's folder")
    add("--unit", metavar="|".join(UNITS), help=f"what a tree is {default(UNITS[0])}")
    add("--min-tokens", type=int, metavar="N", help=f"the shortest tree {default(MIN_TOKENS)}")
    add("--max-tokens", type=int, metavar="N", help=f"the longest tree {default(MAX_TOKENS)}")
    skipped = "names or paths to skip, such as `tests,*.min.js`"
    add("--exclude", action="extend", type=names, metavar="PATTERNS", help=skipped)
    add("--max-trees", type=int, metavar="N", help="keep a random sample of this many trees")
    share = f"the share of dev, and of test {default(HELD_OUT)}"
    add("--held-out", type=float, metavar="SHARE", help=share)
    add("--seed", type=int, help=f"the seed of the split and the sample {default(0)}")
    add_flags(command, "--overwrite", "--json")
    return _treebank


def _treebank(args: Namespace) -> None:
    options = given(args, ["lang", "unit", "min_tokens", "max_tokens", "exclude", "overwrite"])
    options |= given(args, ["max_trees", "held_out", "seed"])
    counts = probes.write_code_treebank(args.sources, args.out, **options)
    if args.json:
        print(json.dumps(counts))
        return
    print_table([{"split": split, **sizes} for split, sizes in counts["splits"].items()])
    for line in describe_left_out(counts["files_left_out"], counts["trees_left_out"]):
        print(line)
    print(f"The treebank is in {args.out}.")
