"""Implements the commands for one structural probe, from `demo` to `import`."""

import json
import os
from argparse import Namespace
from collections.abc import Sequence
from dataclasses import fields
from pathlib import Path

from hyperbolic import probes
from hyperbolic.cli import flags
from hyperbolic.cli.command import Command, Handler
from hyperbolic.cli.flags import add_flags, class_name, default
from hyperbolic.cli.printing import print_table, print_utf8
from hyperbolic.probes.code.languages import LANGUAGES
from hyperbolic.probes.code.reading import language_of
from hyperbolic.probes.code.units import UNITS
from hyperbolic.probes.data import words
from hyperbolic.probes.data.tokens import DEFAULT_LANGUAGE
from hyperbolic.probes.report.numbers import number, with_interval
from hyperbolic.probes.store.output_folder import check_output_file
from hyperbolic.probes.structural import defaults
from hyperbolic.probes.structural.probes.registry import (
    BUILTIN_PROBES,
    accepts_keyword,
    has_curvature,
)
from hyperbolic.probes.structural.tasks import BUILTIN_TASKS, SINGLE_MAP_TASKS
from hyperbolic.probes.structural.tasks.losses import DISTANCE_LOSSES
from hyperbolic.probes.vectors.conventions import CONVENTIONS

_USER_CLASS = "or your own as package.module:Class"
_RUN_OPTIONS = "probe", "task", "device", "device_map", "trust_remote_code"


def demo(command: Command) -> Handler:
    out = "the run folder (default: a new one in runs/)"
    command.add_argument("--out", metavar="DIR", help=out)
    add_flags(command, "--device", "--overwrite")
    return _demo


def inspect(command: Command) -> Handler:
    command.add_argument("files", nargs="+", metavar="FILE", help="treebank files")
    add_flags(command, "--json", "--skip-invalid")
    return _inspect


def train(command: Command) -> Handler:
    add = command.add_argument
    flags.add_data_flags(command)
    add_flags(command, "--model", "--layer")
    flags.add_input_flags(command)
    add("--out", required=True, metavar="DIR", help="the run folder")
    for role, builtin in ("probe", BUILTIN_PROBES), ("task", BUILTIN_TASKS):
        usual = default(getattr(probes.RunSettings, role))
        add(f"--{role}", type=class_name, help=f"{', '.join(builtin)}, {_USER_CLASS} {usual}")
    loss = f"the distance task's loss {default(defaults.LOSS)}"
    add("--loss", metavar="|".join(DISTANCE_LOSSES), help=loss)
    add("--rank", type=int, help=f"the dimension of the probe's space {default(defaults.RANK)}")
    add("--curvature", type=float, metavar="C", help=f"the ball's c {default(defaults.CURVATURE)}")
    add("--normalize", metavar="none|rms", help=f"input scaling {default(defaults.NORMALIZE)}")
    scale = f"a multiplier of the initial weights' size {default(defaults.INITIAL_SCALE)}"
    add("--initial-scale", type=float, help=scale)
    add("--seed", type=int, help=f"the random seed {default(defaults.SEED)}")
    flags.add_training_flags(command)
    add_flags(command, "--device", "--skip-invalid", "--overwrite", "--json")
    return _train


def evaluate(command: Command) -> Handler:
    _add_run_flags(command)
    command.add_argument("file", metavar="FILE", help="the treebank file to score on")
    command.add_argument("--features", metavar="FILE", help="HDF5 vectors, in place of the model's")
    table = "write each word's gold and predicted head and relation as CSV"
    command.add_argument("--predictions", type=Path, metavar="FILE", help=table)
    add_flags(command, "--first-layer", "--device", "--skip-invalid", "--overwrite", "--json")
    return _evaluate


def parse(command: Command) -> Handler:
    add = command.add_argument
    _add_run_flags(command)
    add("text", metavar="TEXT_OR_FILE", help="the text to parse, or a file that holds it")
    add("--depth", metavar="RUN_DIR", help="a depth probe's run, which picks the trees' roots")
    usually = "the kind of input (default: text, but a file is tokens unless its name tells)"
    add("--input", choices=[*words.KINDS, "code"], help=usually)
    add("--lang", help=f"the language of the text {default(DEFAULT_LANGUAGE)}, or of the code")
    add("--unit", choices=UNITS, help=f"the part of the code that is a tree {default(UNITS[0])}")
    add("--out", type=Path, metavar="FILE", help="write CoNLL-U, or draw an .svg, .pdf or .png")
    add_flags(command, "--device", "--overwrite")
    return _parse


def import_(command: Command) -> Handler:
    command.add_argument("checkpoint", metavar="FILE", help="the published probe's weights")
    command.add_argument("--task", choices=SINGLE_MAP_TASKS, help=default(defaults.TASK))
    command.add_argument("--out", required=True, metavar="DIR", help="the run folder")
    code = "encode text as this code did (default: chen for a Poincaré probe, or hewitt-manning)"
    command.add_argument("--trained-by", choices=CONVENTIONS, help=code)
    add_flags(command, "--model", "--layer", "--trust-remote-code", "--overwrite")
    return _import


def _add_run_flags(command: Command) -> None:
    command.add_argument("run", metavar="RUN_DIR", help="the folder of a trained probe")
    for role in "probe", "task":
        allowing = f"allow the import of the run's custom {role}, as package.module:Class"
        command.add_argument(f"--{role}", action="append", type=class_name, help=allowing)
    add_flags(command, "--device-map", "--trust-remote-code")


def _demo(args: Namespace) -> None:
    from hyperbolic.probes.structural.runs.demonstration import SPEED_SHAPE

    result = probes.demo(args.out, device=args.device, overwrite=args.overwrite)
    _print_run(result.run)
    batch, words, width = SPEED_SHAPE
    print(f"\nLoss and gradient on the CPU, {batch} sentences of {words} words, rank {width}:")
    print(f"  tree_loss      {result.kernel_seconds * 1e3:7.1f} ms")
    ratio = result.pytorch_seconds / result.kernel_seconds
    print(f"  plain PyTorch  {result.pytorch_seconds * 1e3:7.1f} ms ({ratio:.1f} times as long)")


def _inspect(args: Namespace) -> None:
    counts = probes.inspect(args.files, skip_invalid=args.skip_invalid)
    lines = (f"{name:<16}{count:>10}" for name, count in counts.items())
    print(json.dumps(counts) if args.json else "\n".join(lines))


def _train(args: Namespace) -> None:
    chosen = flags.given(args, [field.name for field in fields(probes.RunSettings)])
    settings = probes.RunSettings(**chosen | {"model": args.model})
    if not has_curvature(settings.probe):
        flags.note_unused(args, f"on the {settings.probe} probe", "curvature")
    if not accepts_keyword(settings.probe, "initial_scale"):
        reason = f"on {settings.probe}, which takes no such keyword"
        flags.note_unused(args, reason, "initial_scale")
    splits, features = flags.splits_from(args), flags.features_from(args)
    options = flags.given(args, ["device", "skip_invalid", "overwrite"])
    run = probes.train(settings, splits, args.out, features=features, **options)
    if args.json:
        print(json.dumps({split: run.results[split] for split in ("dev", "test")}))
    else:
        _print_run(run)


def _evaluate(args: Namespace) -> None:
    features = probes.UserFeatures(args.features, args.first_layer) if args.features else None
    if not features:
        flags.note_unused(args, "without a features file", "first_layer")
    options = flags.given(args, [*_RUN_OPTIONS, "skip_invalid", "predictions", "overwrite"])
    metrics = probes.evaluate(args.run, args.file, features=features, **options)
    if args.json:
        print(json.dumps(metrics))
        return
    rows = []
    for name in (name for name in metrics if f"chain_{name}_low" in metrics):
        probe, chain = with_interval(metrics, name), with_interval(metrics, f"chain_{name}")
        rows.append({"metric": name, "probe [95% interval]": probe, "left-to-right chain": chain})
    config = probes.load_run(args.run, **flags.given(args, ["probe", "task"])).results["config"]
    print(f"{config['probe']} probe, trained with the {config['loss']} loss")
    print_table(rows)


def _parse(args: Namespace) -> None:
    from hyperbolic.probes.structural.runs.parsing import check_picture_format

    if args.out:
        check_output_file(args.out, args.overwrite)
        check_picture_format(args.out)
    sentences = probes.parse(
        args.run, _sentences_to_parse(args), **flags.given(args, [*_RUN_OPTIONS, "depth"])
    )
    if args.out:
        probes.save_trees(sentences, args.out)
    else:
        print_utf8(probes.as_conllu(sentences))


def _sentences_to_parse(args: Namespace) -> Sequence["probes.Sentence | list[str]"]:
    is_file = os.path.exists(args.text)  # noqa: PTH110
    seems_code = args.lang in LANGUAGES or language_of(args.text)
    if args.input == "code" or (seems_code and not args.input):
        return probes.read_code(args.text, **flags.given(args, ["lang", "unit"]))
    flags.note_unused(args, "on anything but source code; see --input", "unit")
    if args.input != "text" and (args.input or is_file):
        flags.note_unused(args, "on words that are already split; see --input", "lang")
    language = flags.given(args, ["lang"])
    return words.read_sentences(args.text, args.input, keep_spacing=True, **language)


def _import(args: Namespace) -> None:
    options = flags.given(args, ["layer", "task", "overwrite", "trust_remote_code", "trained_by"])
    run = probes.import_checkpoint(args.checkpoint, args.out, model=args.model, **options)
    config = run.results["config"]
    print(
        f"The {config['probe']} {run.probe.task} probe ({config['loss']} loss) is in {run.folder}"
    )
    if args.model:
        print(f"Text will be encoded for it as with --trained-by {config['trained_by']}")


def _print_run(run: "probes.Run") -> None:
    results, config = run.results, run.results["config"]
    note = f"; {config['note']}" if config["note"] else ""
    print(
        f"{config['model'] or 'own features'}, layer {config['layer']}, {config['loss']} loss{note}"
    )
    probe = f"{config['probe']} probe"
    width = max(26, len(probe))
    print(" " * (6 + width) + "".join(f" {name:>7}" for name in results["dev"]))
    for split, chain in results["chain"].items():
        for name, metrics in (probe, results[split]), ("left-to-right chain", chain):
            cells = (f" {number(v):>{max(len(key), 7)}}" for key, v in metrics.items())
            print(f"{split:<6}{name:<{width}}{''.join(cells)}")
    print(f"Results, weights and pictures are in {run.folder}")
