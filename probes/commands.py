"""The probing commands: their flags, and how their results are printed."""

import json
from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from dataclasses import fields
from pathlib import Path

from hyperbolic import probes
from hyperbolic.probes.errors import InputError
from hyperbolic.probes.structural import PROBES, TASKS

Handler = Callable[[Namespace], None]
AddCommand = Callable[[str, str, Handler | None], ArgumentParser]

_SHARED_FLAGS: dict[str, dict[str, str]] = {
    "--json": {"action": "store_true", "help": "print the result as JSON"},
    "--skip-invalid": {
        "action": "store_true",
        "help": "drop and count sentences that are not trees",
    },
    "--overwrite": {"action": "store_true", "help": "replace the results in an existing folder"},
    "--device": {"default": "auto", "help": "auto (default), cpu, cuda or cuda:N"},
}


def add_flags(parser: ArgumentParser, *names: str) -> None:
    for name in names:
        parser.add_argument(name, **_SHARED_FLAGS[name])  # type: ignore[arg-type]


def add_commands(add: AddCommand) -> None:
    parser = add("demo", "train a probe on a synthetic treebank, and time the kernel", _demo)
    parser.add_argument("--out", metavar="DIR", help="the run folder (default: a new one in runs/)")
    add_flags(parser, "--device", "--overwrite")

    parser = add("inspect", "check treebank files, and count what they hold", _inspect)
    parser.add_argument("files", nargs="+", metavar="FILE")
    add_flags(parser, "--json", "--skip-invalid")

    parser = add("train", "train a structural probe", _train)
    add_treebank_flags(parser)
    parser.add_argument(
        "--model", required=True, metavar="NAME_OR_DIR", help="a Hugging Face model"
    )
    parser.add_argument("--layer", required=True, type=int, help="0 is the embeddings")
    parser.add_argument("--out", required=True, metavar="DIR", help="the run folder")
    parser.add_argument("--probe", choices=PROBES, help="default: poincare")
    parser.add_argument("--task", choices=TASKS, help="default: distance")
    parser.add_argument("--rank", type=int, help="default: 64")
    parser.add_argument("--curvature", type=float, metavar="C", help="the ball's c (default: 1)")
    parser.add_argument("--seed", type=int, help="default: 0")
    parser.add_argument("--epochs", type=int, help="at most this many (default: 40)")
    parser.add_argument("--batch-size", type=int, help="sentences per step (default: 32)")
    parser.add_argument("--learning-rate", type=float, help="at the start (default: 1e-3)")
    add_flags(parser, "--device", "--skip-invalid", "--overwrite", "--json")

    parser = add("evaluate", "score a trained probe on a treebank file", _evaluate)
    parser.add_argument("run", metavar="RUN_DIR")
    parser.add_argument("file", metavar="FILE")
    add_flags(parser, "--device", "--skip-invalid", "--json")


def add_treebank_flags(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--treebank", metavar="DIR_OR_UD_NAME", help="a folder, or a name such as UD_English-EWT"
    )
    for split in ("train", "dev", "test"):
        parser.add_argument(f"--{split}", type=Path, metavar="FILE", help="in place of --treebank")


def splits_from(args: Namespace) -> dict[str, Path]:
    files = {split: path for split in ("train", "dev", "test") if (path := getattr(args, split))}
    if args.treebank and files:
        raise InputError("give either --treebank, or --train and --dev, but not both")
    if not args.treebank and not {"train", "dev"} <= files.keys():
        raise InputError("give --treebank, or both --train and --dev")
    return probes.find_splits(args.treebank) if args.treebank else files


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
    given = {field.name: getattr(args, field.name) for field in fields(probes.Settings)}
    settings = probes.Settings(
        **{name: value for name, value in given.items() if value is not None}
    )
    options = {name: getattr(args, name) for name in ("device", "skip_invalid", "overwrite")}
    run = probes.train(settings, splits_from(args), args.out, **options)
    if args.json:
        print(json.dumps({split: run.results[split] for split in ("dev", "test")}))
    else:
        _print_run(run)


def _evaluate(args: Namespace) -> None:
    metrics = probes.evaluate(
        args.run, args.file, device=args.device, skip_invalid=args.skip_invalid
    )
    lines = (f"{name}  {_fraction(value)}" for name, value in metrics.items())
    print(json.dumps(metrics) if args.json else "\n".join(lines))


def _fraction(value: float | None) -> str:
    return "n/a" if value is None else f"{value:.3f}"


def _print_run(run: "probes.Run") -> None:
    results, config = run.results, run.results["config"]
    print(
        f"{config['model']}, layer {config['layer']}" + (f"; {n}" if (n := config["note"]) else "")
    )
    print(f"{'':<32}" + "".join(f"{name:>8}" for name in results["dev"]))
    for split, chain in results["chain"].items():
        for name, metrics in (
            (f"{config['probe']} probe", results[split]),
            ("left-to-right chain", chain),
        ):
            print(f"{split:<6}{name:<26}" + "".join(f"{_fraction(v):>8}" for v in metrics.values()))
    print(f"Results, weights and pictures are in {run.folder}")
