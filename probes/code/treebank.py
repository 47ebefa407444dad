"""Makes a treebank folder from source code. This is the function behind `hyperbolic treebank`."""

import logging
import random
from collections import Counter
from collections.abc import Sequence
from itertools import groupby
from pathlib import Path
from typing import Any

from tqdm import tqdm

from hyperbolic.probes.code.languages import LANGUAGES, load_parser
from hyperbolic.probes.code.sources import UnusableFileError, find_files, read_source
from hyperbolic.probes.code.splitting import Tree, sample_trees, split_trees
from hyperbolic.probes.code.syntax import ParsedFile
from hyperbolic.probes.code.units import UNITS, cut_trees
from hyperbolic.probes.data.treebank import LIMIT
from hyperbolic.probes.errors import InputError, check_choice, check_count, check_seed, option
from hyperbolic.probes.store.output_folder import OutputFolder
from hyperbolic.probes.store.paths import listed

logger = logging.getLogger(__name__)

MIN_TOKENS, MAX_TOKENS, HELD_OUT = 10, 10_000, 0.1


def write_code_treebank(
    sources: str | Path | Sequence[str | Path],
    out: str | Path,
    *,
    lang: str,
    unit: str = "function",
    min_tokens: int = MIN_TOKENS,
    max_tokens: int = MAX_TOKENS,
    exclude: str | Sequence[str] = (),
    max_trees: int | None = None,
    held_out: float = HELD_OUT,
    seed: int = 0,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Parse source code, and write its trees as train, dev and test files in CoNLL-U.

    No source file and no duplicate function lies in two splits. This needs the extra `[code]`.

    Args:
        sources: Source files, or folders to search for them.
        out: The folder to write, which `find_splits` then accepts.
        lang: `"python"`, `"javascript"` or `"go"`.
        unit: Whether a tree is a `"function"` or a `"file"`.
        min_tokens: The fewest tokens that a tree may have.
        max_tokens: The most tokens that a tree may have.
        exclude: Shell patterns of the files and folders to skip. Each is matched against the
            name, and against the path within the source folder.
        max_trees: The size of a random sample of the trees, over all three splits.
        held_out: The share of the data that goes to dev, and likewise to test.
        seed: The seed of the split and the sample.
        overwrite: Whether `out` may already hold files.

    Returns:
        The counts. `source_files` is the number of files found, and `splits` has the `files`,
        `trees` and `words` of each split. `files_left_out` and `trees_left_out` count by cause.

    Raises:
        InputError: If an option is invalid, tree-sitter is missing, or a split would be empty.

    Example:
        >>> import pathlib, tempfile
        >>> from hyperbolic import probes
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     for name in "abc":
        ...         code = f"def {name}(x): return 2 * x + 1"
        ...         _ = pathlib.Path(folder, f"{name}.py").write_text(code)
        ...     counts = probes.write_code_treebank(folder, f"{folder}/trees", lang="python")
        >>> counts["splits"]["dev"]
        {'files': 1, 'trees': 1, 'words': 12}
    """
    check_choice("lang", lang, list(LANGUAGES))
    check_choice("unit", unit, UNITS)
    check_seed(seed)
    _check_sizes(min_tokens, max_tokens, max_trees, held_out)
    folder = OutputFolder(Path(out))
    folder.check(overwrite)
    parser, language = load_parser(lang), LANGUAGES[lang]
    patterns = [exclude] if isinstance(exclude, str) else exclude
    if not (paths := find_files(listed(sources), language.suffixes, patterns)):
        raise InputError(
            f"the sources hold no {lang} file ({', '.join(language.suffixes)}), except perhaps "
            "in folders that are hidden, excluded or hold installed packages"
        )

    files: list[list[Tree]] = []
    files_left_out: Counter[str] = Counter()
    trees_left_out: Counter[str] = Counter()
    lengths = range(min_tokens, max_tokens + 1)
    for name, path in tqdm(paths.items(), "parsing", unit="file"):
        try:
            parsed = ParsedFile(read_source(path, lang), parser, language)
        except UnusableFileError as error:
            if str(error) not in files_left_out:
                logger.warning(f"left out {path}: {error} (further such files are only counted)")
            files_left_out[str(error)] += 1
            continue
        if trees := list(cut_trees(parsed, name, unit, lengths, trees_left_out)):
            files.append(trees)

    generator = random.Random(seed)
    splits = split_trees(files, held_out, generator, trees_left_out) if files else {}
    if not (splits and all(splits.values())):
        usable = len({tree.file for trees in splits.values() for tree in trees})
        raise InputError(
            f"train, dev and test each need a source file, but {usable} of the {len(paths)} found "
            f"gave a {unit} of {min_tokens} to {max_tokens} tokens"
            + (", and shared functions tie those files together" if usable >= 3 else "")
            + "".join(f"; {line}" for line in describe_left_out(files_left_out, trees_left_out))
        )
    if max_trees is not None:
        available = sum(map(len, splits.values()))
        splits = sample_trees(splits, max_trees, held_out, generator)
        trees_left_out["not sampled"] = available - sum(map(len, splits.values()))

    contents = {f"code-{split}.conllu": _as_conllu(trees) for split, trees in splits.items()}
    if max(map(len, contents.values())) > LIMIT.bytes:
        raise InputError(f"the treebank would be too large to read: give {option('max_trees')}")
    folder.write(contents)
    return {
        "source_files": len(paths),
        "splits": {split: _count(trees) for split, trees in splits.items()},
        "files_left_out": dict(files_left_out),
        "trees_left_out": dict(+trees_left_out),
    }


def describe_left_out(files: dict[str, int], trees: dict[str, int]) -> list[str]:
    """Return a line about the files that were left out and one about the trees, if any were."""
    lines = []
    for kind, counts in ("files", files), ("trees", trees):
        if causes := [f"{cause} ({count:,})" for cause, count in counts.items() if count]:
            lines.append(f"{kind} left out: {', '.join(causes)}")
    return lines


def _check_sizes(min_tokens: int, max_tokens: int, max_trees: int | None, held_out: float) -> None:
    check_count(option("min_tokens"), min_tokens)
    if max_tokens < min_tokens:
        least, most = option("min_tokens", min_tokens), option("max_tokens", max_tokens)
        raise InputError(f"{most} is less than {least}")
    if max_trees is not None and max_trees < 3:
        raise InputError(f"{option('max_trees')} must be at least 3, one for each split")
    if not 0 < held_out <= 1 / 3:
        raise InputError(f"{option('held_out')} must be above 0 and at most 1/3, got {held_out}")


def _as_conllu(trees: list[Tree]) -> bytes:
    parts = []
    for file, group in groupby(sorted(trees), lambda tree: tree.file):
        parts += [f"# newdoc id = {file}\n".encode(), *(tree.conllu for tree in group)]
    return b"".join(parts)


def _count(trees: list[Tree]) -> dict[str, int]:
    files = {tree.file for tree in trees}
    return {"files": len(files), "trees": len(trees), "words": sum(tree.words for tree in trees)}
