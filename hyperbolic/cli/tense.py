"""Implements the `hyperbolic tense` commands: their flags, and how their results are printed."""

import json
import sys
from argparse import Namespace
from dataclasses import fields
from pathlib import Path
from typing import Any

import torch

from hyperbolic.cli import flags
from hyperbolic.cli.command import Command, Handler
from hyperbolic.cli.flags import add_flags, default
from hyperbolic.cli.printing import print_utf8
from hyperbolic.probes import Workers
from hyperbolic.probes import tense as study
from hyperbolic.probes.data.tables import table_text
from hyperbolic.probes.data.tokens import DEFAULT_LANGUAGE
from hyperbolic.probes.errors import InputError
from hyperbolic.probes.store.output_folder import check_output_file
from hyperbolic.probes.tense.labels.languages import LANGUAGES
from hyperbolic.probes.tense.settings import (
    BAGS,
    DEFAULT_STEPS,
    POOLINGS,
    PRESETS,
    RECURRENT,
    TenseSettings,
)

_LANGUAGES = f"{', '.join(LANGUAGES)}, or a language's TOML file"
_MODEL_OPTIONS = "layer", "layers", "pooling"
_LIMITS = "steps", "epochs", "minutes"
_COMMANDS = {
    "demo": ("tense:demo", "run a small study on synthetic sentences"),
    "label": ("tense:label", "print each sentence's main-clause tense as TSV"),
    "run": ("tense:run", "probe sentence vectors for main-clause tense"),
    "probe": ("tense:probe", "probe sentence vectors for the labels in a table"),
    "figure": ("tense:figure", "draw finished studies, such as several languages, together"),
}


def tense(command: Command) -> None:
    command.add_commands(_COMMANDS)


def demo(command: Command) -> Handler:
    command.add_argument("--out", metavar="DIR", help="the folder (default: a new one in runs/)")
    add_flags(command, "--device", "--overwrite")
    return _demo


def label(command: Command) -> Handler:
    _add_treebank_flags(command)
    return _label


def run(command: Command) -> Handler:
    _add_treebank_flags(command)
    _add_study_flags(command)
    return _run


def probe(command: Command) -> Handler:
    command.add_argument("file", metavar="FILE", help="a TSV or CSV table of labels and sentences")
    command.add_argument("--lang", help=f"the language: {_LANGUAGES} {default(DEFAULT_LANGUAGE)}")
    _add_study_flags(command)
    return _probe


def figure(command: Command) -> Handler:
    command.add_argument("folders", nargs="+", metavar="DIR", help="the studies' folders")
    command.add_argument("--out", required=True, type=Path, metavar="FILE", help="PNG, SVG or PDF")
    command.add_argument("--distractor", help="the distractor to draw (default: conflicts)")
    layers = "draw a language model's layers and poolings"
    command.add_argument("--by-layer", action="store_true", help=layers)
    add_flags(command, "--overwrite")
    return _figure


def _add_treebank_flags(command: Command) -> None:
    command.add_argument("files", nargs="+", metavar="FILE", help="treebank files")
    command.add_argument("--lang", required=True, help=_LANGUAGES)
    perfect = "whether a perfect is past, or has its auxiliary's tense (default: by the language)"
    command.add_argument("--perfect", choices=("past", "auxiliary"), help=perfect)
    add_flags(command, "--skip-invalid")


def _add_study_flags(command: Command) -> None:
    add, usual = command.add_argument, TenseSettings()
    add("--out", required=True, metavar="DIR", help="the folder for the results")
    corpus = "a file or folder of text from which the encoders learn; may repeat"
    add("--corpus", action="append", default=[], metavar="PATH", help=corpus)
    add("--preset", choices=PRESETS, help="the paper's choices, which other flags override")
    encoders = f"{', '.join(BAGS + RECURRENT)} or Hugging Face models {default(usual.encoders)}"
    add("--encoders", type=flags.names, help=encoders)
    add("--dims", type=flags.integers, help=f"sizes of the vectors {default(usual.dims)}")
    add("--recurrent-dims", type=flags.integers, help="other sizes for the recurrent encoders")
    add("--vectors", action="append", metavar="FILE", help="word2vec or GloVe vectors; may repeat")
    add("--layer", type=int, help="the layer of a Hugging Face model (default: its last)")
    add("--layers", type=flags.integers, help="several layers, such as 0-12, in place of --layer")
    pooling = f"how to pool a model's words: any of {', '.join(POOLINGS)} {default(usual.pooling)}"
    add("--pooling", type=flags.names, help=pooling)
    add("--depth", metavar="RUN_DIR", help="a depth probe's run, for --pooling predicted-root")
    unscaled = "scale all coordinates by one factor, in place of standardising each"
    add("--no-standardise", dest="standardise", action="store_false", default=None, help=unscaled)
    add("--probes", type=flags.names, help=f"the classifiers to train {default(usual.probes)}")
    known = f"the words of a sentence that the corpus must have {default(usual.known_words)}"
    add("--known-words", choices=("carrier", "all"), help=known)
    most = f"the most sentences to read from the corpus {default(usual.corpus_sentences)}"
    add("--corpus-sentences", type=int, metavar="N", help=most)
    add("--vocabulary", type=int, metavar="N", help=f"vocabulary size {default(usual.vocabulary)}")
    steps = f"(default: {DEFAULT_STEPS}, unless --epochs or --minutes is given)"
    add("--steps", type=int, help=f"the most training steps for an autoencoder {steps}")
    add("--epochs", type=int, help="the most epochs for an autoencoder")
    add("--minutes", type=float, help="the most minutes of training for an autoencoder")
    add("--seed", type=int, help=f"the seed of the split and the training {default(usual.seed)}")
    add("--seeds", type=flags.integers, help="several seeds, such as 0-2, in place of --seed")
    add("--encoder-seed", type=int, metavar="N", help="train each encoder once, with this seed")
    add("--workers", type=int, metavar="N", help=f"local processes {default(Workers.processes)}")
    add("--threads", type=int, metavar="N", help="threads per job (default: cores / workers)")
    flags.add_figures_flag(command)
    add_flags(command, "--trust-remote-code", "--scheduler", "--device", "--overwrite", "--json")


def _settings(args: Namespace) -> TenseSettings:
    chosen = flags.given(args, [field.name for field in fields(TenseSettings)])
    if {"seed", "seeds"} <= chosen.keys():
        raise InputError("give either --seed or --seeds")
    settings = TenseSettings(**PRESETS.get(args.preset, {}) | chosen)
    _note_unused(args, settings)
    return settings


def _note_unused(args: Namespace, settings: TenseSettings) -> None:
    """Name each flag that was given but has no effect with these encoders and options."""
    encoders = set(settings.encoders)
    has_bags, has_recurrent = (not encoders.isdisjoint(kinds) for kinds in (BAGS, RECURRENT))
    uses_dims = (has_bags and not settings.vectors) or (has_recurrent and not args.recurrent_dims)
    is_trained = (has_bags and not settings.vectors) or has_recurrent
    for is_used, reason, *options in (
        (has_bags, f"without {', '.join(BAGS)} among the encoders", "vectors"),
        (has_recurrent, "without a recurrent encoder", "recurrent_dims"),
        (encoders & {"srn", "lstm"}, "without an autoencoder to train", *_LIMITS),
        (uses_dims, "where no encoder takes its size from it", "dims"),
        (encoders - {*BAGS, *RECURRENT}, "without a Hugging Face model", *_MODEL_OPTIONS),
        ("predicted-root" in settings.pooling, "without --pooling predicted-root", "depth"),
        (is_trained, "without an encoder to train", "encoder_seed"),
        (args.corpus, "without a corpus", "known_words", "corpus_sentences", "vocabulary"),
        (not args.scheduler, "on a cluster", "workers"),
    ):
        if not is_used:
            flags.note_unused(args, reason, *options)


def _options(args: Namespace, *more: str) -> dict[str, Any]:
    """Return the keyword arguments that `run` and `probe_table` share, and those in `more`."""
    processes = Workers.processes if args.workers is None else args.workers
    per_worker = max(torch.get_num_threads() // max(processes, 1), 1)
    threads = per_worker if args.threads is None else args.threads
    options = flags.given(args, ["corpus", "device", "figures", "overwrite", *more])
    return options | {"workers": Workers(args.scheduler, processes, threads)}


def _demo(args: Namespace) -> None:
    _print_results(*study.demo(args.out, device=args.device, overwrite=args.overwrite))


def _label(args: Namespace) -> None:
    options = flags.given(args, ["perfect", "skip_invalid"])
    labels = study.label(args.files, args.lang, **options)
    print_utf8(table_text(labels.rows(), "\t"))
    reasons = ", ".join(f"{count} {reason}" for reason, count in labels.left_out.most_common())
    print(f"labelled {len(labels.sentences)}; left out: {reasons or 'none'}", file=sys.stderr)


def _run(args: Namespace) -> None:
    options = _options(args, "perfect", "skip_invalid")
    results = study.run(args.files, args.lang, args.out, _settings(args), **options)
    _print_results(args.out, results, args.json)


def _probe(args: Namespace) -> None:
    options = _options(args, "lang")
    results = study.probe_table(args.file, args.out, _settings(args), **options)
    _print_results(args.out, results, args.json)


def _figure(args: Namespace) -> None:
    from hyperbolic.probes.report.files import save_figure

    check_output_file(args.out, args.overwrite)
    studies = [study.load_results(folder) for folder in args.folders]
    draw = study.draw_layers if args.by_layer else study.draw_figure
    save_figure(draw(studies, args.distractor), args.out)


def _print_results(folder: str | Path, results: dict[str, Any], as_json: bool = False) -> None:
    from hyperbolic.probes.tense.report import UNSOUND, label_of, reconstructions, warnings

    if as_json:
        print(json.dumps(results))
        return
    data, note = results["data"], results["config"]["note"]
    sizes = f"{data['train']} training and {data['test']} test sentences"
    print(f"{sizes}; {note}" if note else sizes)
    labels = [label_of(entry) for entry in results["summary"]]
    width = max(16, *(len(label) + 1 for label in labels))
    heading = "  error with 0, 1, 2, 3+ conflicting forms" if "commonest_tense" in data else ""
    print(f"{'':<{width + 10}}accuracy  balanced{heading}")
    for label, entry in zip(labels, results["summary"], strict=True):
        by_value = {row["value"]: row["error"] for row in entry["distractors"].get("conflicts", [])}
        errors = "".join(f"{by_value[v]:8.3f}" if v in by_value else " " * 8 for v in range(4))
        scores = f"{entry['accuracy']:8.3f}{entry['balanced_accuracy']:10.3f}"
        scores += errors if entry["is_sound"] else f"  {UNSOUND}"
        print(f"{label:<{width}}{entry['probe']:<10}{scores}".rstrip())
    for name in ("majority", "commonest_tense"):
        if name in data:
            print(f"{name.replace('_', ' '):<{width + 10}}{data[name]:8.3f}")
    for line in *reconstructions(results), *warnings(results):
        print(line)
    print(f"Results, figures and report.html are in {folder}")
