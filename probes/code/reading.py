"""Reads source code for `parse`, as the same tokens and text that a treebank of it would have."""

import os
import tempfile
from collections import Counter
from pathlib import Path

from hyperbolic.probes.code.languages import LANGUAGES, load_parser
from hyperbolic.probes.code.sources import UnusableFileError, read_source
from hyperbolic.probes.code.syntax import ParsedFile
from hyperbolic.probes.code.units import UNITS, cut_trees
from hyperbolic.probes.data.sentences import Sentence
from hyperbolic.probes.data.treebank import read_treebank
from hyperbolic.probes.errors import InputError, check_choice, option


def language_of(name: str) -> str | None:
    """Return the language of a file with this name, or None if it does not name source code."""
    if len(name.split()) != 1 and not os.path.exists(name):  # noqa: PTH110 (it may be a long text)
        return None
    found = (lang for lang, about in LANGUAGES.items() if name.lower().endswith(about.suffixes))
    return next(found, None)


def read_code(text_or_file: str, lang: str | None = None, unit: str = "function") -> list[Sentence]:
    """Split source code into trees for `parse`. This needs the extra `[code]`.

    Args:
        text_or_file: The path of a source file, or else the code itself.
        lang: `"python"`, `"javascript"` or `"go"`. By default a file's name decides.
        unit: Whether a tree is a `"function"` or the whole `"file"`.

    Returns:
        A `Sentence` for each tree, with its tokens and its text, but without heads.

    Raises:
        InputError: If the language is unknown, or the code has a syntax error or gives no tree.

    Example:
        >>> from hyperbolic import probes
        >>> probes.read_code("def f(x): return -x", "python")[0].forms
        ['def', 'f', '(', 'x', ')', ':', 'return', '-', 'x']
    """
    is_file, by_name = os.path.exists(text_or_file), language_of(text_or_file)  # noqa: PTH110
    if by_name and not is_file:
        raise InputError(f"{text_or_file}: no such file")
    if (lang := lang or by_name) is None:
        raise InputError(f"give the code's language in {option('lang')}: {', '.join(LANGUAGES)}")
    check_choice("lang", lang, list(LANGUAGES))
    check_choice("unit", unit, UNITS)
    name = Path(text_or_file).name if is_file else "code"
    with tempfile.TemporaryDirectory() as folder:
        # The text and the trees go through files, so that a treebank's checks apply to them.
        if not is_file:
            Path(folder, name).write_bytes(text_or_file.encode(errors="surrogateescape"))
        try:
            source = read_source(Path(text_or_file) if is_file else Path(folder, name), lang)
            parsed = ParsedFile(source, load_parser(lang), LANGUAGES[lang])
        except UnusableFileError as error:
            raise InputError(f"cannot read {name} as {lang}: {error}") from error
        left_out: Counter[str] = Counter()
        trees = list(cut_trees(parsed, name, unit, range(1, len(parsed.tokens) + 1), left_out))
        if not parsed.tokens or left_out:
            raise InputError(f"{name} has {next(iter(left_out)) if parsed.tokens else 'no tokens'}")
        if not trees:
            raise InputError(f"{name} has no function: pass {option('unit', 'file')}")
        (path := Path(folder, "trees.conllu")).write_bytes(b"".join(t.conllu for t in trees))
        return read_treebank(path, to_parse=True).sentences
