"""Declares the flags that several commands share, and parses their values."""

import os
import re
import sys
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from hyperbolic import probes
from hyperbolic.probes.errors import InputError
from hyperbolic.probes.store.devices import AUTO
from hyperbolic.probes.structural import recipe
from hyperbolic.probes.structural.runs.input_options import CONTEXTS, SPACINGS, InputOptions
from hyperbolic.probes.vectors.encoding import BERT_WINDOW, CACHE_DTYPES, DTYPES, START_TOKENS

_SPLITS = ("train", "dev", "test")
_LONGEST_RANGE = 10_000


def names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",") if name.strip()]


def class_name(text: str) -> str:
    """Return a class's name, and let a user's module be imported from the working folder."""
    if ":" in text and (folder := os.fspath(Path.cwd())) not in sys.path:
        sys.path.append(folder)
    return text


def class_names(text: str) -> list[str]:
    return list(map(class_name, names(text)))


def integers(text: str) -> list[int]:
    """Parse whole numbers and inclusive ranges, such as `2,64` or `0-12`."""
    found: list[int] = []
    for part in names(text):
        if not (match := re.fullmatch(r"(\d{1,19})(?: *[-–] *(\d{1,19}))?", part)):
            raise ArgumentTypeError(f"expected whole numbers such as 2,64 or 0-12, got {text!r}")
        first, last = int(match[1]), int(match[2] or match[1])
        if not 0 <= last - first < _LONGEST_RANGE:
            raise ArgumentTypeError(f"a range must rise, by under {_LONGEST_RANGE:,}, got {part}")
        found += range(first, last + 1)
    return found


def integers_or_none(text: str) -> list[int]:
    return [] if text.strip() == "none" else integers(text)


def numbers(text: str) -> list[float]:
    try:
        return list(map(float, names(text)))
    except ValueError:
        raise ArgumentTypeError(f"expected numbers such as 0.5,1, got {text!r}") from None


def size(text: str) -> int:
    """Parse a size such as `500MB` or `2GiB` into bytes."""
    pattern = r"(\d{1,15}(?:\.\d*)?|\.\d+) *(?:([KMGT])(I?))?B?"
    if not (match := re.fullmatch(pattern, text.strip().upper())):
        raise ArgumentTypeError(f"expected a size such as 500MB or 20GB, got {text!r}")
    unit: int = (1024 if match[3] else 1000) ** " KMGT".index(match[2] or " ")
    return int(float(match[1]) * unit)


# A flag with one of these types takes a list in an options file.
LISTS = names, class_names, integers, integers_or_none, numbers


def default(value: object) -> str:
    """Format a default value for a flag's help."""
    parts = value if isinstance(value, tuple) else [value]
    return f"(default: {','.join(str(part).removesuffix('.0') for part in parts)})"


_SHARED: dict[str, dict[str, Any]] = {
    "--json": {"action": "store_true", "help": "print the result as JSON"},
    "--skip-invalid": {
        "action": "store_true",
        "help": "drop and count sentences that are not trees",
    },
    "--overwrite": {"action": "store_true", "help": "replace earlier results in the output"},
    "--trust-remote-code": {"action": "store_true", "help": "run the code that a model includes"},
    "--device": {"default": AUTO, "help": f"auto, cpu, cuda or cuda:N {default(AUTO)}"},
    "--model": {"metavar": "NAME_OR_DIR", "help": "a Hugging Face model, or NAME@REVISION"},
    "--layer": {"required": True, "type": int, "help": "the model's layer; 0 is the embeddings"},
    "--device-map": {
        "metavar": "MAP",
        "help": "transformers' device_map, such as auto, to spread the model over devices",
    },
    "--first-layer": {"type": int, "help": "the number of the first layer in a features file"},
    "--scheduler": {"metavar": "ADDRESS", "help": "run the jobs on this Dask cluster"},
}


def add_flags(parser: ArgumentParser, *flags: str) -> None:
    for flag in flags:
        parser.add_argument(flag, **_SHARED[flag])


def add_data_flags(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--treebank", metavar="DIR_OR_UD_NAME", help="a folder, or a name such as UD_English-EWT")
    for split in _SPLITS:
        several: dict[str, Any] = {"action": "extend", "nargs": "+", "default": [], "type": Path}
        add(f"--{split}", metavar="FILE", help=f"{split} set, in place of --treebank", **several)
    for split in _SPLITS:
        add(f"--{split}-features", metavar="FILE", help=f"HDF5 word vectors of the {split} set")
    add_flags(parser, "--first-layer")


def add_input_flags(parser: ArgumentParser) -> None:
    def add(name: str, choices: Sequence[str], meaning: str) -> None:
        usual = default(getattr(InputOptions, name.replace("-", "_")))
        parser.add_argument(f"--{name}", metavar="|".join(choices), help=f"{meaning} {usual}")

    add("dtype", DTYPES, "the dtype in which the model runs")
    add("cache-dtype", CACHE_DTYPES, "the dtype of the cached word vectors")
    add_flags(parser, "--device-map", "--trust-remote-code")
    add("start-token", START_TOKENS, "whether to put a start token before a decoder's input")
    window = f"the pieces read at once (default: the model's limit, but {BERT_WINDOW} for BERT)"
    parser.add_argument("--window", type=int, metavar="N", help=window)
    add("spacing", SPACINGS, "whether the model reads the text as written, as with auto for code")
    add("context", CONTEXTS, "what the model sees at once")
    parser.add_argument("--join-documents", action="store_true", help="make each document one tree")


def add_training_flags(parser: ArgumentParser) -> None:
    add = parser.add_argument
    epochs = f"(default: {recipe.LEAST_EPOCHS}, or enough for {recipe.LEAST_STEPS} steps)"
    add("--epochs", type=int, help=f"passes over the training set {epochs}")
    words = f"(default: about {recipe.BATCH_WORDS} words)"
    add("--batch-size", type=int, help=f"sentences per step {words}")
    add("--learning-rate", type=float, help="the peak rate (default: scaled to the vectors)")


def add_figures_flag(parser: ArgumentParser) -> None:
    from hyperbolic.probes.report.files import DEFAULT_FORMATS, FORMATS

    choices = f"the figures' formats: any of {', '.join(FORMATS)} {default(DEFAULT_FORMATS)}"
    parser.add_argument("--figures", type=names, help=choices)


def given(args: Namespace, options: Iterable[str]) -> dict[str, Any]:
    """Return the values of those options that are not None, by name."""
    return {name: value for name in options if (value := getattr(args, name)) is not None}


def note_unused(args: Namespace, reason: str, *options: str) -> None:
    """Tell the user that these options have no effect, and why, if they were given."""
    for name in given(args, options):
        print(f"--{name.replace('_', '-')} has no effect {reason}", file=sys.stderr)


def splits_from(args: Namespace) -> Mapping[str, Path | list[Path]]:
    """Return the treebank files by split, from `--treebank` or from the splits' flags."""
    files = {split: paths for split in _SPLITS if (paths := getattr(args, split))}
    if args.treebank and files:
        raise InputError("give either --treebank, or --train and --dev, but not both")
    if not args.treebank and not {"train", "dev"} <= files.keys():
        raise InputError("give --treebank, or both --train and --dev")
    return probes.find_splits(args.treebank) if args.treebank else files


def features_from(args: Namespace) -> dict[str, "probes.UserFeatures"]:
    """Return the user's word vectors by split, and name the flags that then have no effect."""
    files = {split: getattr(args, f"{split}_features") for split in _SPLITS}
    if not any(files.values()):
        note_unused(args, "without a features file", "first_layer")
    elif files["train"] and files["dev"] and not args.model:
        of_the_model = "dtype", "device_map", "start_token", "window", "spacing", "context"
        note_unused(args, "on your own vectors", *of_the_model)
    return {s: probes.UserFeatures(file, args.first_layer) for s, file in files.items() if file}
