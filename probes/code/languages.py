"""Describes each programming language's grammar, and loads its tree-sitter parser."""

import importlib
from typing import TYPE_CHECKING, NamedTuple

from hyperbolic.probes.errors import InputError

if TYPE_CHECKING:
    from tree_sitter import Parser


class Language(NamedTuple):
    """The endings of a language's file names, and the node types that need special treatment."""

    suffixes: tuple[str, ...]
    functions: set[str]
    literals: set[str]  # Each of these is one word, although the grammar gives it children.
    docstrings: set[str]  # A statement that holds only one of these is treated as a comment.


LANGUAGES = {
    "python": Language(
        suffixes=(".py",),
        functions={"function_definition"},
        literals={"string"},
        docstrings={"string", "concatenated_string"},
    ),
    "javascript": Language(
        suffixes=(".js", ".mjs", ".cjs", ".jsx"),
        functions={"function_declaration", "function_expression", "arrow_function"}
        | {"generator_function_declaration", "generator_function", "method_definition"},
        literals={"string", "template_string", "regex"},
        docstrings=set(),
    ),
    "go": Language(
        suffixes=(".go",),
        functions={"function_declaration", "method_declaration", "func_literal"},
        literals={"interpreted_string_literal", "raw_string_literal"},
        docstrings=set(),
    ),
}


def load_parser(lang: str) -> "Parser":
    """Return the parser of one of `LANGUAGES`, or raise `InputError` if it is not installed."""
    try:
        import tree_sitter

        grammar = importlib.import_module(f"tree_sitter_{lang}")
    except ModuleNotFoundError as error:
        raise InputError(
            f"parsing source code needs the package {error.name}, which is in the extra [code]: "
            "run `pip install '.[code]'` in the clone"
        ) from error
    return tree_sitter.Parser(tree_sitter.Language(grammar.language()))
