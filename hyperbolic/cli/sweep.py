"""Implements `hyperbolic sweep`, which compares many probes."""

import json
import sys
from argparse import Namespace
from dataclasses import fields, replace
from functools import partial
from pathlib import Path
from typing import Any

from hyperbolic import probes
from hyperbolic.cli import flags
from hyperbolic.cli.command import Command, Handler
from hyperbolic.cli.flags import default
from hyperbolic.cli.options_file import fill_from_file
from hyperbolic.cli.printing import print_table
from hyperbolic.probes.errors import InputError
from hyperbolic.probes.store.devices import probe_device
from hyperbolic.probes.store.workers import Workers
from hyperbolic.probes.structural import defaults
from hyperbolic.probes.structural.probes.registry import has_curvature
from hyperbolic.probes.sweeps import findings
from hyperbolic.probes.sweeps.grid import COMPARED_SEEDS, LIKELIHOOD_CONTROLS, Grid
from hyperbolic.probes.sweeps.study import default_workers
from hyperbolic.probes.sweeps.tables import views


def sweep(command: Command) -> Handler:
    add = command.add_argument
    add("--config", type=Path, metavar="FILE", help="options in TOML, which flags override")
    flags.add_data_flags(command)
    models = "a Hugging Face model, or NAME@REVISION; repeat it to compare several"
    add("--model", action="append", default=[], metavar="NAME_OR_DIR", help=models)
    flags.add_input_flags(command)
    limit = "the most disk space for cached vectors, such as 20GB (default: the free space)"
    add("--cache-limit", type=flags.size, metavar="SIZE", help=limit)
    add("--out", metavar="DIR", help="the folder for the results, where the same command resumes")
    add("--layers", type=flags.integers, help="the layers, such as 0-12 or 4,8 (default: all)")
    add("--probes", type=flags.class_names, help=f"probes, as in train {default(Grid.probes)}")
    add("--tasks", type=flags.class_names, help=f"tasks, as in train {default(Grid.tasks)}")
    add("--losses", type=flags.names, help=f"losses, as in train {default(defaults.LOSS)}")
    add("--ranks", type=flags.integers, help=f"the probes' dimensions {default(Grid.ranks)}")
    add("--curvatures", type=flags.numbers, help=f"the ball's c {default(Grid.curvatures)}")
    add("--normalize", type=flags.names, help=f"none, rms or none,rms {default(Grid.normalize)}")
    scales = f"multipliers of the initial weights' size {default(Grid.initial_scales)}"
    add("--initial-scales", "--initial-scale", type=flags.numbers, help=scales)
    add("--seeds", type=flags.integers, help=f"the seeds of every setting {default(Grid.seeds)}")
    extra = f"more seeds for the compared settings, or none (default: {COMPARED_SEEDS} in all)"
    add("--extra-seeds", type=flags.integers_or_none, help=extra)
    controls = f"the controls to run, or none {default(Grid.controls)}; the head task adds "
    controls += ",".join(LIKELIHOOD_CONTROLS)
    add("--controls", type=flags.names, help=controls)
    another = "another treebank to score on, in any language; may repeat"
    add("--transfer", action="append", default=[], metavar="FILE", help=another)
    flags.add_training_flags(command)
    add("--workers", type=int, metavar="N", help="processes on this machine (default: one a core)")
    add("--threads", type=int, metavar="N", help=f"threads for each job {default(Workers.threads)}")
    flags.add_figures_flag(command)
    flags.add_flags(command, "--scheduler", "--device", "--skip-invalid", "--overwrite", "--json")
    return partial(_sweep, command)


def _sweep(command: Command, args: Namespace) -> None:
    if args.config:
        fill_from_file(args, command, args.config)
    if not args.out:
        raise InputError("give --out, the folder for the results")
    args.controls = [] if args.controls == ["none"] else args.controls
    choices = flags.given(args, [field.name for field in fields(Grid)])
    choices["model"] = args.model or None
    grid = Grid(**choices)
    if not any(map(has_curvature, grid.probes)):
        flags.note_unused(args, "on probes that have no curvature", "curvatures")
    if args.scheduler:
        flags.note_unused(args, "on a cluster", "workers")
    args.processes = args.workers
    chosen = flags.given(args, ["scheduler", "processes", "threads"])
    splits, features = flags.splits_from(args), flags.features_from(args)
    workers = replace(default_workers(probe_device(args.device)), **chosen)
    names = "transfer", "device", "figures", "skip_invalid", "overwrite", "cache_limit"
    options = flags.given(args, names)
    results = probes.sweep(grid, splits, args.out, features=features, workers=workers, **options)
    if args.json:
        print(json.dumps(results))
    else:
        _print_results(results, Path(args.out))
    if failed := results["failed"]:
        print(f"{len(failed)} run(s) failed; the same command tries them again", file=sys.stderr)
        sys.exit(1)


def _print_results(results: dict[str, Any], folder: Path) -> None:
    for by_split in views(results):
        for view in by_split:
            title = f"{view.task} on {view.split_name}, {view.loss} loss"
            print(f"{title}: mean [95% interval] ± spread over seeds")
            print_table(view.comparison())
            print("", *findings.of_view(view), sep="\n")
            print(f"Best on dev with the {view.loss} loss: {folder / view.compared[0]['run']}\n")
    print(f"The report is {folder / 'report.html'}, and results.csv beside it has every run")
