"""Converts tree-sitter's syntax tree of one file into a dependency tree over its tokens."""

import re
import time
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from hyperbolic.probes.code.languages import Language
from hyperbolic.probes.code.sources import UnusableFileError, with_newlines

if TYPE_CHECKING:
    from tree_sitter import Node, Parser

MAX_NESTING = 250  # The conversion recurses once for each level, and Python allows 1,000 frames.
MAX_SECONDS = 3  # of processor time, which is several times what a megabyte of valid code takes
_TOO_DEEP = f"nested deeper than {MAX_NESTING} levels"
_INDENTATION = re.compile(rb"(?m)^(?:[ \t\f]|\\\r?\n)+")
_CHUNK_BYTES = 1024
_PUNCTUATION = frozenset("()[]{},;:")


@dataclass(slots=True)
class Token:
    """A word of the tree. `start` and `end` are byte offsets, and `parent` is a token's index."""

    start: int
    end: int
    kind: str  # "keyword", "operator", "punctuation", or a node type such as "identifier"
    parent: int = -1
    relation: str = "root"


class Function(NamedTuple):
    """A function's name, the indices of its tokens, and the byte offset at which it ends."""

    name: str
    tokens: range
    end: int


class ParsedFile:
    """The tokens of a file, and its functions at every depth, each before those inside it."""

    def __init__(self, source: bytes, parser: "Parser", language: Language) -> None:
        self.source, self._language = source, language
        self.tokens: list[Token] = []
        self.functions: list[Function] = []
        root = _parse(with_newlines(source), parser)
        self._convert(root, root, 0)
        self.functions.sort(key=lambda function: (function.tokens.start, -function.tokens.stop))

    def _convert(self, node: "Node", parent: "Node", depth: int) -> int | None:
        """Add and link the tokens under a node. Return its head, or None if it has no token."""
        if depth > MAX_NESTING:
            raise UnusableFileError(_TOO_DEEP)
        if node.is_extra or self._is_docstring(node):
            return None
        if node.child_count == 0 or node.type in self._language.literals:
            return self._add_token(node)
        first = len(self.tokens)
        relations: dict[int, str] = {}  # The keys are the heads of the node's children.
        operators = []
        for child in node.children:
            if (head := self._convert(child, node, depth + 1)) is not None:
                # Keywords and operators are anonymous nodes, except for JavaScript's `?.`.
                is_direct = not child.is_named or child.type == "optional_chain"
                relations[head] = node.type.replace(" ", "_") if is_direct else child.type
                if is_direct:
                    operators.append(head)
        if not relations:
            return None
        # Scores ignore punctuation, so it heads only a node that holds nothing else, such as `()`.
        candidates = (i for i in (*operators, *relations) if self.tokens[i].kind != "punctuation")
        head = next(candidates, first)
        for index, relation in relations.items():
            if index != head:
                token = self.tokens[index]
                token.parent = head
                token.relation = "punct" if token.kind == "punctuation" else relation
        if node.type in self._language.functions:
            tokens = range(first, len(self.tokens))
            self.functions.append(Function(self._name(node, parent), tokens, node.end_byte))
        return head

    def _is_docstring(self, node: "Node") -> bool:
        is_lone = node.type == "expression_statement" and node.child_count == 1
        return is_lone and node.children[0].type in self._language.docstrings

    def _add_token(self, node: "Node") -> int | None:
        """Add a leaf without the white space around it, which the text in JSX can have."""
        text = self.source[node.start_byte : node.end_byte].decode()
        if not (word := text.strip()):
            return None
        if node.is_named:
            kind = node.type
        elif word in _PUNCTUATION:
            kind = "punctuation"
        else:
            kind = "keyword" if word[0].isalpha() or word[0] == "_" else "operator"
        start = node.end_byte - len(text.lstrip().encode())
        self.tokens.append(Token(start, start + len(word.encode()), kind))
        return len(self.tokens) - 1

    def _name(self, node: "Node", parent: "Node") -> str:
        """Return a function's name, or else that of the variable or key that it is assigned to."""
        for owner, field in (node, "name"), (parent, "name"), (parent, "key"), (parent, "left"):
            if (name := owner.child_by_field_name(field)) and name.type.endswith("identifier"):
                return self.source[name.start_byte : name.end_byte].decode()
        return "anonymous"


def _parse(source: bytes, parser: "Parser") -> "Node":
    """Return the root of the syntax tree, or raise `UnusableFileError`."""
    # Python's grammar crashes the process at about 500 levels of indentation.
    if len(set(_INDENTATION.findall(source))) > MAX_NESTING:
        raise UnusableFileError(_TOO_DEEP)
    deadline = time.thread_time() + MAX_SECONDS

    def read(offset: int, _: object) -> bytes:
        """End the input at the deadline, since recovery from errors can take quadratic time."""
        return source[offset : offset + _CHUNK_BYTES] if time.thread_time() < deadline else b""

    root = parser.parse(read).root_node
    if time.thread_time() >= deadline:
        raise UnusableFileError(f"not parsed within {MAX_SECONDS} seconds")
    if root.has_error:
        raise UnusableFileError("syntax error")
    return root
