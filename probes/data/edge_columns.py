"""Finds which columns of a hierarchy's table hold the child and the parent, for `edges.py`."""

from collections.abc import Sequence
from typing import NamedTuple

from hyperbolic.probes.data.tables import ID_WORDS, Row, heading_words
from hyperbolic.probes.errors import InputError, option

Columns = Sequence[str | int]

_CHILD = {"child", "children", "hyponym", "descendant", "subclass", "narrower"}
_PARENT = {"parent", "parents", "hypernym", "ancestor", "superclass", "broader"}
# These headings mark a column of nodes, but do not say whether it holds children or parents.
_NODE = ID_WORDS | {"name", "node", "term", "source", "target", "from", "to", "src", "dst"}


class Layout(NamedTuple):
    """The positions of the child and the parent in the rows of a table.

    Attributes:
        child: The index of the child's column.
        parent: The index of the parent's column.
        header: The header row, or None if the table has none.
        is_directed: Whether the header or the user said which column is the child's. If not, the
            child is only assumed to come first.
        may_be_an_edge: Whether the header was only guessed to be one, and so might be an edge.
    """

    child: int
    parent: int
    header: Row | None = None
    is_directed: bool = True
    may_be_an_edge: bool = False


def find_layout(path: object, top: Sequence[Row], columns: Columns | None) -> Layout:
    """Work out a table's layout from the user's choice of columns, or else from its first rows.

    Args:
        path: The file's name, for messages.
        top: The first rows and comments that have two or more cells. At least one is no comment.
        columns: The child's and the parent's column, if the user chose them.
    """
    first = next(row for row in top if not row.is_comment)
    comments = [row for row in top[: top.index(first)] if len(row.cells) == len(first.cells)]
    candidates = [row for row in top if not row.is_comment] + comments[::-1]
    header = next(filter(_is_surely_a_header, candidates), None)
    if columns is not None:
        return _given_layout(path, columns, [*candidates, *top], header)
    row = header or first
    words = {at: heading_words(cell) for at, cell in enumerate(row.cells) if cell}
    nodes = {at: heading for at, heading in words.items() if heading != {"weight"}}
    children, parents = ([at for at in nodes if nodes[at] & role] for role in (_CHILD, _PARENT))
    if children or parents:
        others = [at for at in nodes if at not in children + parents]
        # In `id,name,parent_id`, the parent is given by its id.
        matching = [
            at for at in others for parent in parents if nodes[at] == nodes[parent] - _PARENT
        ]
        children, parents = children + matching or others, parents or others
        if len(children) == len(parents) == 1 and children != parents:
            return Layout(children[0], parents[0], row, may_be_an_edge=header is None)
    elif len(nodes) == 2 and _are_headings(row, list(nodes), top):
        return Layout(min(nodes), max(nodes), row, is_directed=False, may_be_an_edge=True)
    if len(words) == 2 and header is None:
        return Layout(min(words), max(words), is_directed=False)
    raise InputError(
        f"{path}:{row.line}: which columns are the child and the parent? The row has "
        f"{_listed(row)}. Call two of them child and parent in a header, or choose them by name "
        f"or number with {option('columns')}. A name that holds the separator needs quotes"
    )


def _is_surely_a_header(row: Row) -> bool:
    """Return whether a row names both ends of an edge, or one end beside a word such as `id`."""
    words = list(map(heading_words, row.cells))
    ends = [end for end in words if end & (_CHILD | _PARENT)]
    if len(ends) > 1 and all(any(end & role for end in ends) for role in (_CHILD, _PARENT)):
        return True
    has_plain_end = any(end <= _CHILD | _PARENT | _NODE for end in ends)
    return has_plain_end and any(map(_is_node_heading, row.cells))


def _given_layout(path: object, columns: Columns, top: Sequence[Row], header: Row | None) -> Layout:
    """Return the layout for columns that the user chose by heading or by number."""
    if isinstance(columns, str) or len(columns) != 2:
        raise InputError(
            f"{option('columns')} takes two columns, the child's and the parent's, got {columns!r}"
        )
    if names := {column for column in columns if isinstance(column, str)}:
        header = next((row for row in top if names <= set(row.cells)), header)
    row = header or top[0]
    for column in columns:
        if column not in (row.cells if isinstance(column, str) else range(len(row.cells))):
            raise InputError(f"{path}:{row.line}: no column is {column!r}: it has {_listed(row)}")
    child, parent = (row.cells.index(c) if isinstance(c, str) else c for c in columns)
    if child == parent:
        raise InputError(f"{option('columns')} names one column twice")
    if header is None and _are_headings(row, [child, parent], top):
        return Layout(child, parent, row, may_be_an_edge=True)
    return Layout(child, parent, header)


def _are_headings(row: Row, places: Sequence[int], top: Sequence[Row]) -> bool:
    """Return whether the row's cells at `places` are headings like `source,target` or `id1,id2`.

    They count as data if the rows below have similar names, such as `node3` below `node1,node2`.
    """
    below = (cell for other in top if other.line > row.line for cell in other.cells)
    is_data = any(_is_node_heading(c) for c in below if c[-1:].isdigit() and c not in row.cells)
    return all(_is_node_heading(row.cells[at]) for at in places) and not is_data


def _is_node_heading(cell: str) -> bool:
    """Return whether a cell consists of words such as `id`, `name` or `source`."""
    return bool(words := heading_words(cell)) and words <= _NODE


def _listed(row: Row) -> str:
    """List a row's first cells with their numbers, for a message."""
    cells = [f"{at}: {cell[:40]!r}" for at, cell in enumerate(row.cells[:10])]
    return ", ".join(cells) + (", …" if len(row.cells) > len(cells) else "")
