"""Places in the source, named alike whether a binary's line table or a traced run reports them."""

import ast
import re
import sys
from collections.abc import Iterable
from functools import cache
from itertools import groupby
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]

Statement = tuple[str, int]  # a file, from the root, and the statement's first line
Site = tuple[Statement, ...]  # the calls that lead from the kernel to a statement, then that one


def site_of(frames: Iterable[tuple[str, int]]) -> Site:
    """`frames` are (path, line), outermost first. A library's code belongs to its caller."""
    statements = filter(None, (statement_at(*frame) for frame in frames))
    return tuple(statement for statement, _ in groupby(statements))  # A lambda adds no depth.


def describe(site: Site) -> str:
    return " < ".join(f"{Path(file).name}:{line}" for file, line in reversed(site))


@cache
def own_file(path: str) -> str | None:
    """None for the files of Triton, CUDA, the standard library and the emulation."""
    file = Path(path).resolve()
    is_library = file.is_relative_to(Path(sys.prefix).resolve()) or "emulation" in file.parts
    is_own = file.is_relative_to(ROOT) and file.is_file() and not is_library
    return str(file.relative_to(ROOT)) if is_own else None


@cache
def statement_at(path: str, line: int) -> Statement | None:
    """Compilers disagree on which line of a long statement its code is from."""
    if (file := own_file(path)) is None or not 0 < line <= len(_lines(file)):
        return None  # nvcc may give a line of one file under the name of another.
    first_lines = _python_first_lines(file) if file.endswith(".py") else _cpp_first_lines(file)
    return file, first_lines.get(line, line)


def is_loop(site: Site) -> bool:
    return bool(site and re.match(r"\s*(for|while)\b", _lines(site[-1][0])[site[-1][1] - 1]))


def is_kept_rolled(loop: Site) -> bool:
    file, line = loop[-1]
    return _lines(file)[line - 2].strip() == "#pragma unroll 1"


def follows(site: Site, earlier: Site) -> bool:
    """Whether `site` is, or is called by, a later statement in the same call of the function."""
    depth = len(earlier) - 1
    return site[:depth] == earlier[:depth] and site[depth : depth + 1] > earlier[depth:]


def is_inside(statement: Statement, loop: Statement) -> bool:
    """For a statement that is the next after `loop`."""
    outer, inner = (_lines(file)[line - 1] for file, line in (loop, statement))
    return len(inner) - len(inner.lstrip()) > len(outer) - len(outer.lstrip())


@cache
def _lines(file: str) -> list[str]:
    return (ROOT / file).read_text("utf-8").splitlines()


@cache
def _python_first_lines(file: str) -> dict[int, int]:
    first_lines = {}
    for node in ast.walk(ast.parse("\n".join(_lines(file)))):  # outer statements first
        if isinstance(node, ast.stmt) and node.end_lineno:
            start = min(n.lineno for n in (node, *getattr(node, "decorator_list", ())))
            first_lines |= dict.fromkeys(range(start, node.end_lineno + 1), node.lineno)
    return first_lines


@cache
def _cpp_first_lines(file: str) -> dict[int, int]:
    """By the layout that clang-format gives the source."""
    first_lines, first, statement = {}, 0, ""
    for line, text in enumerate(_lines(file), 1):
        first = first if statement else line
        first_lines[line] = first
        statement += text.split("//")[0].strip()
        is_whole = statement.count("(") == statement.count(")")
        is_head = re.fullmatch(r"#.*|(else )?(if|for|while) .*\)|else", statement)
        if statement.endswith(("{", "}")) or (is_whole and (is_head or statement.endswith(";"))):
            statement = ""
    return first_lines
