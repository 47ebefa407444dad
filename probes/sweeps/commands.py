"""The `hyperbolic sweep` and `hyperbolic cache` commands."""

import json
import sys
from argparse import ArgumentParser, Namespace
from dataclasses import asdict, fields, replace
from functools import partial
from pathlib import Path
from typing import Any

from hyperbolic import probes
from hyperbolic.probes import flags
from hyperbolic.probes.errors import InputError


def add_commands(add_command: flags.AddCommand) -> None:
    parser = add_command("sweep", "compare many probes, with controls and a report", None)
    parser.set_defaults(handler=partial(_sweep, parser))
    add = parser.add_argument
    add("--config", type=Path, metavar="FILE", help="options in TOML, which flags override")
    flags.add_data_flags(parser)
    add("--out", metavar="DIR", help="the folder; the same command resumes there")
    add("--layers", type=flags.integers, help="such as 0-12 or 4,8 (default: all)")
    add("--probes", type=flags.names, help="default: poincare,euclidean")
    add("--tasks", type=flags.names, help="of distance (default) and depth")
    add("--ranks", type=flags.integers, help="default: 64")
    add("--curvatures", type=flags.numbers, help="values of the ball's c (default: 1)")
    add("--seeds", type=flags.integers, help="for every setting (default: 0)")
    add("--extra-seeds", type=flags.integers, help="for the best settings and the controls only")
    add("--controls", type=flags.names, help="default: clipped,layer0,untrained; or none")
    add(
        "--transfer",
        action="append",
        default=[],
        metavar="FILE",
        help="another treebank to score on, in any language; may repeat",
    )
    flags.add_training_flags(parser)
    add("--workers", type=int, metavar="N", help="processes on this machine (default: one a core)")
    add("--threads", type=int, metavar="N", help="for each job (default: 1)")
    names = "--scheduler", "--figures", "--device", "--skip-invalid", "--overwrite", "--json"
    flags.add_flags(parser, *names)

    parser = add_command("cache", "list or clear cached vectors, stages and treebanks", _cache)
    parser.add_argument("action", nargs="?", choices=("list", "clear"), default="list")
    parser.add_argument("ids", nargs="*", default=[], metavar="ID", help="the entries to clear")
    parser.add_argument("--model", metavar="NAME_OR_DIR", help="clear this model's vectors")
    parser.add_argument("--all", action="store_true", help="clear every entry")
    flags.add_flags(parser, "--json")


def _sweep(parser: ArgumentParser, args: Namespace) -> None:
    from hyperbolic.probes.devices import probe_device
    from hyperbolic.probes.options_file import fill_from_file
    from hyperbolic.probes.sweeps.study import default_workers

    if args.config:
        fill_from_file(args, parser, args.config)
    if not args.out:
        raise InputError("give --out, the folder for the results")
    args.controls = [] if args.controls == ["none"] else args.controls
    choices = flags.given(args, [field.name for field in fields(probes.Grid)])
    grid = probes.Grid(**choices | {"model": args.model})
    if set(grid.probes) == {"euclidean"}:
        flags.note_unused(args, "on the Euclidean probe", "curvatures")
    if args.scheduler:
        flags.note_unused(args, "on a cluster", "workers")
    args.processes = args.workers
    chosen = flags.given(args, ["scheduler", "processes", "threads"])
    results = probes.sweep(
        grid,
        flags.splits_from(args),
        args.out,
        features=flags.features_from(args),
        workers=replace(default_workers(probe_device(args.device)), **chosen),
        **flags.given(args, ["transfer", "device", "figures", "skip_invalid", "overwrite"]),
    )
    if args.json:
        print(json.dumps(results))
    else:
        _print_results(results, Path(args.out))
    if failed := results["failed"]:
        print(f"{len(failed)} run(s) failed; the same command tries them again", file=sys.stderr)
        sys.exit(1)


def _print_results(results: dict[str, Any], folder: Path) -> None:
    from hyperbolic.probes.sweeps.tables import views

    for task in results["config"]["tasks"]:
        for view in views(results, task):
            print(f"{task} on {view.split_name}: mean [95% interval] ± spread over seeds")
            _print_table(view.comparison())
            print(
                *view.clip_share(), f"Best on dev: {folder / view.compared[0]['run']}\n", sep="\n"
            )
    print(f"The report is {folder / 'report.html'}, and results.csv beside it has every run")


def _print_table(rows: list[dict[str, Any]]) -> None:
    lines = [list(rows[0]), *([str(cell) for cell in row.values()] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        print("  ".join(map(str.ljust, line, widths)).rstrip())


def _cache(args: Namespace) -> None:
    from hyperbolic.probes.storage import cache_folder, size_text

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
        _print_table(
            [{"id": e.id, "size": size_text(e.bytes), "content": e.content} for e in entries]
        )
    total = size_text(sum(entry.bytes for entry in entries))
    print(f"{total} {'cleared from' if args.action == 'clear' else 'in'} {cache_folder()}")
