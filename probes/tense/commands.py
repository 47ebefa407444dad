"""The `hyperbolic tense` commands: their flags, and how their results are printed."""

import io
import json
import sys
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from dataclasses import fields
from pathlib import Path
from typing import Any

from hyperbolic.probes import tense
from hyperbolic.probes.commands import AddCommand, add_flags
from hyperbolic.probes.errors import InputError
from hyperbolic.probes.tense.languages import LANGUAGES
from hyperbolic.probes.tense.settings import BAGS, PRESETS, RECURRENT, Settings


def add_commands(add: AddCommand) -> None:
    parser = add("demo", "run the study in small, on synthetic sentences", _demo)
    parser.add_argument("--out", metavar="DIR", help="the folder (default: a new one in runs/)")
    add_flags(parser, "--device", "--overwrite")

    _add_treebank_flags(add("label", "print each sentence's main-clause tense as TSV", _label))

    parser = add("run", "probe sentence vectors for main-clause tense", _run)
    _add_treebank_flags(parser)
    _add_study_flags(parser)

    parser = add("probe", "probe sentence vectors for the labels in a TSV file", _probe)
    parser.add_argument("file", metavar="FILE")
    parser.add_argument("--lang", choices=LANGUAGES, default="en", help="for the tokenizer")
    _add_study_flags(parser)

    parser = add("figure", "draw finished studies, such as several languages, together", _figure)
    parser.add_argument("folders", nargs="+", metavar="DIR")
    parser.add_argument("--out", required=True, type=Path, metavar="FILE", help="PNG, SVG or PDF")
    parser.add_argument("--distractor", help="default: conflicts")
    add_flags(parser, "--overwrite")


def _add_treebank_flags(parser: ArgumentParser) -> None:
    parser.add_argument("files", nargs="+", metavar="FILE", help="treebank files")
    parser.add_argument("--lang", required=True, choices=LANGUAGES)
    parser.add_argument(
        "--perfect",
        choices=("past", "auxiliary"),
        help="whether a perfect is past, or has its auxiliary's tense (default: past in fr and it)",
    )
    add_flags(parser, "--skip-invalid")


def _names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",") if name.strip()]


def _sizes(text: str) -> list[int]:
    try:
        return list(map(int, _names(text)))
    except ValueError:
        raise ArgumentTypeError(f"expected sizes such as 20,100, got {text!r}") from None


def _add_study_flags(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--out", required=True, metavar="DIR", help="the folder for the results")
    add(
        "--corpus",
        action="append",
        default=[],
        metavar="PATH",
        help="text to learn from; may repeat",
    )
    add("--preset", choices=PRESETS, help="the paper's choices, which other flags override")
    add(
        "--encoders",
        type=_names,
        help=f"of {','.join(BAGS + RECURRENT)} and Hugging Face models (default: {','.join(BAGS)})",
    )
    add("--dims", type=_sizes, help="sizes of the vectors (default: 100)")
    add("--recurrent-dims", type=_sizes, help="other sizes for the recurrent encoders")
    add("--vectors", action="append", metavar="FILE", help="word2vec vectors to use; may repeat")
    add("--layer", type=int, help="of a Hugging Face model (default: its last)")
    add("--probes", type=_names, help="default: logistic,poincare")
    add(
        "--known-words",
        choices=("carrier", "all"),
        help="which the corpus must have (default: carrier)",
    )
    add("--corpus-sentences", type=int, metavar="N", help="at most (default: 1000000)")
    add("--vocabulary", type=int, metavar="N", help="the commonest words to keep (default: 50000)")
    add("--epochs", type=int, help="at most, for each autoencoder (default: 10)")
    add("--minutes", type=float, help="at most, for each autoencoder")
    add("--seed", type=int, help="default: 0")
    add_flags(parser, "--device", "--overwrite", "--json")


def _settings(args: Namespace) -> Settings:
    given = {field.name: getattr(args, field.name) for field in fields(Settings)}
    chosen = {name: value for name, value in given.items() if value is not None}
    return Settings(**PRESETS.get(args.preset, {}) | chosen)


def _demo(args: Namespace) -> None:
    _print_results(*tense.demo(args.out, device=args.device, overwrite=args.overwrite))


def _label(args: Namespace) -> None:
    labels = tense.label(
        args.files, args.lang, perfect=args.perfect, skip_invalid=args.skip_invalid
    )
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # as the treebank is, whatever the locale
    print("\n".join("\t".join(row) for row in labels.rows()))
    reasons = ", ".join(f"{count} {reason}" for reason, count in labels.left_out.most_common())
    print(f"labelled {len(labels.sentences)}; left out: {reasons or 'none'}", file=sys.stderr)


def _run(args: Namespace) -> None:
    names = "corpus", "perfect", "device", "skip_invalid", "overwrite"
    options = {name: getattr(args, name) for name in names}
    results = tense.run(args.files, args.lang, args.out, _settings(args), **options)
    _print_results(args.out, results, args.json)


def _probe(args: Namespace) -> None:
    options = {name: getattr(args, name) for name in ("lang", "corpus", "device", "overwrite")}
    results = tense.probe_table(args.file, args.out, _settings(args), **options)
    _print_results(args.out, results, args.json)


def _figure(args: Namespace) -> None:
    if args.out.suffix.lower() not in {".png", ".svg", ".pdf"}:
        raise InputError(f"{args.out} must end in .png, .svg or .pdf")
    if args.out.exists() and not args.overwrite:
        raise InputError(f"{args.out} exists: choose another, or pass --overwrite")
    studies = [tense.load_results(folder) for folder in args.folders]
    tense.draw_figure(studies, args.distractor).savefig(args.out, dpi=130)


def _print_results(folder: str | Path, results: dict[str, Any], as_json: bool = False) -> None:
    if as_json:
        print(json.dumps(results))
        return
    data, note = results["data"], results["config"]["note"]
    print(
        f"{data['train']} training and {data['test']} test sentences"
        + (f"; {note}" if note else "")
    )
    width = max(16, *(len(entry["name"]) + 1 for entry in results["summary"]))
    heading = "  error with 0, 1, 2, 3+ conflicting forms" if "commonest_tense" in data else ""
    print(f"{'':<{width + 10}}accuracy{heading}")
    for entry in results["summary"]:
        by_value = {row["value"]: row["error"] for row in entry["distractors"].get("conflicts", [])}
        errors = "".join(f"{by_value[v]:8.3f}" if v in by_value else " " * 8 for v in range(4))
        print(
            f"{entry['name']:<{width}}{entry['probe']:<10}{entry['accuracy']:8.3f}{errors}".rstrip()
        )
    for name in ("majority", "commonest_tense"):
        if name in data:
            print(f"{name.replace('_', ' '):<{width + 10}}{data[name]:8.3f}")
    reports = {
        (e["name"], e["dim"]): e["reconstruction"]
        for e in results["encoders"]
        if "reconstruction" in e
    }
    for (name, size), report in reports.items():
        print(
            f"{name} {size} reconstructs {report['accuracy']:.1%} of held-out words, and "
            f"{report['shuffled_accuracy']:.1%} from shuffled vectors"
            + ("" if report["uses_vector"] else ": its probing results are inconclusive")
        )
    print(f"Results and the figure are in {folder}")
