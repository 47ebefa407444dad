"""Implements `hyperbolic cache`, which lists or clears the cache's entries."""

import json
from argparse import Namespace
from dataclasses import asdict

from hyperbolic import probes
from hyperbolic.cli import flags
from hyperbolic.cli.command import Command, Handler
from hyperbolic.cli.printing import print_table
from hyperbolic.probes.errors import InputError
from hyperbolic.probes.store.disk import cache_folder, size_text


def cache(command: Command) -> Handler:
    command.add_argument("action", nargs="?", choices=("list", "clear"), default="list")
    command.add_argument("ids", nargs="*", default=[], metavar="ID", help="the entries to clear")
    command.add_argument("--model", metavar="NAME_OR_DIR", help="clear this model's vectors")
    command.add_argument("--all", action="store_true", help="clear every entry")
    flags.add_flags(command, "--json")
    return _cache


def _cache(args: Namespace) -> None:
    if args.action == "clear":
        entries = probes.clear_cache(args.ids, model=args.model, everything=args.all)
    elif args.ids or args.model or args.all:
        raise InputError("ids, --model and --all go with `hyperbolic cache clear`")
    else:
        entries = probes.list_cache()
    if args.json:
        print(json.dumps(list(map(asdict, entries)), default=str))
        return
    if entries:
        rows = [{"id": e.id, "size": size_text(e.bytes), "content": e.content} for e in entries]
        print_table(rows)
    total = size_text(sum(entry.bytes for entry in entries))
    print(f"{total} {'cleared from' if args.action == 'clear' else 'in'} {cache_folder()}")
