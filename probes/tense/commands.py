"""The `hyperbolic tense` commands: their flags, and how their results are printed."""

import json
import sys
from argparse import ArgumentParser, Namespace
from dataclasses import fields
from pathlib import Path
from typing import Any

import torch

from hyperbolic import probes
from hyperbolic.probes import flags, tense
from hyperbolic.probes.flags import AddCommand, add_flags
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
        type=flags.names,
        help=f"of {','.join(BAGS + RECURRENT)} and Hugging Face models (default: {','.join(BAGS)})",
    )
    add("--dims", type=flags.integers, help="sizes of the vectors (default: 100)")
    add("--recurrent-dims", type=flags.integers, help="other sizes for the recurrent encoders")
    add("--vectors", action="append", metavar="FILE", help="word2vec vectors to use; may repeat")
    add("--layer", type=int, help="of a Hugging Face model (default: its last)")
    add("--probes", type=flags.names, help="default: logistic,poincare")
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
    add("--workers", type=int, metavar="N", help="processes on this machine (default: 1)")
    add("--threads", type=int, metavar="N", help="for each job (default: this machine's share)")
    add_flags(parser, "--scheduler", "--figures", "--device", "--overwrite", "--json")


def _settings(args: Namespace) -> Settings:
    chosen = flags.given(args, [field.name for field in fields(Settings)])
    settings = Settings(**PRESETS.get(args.preset, {}) | chosen)
    _note_unused(args, settings)
    return settings


def _note_unused(args: Namespace, settings: Settings) -> None:
    encoders = set(settings.encoders)
    has_bags, has_recurrent = (not encoders.isdisjoint(kinds) for kinds in (BAGS, RECURRENT))
    uses_dims = (has_bags and not settings.vectors) or (has_recurrent and not args.recurrent_dims)
    for is_used, reason, *options in (
        (has_bags, f"without {', '.join(BAGS)} among the encoders", "vectors"),
        (has_recurrent, "without a recurrent encoder", "recurrent_dims"),
        (encoders & {"srn", "lstm"}, "without an autoencoder to train", "epochs", "minutes"),
        (uses_dims, "where no encoder takes its size from it", "dims"),
        (encoders - {*BAGS, *RECURRENT}, "without a Hugging Face model", "layer"),
        (args.corpus, "without a corpus", "known_words", "corpus_sentences", "vocabulary"),
        (not args.scheduler, "on a cluster", "workers"),
    ):
        if not is_used:
            flags.note_unused(args, reason, *options)


def _options(args: Namespace, *more: str) -> dict[str, Any]:
    processes = 1 if args.workers is None else args.workers
    share = max(torch.get_num_threads() // max(processes, 1), 1)
    threads = share if args.threads is None else args.threads
    options = flags.given(args, ["corpus", "device", "figures", "overwrite", *more])
    return options | {"workers": probes.Workers(args.scheduler, processes, threads)}


def _demo(args: Namespace) -> None:
    _print_results(*tense.demo(args.out, device=args.device, overwrite=args.overwrite))


def _label(args: Namespace) -> None:
    labels = tense.label(
        args.files, args.lang, perfect=args.perfect, skip_invalid=args.skip_invalid
    )
    flags.print_utf8("".join("\t".join(row) + "\n" for row in labels.rows()))
    reasons = ", ".join(f"{count} {reason}" for reason, count in labels.left_out.most_common())
    print(f"labelled {len(labels.sentences)}; left out: {reasons or 'none'}", file=sys.stderr)


def _run(args: Namespace) -> None:
    options = _options(args, "perfect", "skip_invalid")
    results = tense.run(args.files, args.lang, args.out, _settings(args), **options)
    _print_results(args.out, results, args.json)


def _probe(args: Namespace) -> None:
    options = _options(args, "lang")
    results = tense.probe_table(args.file, args.out, _settings(args), **options)
    _print_results(args.out, results, args.json)


def _figure(args: Namespace) -> None:
    from hyperbolic.probes.output_folder import check_output_file
    from hyperbolic.probes.report.files import save_figure

    check_output_file(args.out, args.overwrite)
    studies = [tense.load_results(folder) for folder in args.folders]
    save_figure(tense.draw_figure(studies, args.distractor), args.out)


def _print_results(folder: str | Path, results: dict[str, Any], as_json: bool = False) -> None:
    from hyperbolic.probes.tense.report import reconstructions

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
    for line in reconstructions(results):
        print(line)
    print(f"Results, figures and report.html are in {folder}")
