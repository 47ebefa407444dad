"""The commands for one structural probe: their flags, and how their results are printed."""

import json
import os
from argparse import Namespace
from dataclasses import fields
from pathlib import Path

from hyperbolic import probes
from hyperbolic.probes import flags
from hyperbolic.probes.flags import AddCommand, add_flags
from hyperbolic.probes.structural import PROBES, TASKS
from hyperbolic.probes.tense.languages import LANGUAGES


def add_commands(add: AddCommand) -> None:
    parser = add("demo", "train a probe on a synthetic treebank, and time the kernel", _demo)
    parser.add_argument("--out", metavar="DIR", help="the run folder (default: a new one in runs/)")
    add_flags(parser, "--device", "--overwrite")

    parser = add("inspect", "check treebank files, and count what they hold", _inspect)
    parser.add_argument("files", nargs="+", metavar="FILE")
    add_flags(parser, "--json", "--skip-invalid")

    parser = add("train", "train a structural probe", _train)
    flags.add_data_flags(parser)
    parser.add_argument("--layer", required=True, type=int, help="0 is the embeddings")
    parser.add_argument("--out", required=True, metavar="DIR", help="the run folder")
    parser.add_argument("--probe", choices=PROBES, help="default: poincare")
    parser.add_argument("--task", choices=TASKS, help="default: distance")
    parser.add_argument("--rank", type=int, help="default: 64")
    parser.add_argument("--curvature", type=float, metavar="C", help="the ball's c (default: 1)")
    parser.add_argument("--seed", type=int, help="default: 0")
    flags.add_training_flags(parser)
    add_flags(parser, "--device", "--skip-invalid", "--overwrite", "--json")

    parser = add("evaluate", "score a trained probe on a treebank file", _evaluate)
    parser.add_argument("run", metavar="RUN_DIR")
    parser.add_argument("file", metavar="FILE")
    parser.add_argument("--features", metavar="FILE", help="HDF5 vectors, in place of the model's")
    add_flags(parser, "--first-layer", "--device", "--skip-invalid", "--json")

    parser = add("parse", "turn text into trees with a trained distance probe", _parse)
    parser.add_argument("run", metavar="RUN_DIR")
    parser.add_argument("text", metavar="TEXT_OR_FILE")
    parser.add_argument("--depth", metavar="RUN_DIR", help="a depth probe, to choose the root")
    parser.add_argument(
        "--input",
        choices=("text", "tokens", "treebank"),
        help="default: text; for a file, tokens with a sentence a line, or by its name a treebank",
    )
    parser.add_argument("--lang", choices=LANGUAGES, help="of text (default: en)")
    parser.add_argument("--out", type=Path, metavar="FILE", help="CoNLL-U, or .svg, .pdf or .png")
    add_flags(parser, "--device", "--overwrite")

    parser = add("import", "make a run folder from a published probe's checkpoint", _import)
    parser.add_argument("checkpoint", metavar="FILE")
    parser.add_argument("--layer", required=True, type=int, help="0 is the embeddings")
    parser.add_argument("--task", choices=TASKS, default="distance", help="default: distance")
    parser.add_argument("--out", required=True, metavar="DIR", help="the run folder")
    add_flags(parser, "--model", "--overwrite")


def _demo(args: Namespace) -> None:
    from hyperbolic.probes.demonstration import SPEED_SHAPE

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
    chosen = flags.given(args, [field.name for field in fields(probes.Settings)])
    if args.probe == "euclidean":
        flags.note_unused(args, "on the Euclidean probe", "curvature")
    run = probes.train(
        probes.Settings(**chosen | {"model": args.model}),
        flags.splits_from(args),
        args.out,
        features=flags.features_from(args),
        **flags.given(args, ["device", "skip_invalid", "overwrite"]),
    )
    if args.json:
        print(json.dumps({split: run.results[split] for split in ("dev", "test")}))
    else:
        _print_run(run)


def _evaluate(args: Namespace) -> None:
    features = probes.OwnFeatures(args.features, args.first_layer) if args.features else None
    if not features:
        flags.note_unused(args, "without a features file", "first_layer")
    options = flags.given(args, ["device", "skip_invalid"])
    metrics = probes.evaluate(args.run, args.file, features=features, **options)
    lines = (f"{name}  {_fraction(value)}" for name, value in metrics.items())
    print(json.dumps(metrics) if args.json else "\n".join(lines))


def _parse(args: Namespace) -> None:
    from hyperbolic.probes.output_folder import check_output_file

    if args.out:
        check_output_file(args.out, args.overwrite)
    if args.input != "text" and (args.input or os.path.exists(args.text)):  # noqa: PTH110
        flags.note_unused(args, "on words that are already split; see --input", "lang")
    words = probes.read_words(args.text, args.input, **flags.given(args, ["lang"]))
    sentences = probes.parse(args.run, words, depth=args.depth, device=args.device)
    if args.out:
        probes.save_trees(sentences, args.out)
    else:
        flags.print_utf8(probes.as_conllu(sentences))


def _import(args: Namespace) -> None:
    options = {name: getattr(args, name) for name in ("model", "layer", "task", "overwrite")}
    run = probes.import_checkpoint(args.checkpoint, args.out, **options)
    print(f"The {run.probe.kind} {run.probe.task} probe is in {run.folder}")


def _fraction(value: float | None) -> str:
    return "n/a" if value is None else f"{value:.3f}"


def _print_run(run: "probes.Run") -> None:
    results, config = run.results, run.results["config"]
    note = f"; {config['note']}" if config["note"] else ""
    print(f"{config['model'] or 'own features'}, layer {config['layer']}{note}")
    print(f"{'':<32}" + "".join(f"{name:>8}" for name in results["dev"]))
    for split, chain in results["chain"].items():
        for name, metrics in (
            (f"{config['probe']} probe", results[split]),
            ("left-to-right chain", chain),
        ):
            print(f"{split:<6}{name:<26}" + "".join(f"{_fraction(v):>8}" for v in metrics.values()))
    print(f"Results, weights and pictures are in {run.folder}")
