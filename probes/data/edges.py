"""Reads a hierarchy from a table of children and their parents, and checks it for mistakes."""

import logging
from collections.abc import Container, Iterable, Mapping, Sequence
from graphlib import CycleError, TopologicalSorter
from itertools import chain, islice
from pathlib import Path

from hyperbolic.probes.data import tables
from hyperbolic.probes.data.edge_columns import Columns, Layout, find_layout
from hyperbolic.probes.data.tables import Row
from hyperbolic.probes.data.textfile import open_input
from hyperbolic.probes.errors import InputError, option

logger = logging.getLogger(__name__)

_TOP_ROWS, _HEADER_ROWS, _CYCLE_SHOWN = 1000, 10, 6
_NO_PARENT = {"-1", "NULL", "null", "\\N", "NA", "N/A", "None", "NaN", "nan"}

_Parents = Mapping[str, Sequence[str]]


def read_hierarchy(path: str | Path, *, columns: Columns | None = None) -> dict[str, list[str]]:
    r"""Read a tree or another acyclic hierarchy from a table that has one edge in each row.

    A header such as `child,parent` says which columns hold the child and its parent. If there is
    neither a header nor `columns`, each row is a child followed by its parent.

    Args:
        path: A text file, which may be compressed. Tabs, commas, semicolons, vertical bars or
            spaces separate its cells.
        columns: The child's and the parent's column, each by its heading or by its number from 0.
            This overrides the header.

    Returns:
        A dict from each node to the list of its parents, which is empty for a root. Every parent
        comes before its children.

    Raises:
        InputError: If the columns are ambiguous, a row is malformed, the edges form a cycle, or the
            hierarchy seems to be upside down.

    Example:
        >>> from pathlib import Path
        >>> from hyperbolic import probes
        >>> _ = Path("animals.csv").write_text("child,parent\ndog,mammal\nmammal,animal\n")
        >>> probes.read_hierarchy("animals.csv")
        {'animal': [], 'mammal': ['animal'], 'dog': ['mammal']}
    """
    with open_input(path, tables.LIMIT) as file:
        rows = tables.read_rows(file, is_edge_list=True)
        top = list(islice(rows, _TOP_ROWS))
        full = [row for row in top if sum(map(bool, row.cells)) > 1]
        edges = [row for row in full if not row.is_comment][:_HEADER_ROWS]
        if not edges:
            raise InputError(f"{path} has no row with a child and its parent")
        layout = find_layout(path, [row for row in full if row.line <= edges[-1].line], columns)
        start = layout.header or edges[0]
        below = (row for row in chain(top, rows) if row.line >= start.line)
        parents = _parents(path, below, layout, len(start.cells))
    if not any(parents.values()):
        raise InputError(f"{path}: no node has a parent")
    _check_top(path, [row for row in top if row.line < start.line], start, layout, parents)
    if not layout.is_directed:
        _check_direction(path, parents, layout)
    try:
        return {name: parents[name] for name in TopologicalSorter(parents).static_order()}
    except CycleError as error:
        cycle = [name[:40] for name in reversed(error.args[1])]
        more = f" → … ({len(cycle) - 1:,} nodes)" if len(cycle) > _CYCLE_SHOWN else ""
        shown = " → ".join(cycle[:_CYCLE_SHOWN]) + more
        raise InputError(f"{path}: the parents go round in a circle: {shown}") from None


def _parents(path: object, rows: Iterable[Row], layout: Layout, width: int) -> dict[str, list[str]]:
    """Return the parents of every node, including the nodes that occur only as parents."""
    found: dict[str, dict[str, None]] = {}
    lines: dict[str, int] = {}  # This maps each name to the line where it first occurs.
    alone: set[str] = set()  # These names are on a line that has no separator.
    header, ends = layout.header.cells if layout.header else [], (layout.child, layout.parent)
    has_other_columns = bool(header) or layout.is_directed
    kept = (row for row in rows if not row.is_comment and row.cells != header)
    for count, (line, cells, _) in enumerate(kept, 1):
        tables.check_row_count(path, count)
        child, parent = (cells[at] if at < len(cells) else "" for at in ends)
        filled = len(cells) - cells.count("")
        if any(cells[width:]) or (not has_other_columns and filled > bool(child) + bool(parent)):
            raise InputError(
                f"{path}:{line}: the row has more cells than those above it. Give each edge a row "
                "of its own, and put quotes around a name that holds the separator"
            )
        if not child:
            raise InputError(
                f"{path}:{line}: the child has no name. If it is in another column, "
                f"say so with {option('columns')}"
            )
        found.setdefault(child, {}).update({} if parent in {"", child} else {parent: None})
        lines.setdefault(child, line)
        lines.setdefault(parent, line)
        if len(cells) == 1:
            alone.add(child)
    # A name such as NA is a real node if it is some row's child.
    blanks = _NO_PARENT - found.keys()
    parents = {
        child: [name for name in names if tables.without_decimals(name) not in blanks]
        for child, names in found.items()
    }
    above = dict.fromkeys(chain.from_iterable(parents.values()))
    for name in (name for name in lines if name in alone and name not in above):
        if not parents[name]:
            raise InputError(
                f"{path}:{lines[name]}: {name[:40]!r} is in no edge. Put the separator between a "
                "child and its parent, or after a node that stands alone; or start a comment with #"
            )
    _check_names(path, {name: lines[name] for name in chain(parents, above)}, parents)
    return parents | {name: [] for name in above if name not in parents}


def _check_names(path: object, lines: Mapping[str, int], children: Container[str]) -> None:
    """Refuse a root whose name looks like a misspelling of another node's, or like a comment.

    A parent that is no row's child becomes a root, so a typo would silently split the hierarchy.
    """
    spellings: dict[str, str] = {}
    for name, line in lines.items():  # `lines` lists the children first.
        other = spellings.setdefault(tables.plain_spelling(name), name)
        if name not in children and other != name:
            raise InputError(
                f"{path}:{line}: is {name[:40]!r} the node {other[:40]!r} of line {lines[other]}? "
                "Write it in one way, or if it is a root, give it a row with no parent"
            )
        if name not in children and name.startswith("#"):
            raise InputError(
                f"{path}:{line}: the name {name[:40]!r} starts as a comment does. Give each such "
                "node a row, with commas between the cells and quotes around its name"
            )


def _check_top(
    path: object, titles: Sequence[Row], start: Row, layout: Layout, parents: _Parents
) -> None:
    """Check that no edge was skipped as a title or a header, and warn of the opposite mistake.

    `titles` are the rows above `start`, which is the header, or else the first edge.
    """
    for line, cells, _ in (row for row in titles if not row.is_comment):
        if not any(name in parents for name in cells):
            title = " ".join(cells).strip()[:80]
            logger.warning(f"{path}:{line}: {title!r} is taken for a title, and left out")
        elif sum(map(bool, cells)) > 1:
            raise InputError(
                f"{path}:{line}: an edge is above the header: start the file with a header"
            )
    names = start.cells[layout.child], start.cells[layout.parent]
    as_header = f"if it is a header, pass {option('columns', names)}"
    if layout.may_be_an_edge and any(name in parents for name in names):
        raise InputError(
            f"{path}:{start.line}: the row could be a header or an edge: {as_header}; "
            "if it is an edge, put the header child and parent above it"
        )
    if layout.header is None:
        uses = sum(names[1] in listed or names[0] in listed for listed in parents.values())
        if uses == 1 and len(parents.get(names[0], ())) == 1 and not parents.get(names[1]):
            logger.warning(f"{path}:{start.line}: the row is read as an edge; {as_header}")


def _check_direction(path: object, parents: _Parents, layout: Layout) -> None:
    """Refuse a hierarchy with more roots than leaves, since its columns are probably swapped."""
    above = set(chain.from_iterable(parents.values()))
    roots = sum(not parents[name] for name in above)
    leaves = sum(bool(names) and name not in above for name, names in parents.items())
    if roots > max(leaves, 2):
        ends = layout.child, layout.parent
        raise InputError(
            f"{path}: the parents seem to come first, since with the children first there are "
            f"{roots:,} roots above {leaves:,} leaves. If they do, pass "
            f"{option('columns', ends[::-1])}, and if not, {option('columns', ends)}"
        )
