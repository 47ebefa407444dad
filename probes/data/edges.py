"""A hierarchy, as a table of children and their parents."""

import sys
from collections import Counter
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

from hyperbolic.probes.data.tables import LIMIT, Row, read_rows
from hyperbolic.probes.data.textfile import open_input
from hyperbolic.probes.errors import InputError

_PARENT_HEADINGS = {"parent", "ancestor", "hypernym"}


def read_hierarchy(path: str | Path) -> dict[str, list[str]]:
    """Each node's parents, with every parent before its children.

    A row has a child, its parent or nothing, and perhaps more cells. A header may say that the
    parent comes first.
    """
    with open_input(path, LIMIT) as file:
        rows = list(read_rows(file))
    start = next((at for at, row in enumerate(rows) if any(row.cells[1:])), None)
    if start is None:
        raise InputError(f"{path} has no child and parent with a comma or a tab between them")
    pairs = _without_header(path, [Row(line, [*cells, ""][:2]) for line, cells in rows], start)
    parents: dict[str, dict[str, None]] = {}
    for line, (child, parent) in pairs:
        if not child:
            raise InputError(f"{path}:{line}: the child has no name")
        parents.setdefault(child, {}).update({parent: None} if parent not in {"", child} else {})
    try:
        order = list(TopologicalSorter(parents).static_order())
    except CycleError as error:
        cycle = " → ".join(reversed(error.args[1]))
        raise InputError(f"{path}: the parents go round in a circle: {cycle}") from None
    if not any(parents.values()):
        raise InputError(f"{path}: no node has a parent")
    return {name: list(parents.get(name, ())) for name in order}


def _without_header(path: str | Path, rows: list[Row], start: int) -> list[Row]:
    """The first full row is a header if no other row has its names. Above it are titles."""
    line, names = rows[start]
    uses = Counter(name for row in rows for name in row.cells)
    if len(rows) == start + 1 or any(uses[name] > 1 for name in names):
        return rows
    print(f"{path}:{line}: {names[0]!r} and {names[1]!r} are taken for a header", file=sys.stderr)
    step = -1 if names[0].lower() in _PARENT_HEADINGS else 1
    return [Row(line, cells[::step]) for line, cells in rows[start + 1 :]]
