"""Finds which columns of a hierarchy's table hold the child and the parent."""

from collections.abc import Sequence
from typing import NamedTuple

from hyperbolic.probes.data.tables import ID_WORDS, Row, heading_words
from hyperbolic.probes.errors import InputError, option

Columns = Sequence[str | int]

_CHILD = {"child", "children", "hyponym", "descendant", "subclass", "narrower"}
_PARENT = {"parent", "parents", "hypernym", "ancestor", "superclass", "broader"}
# These head a column of nodes, and do not say which end of the edge it is.
_NODE = ID_WORDS | {"name", "node", "term", "source", "target", "from", "to", "src", "dst"}


class Layout(NamedTuple):
    """`header` is None if the table has none. `is_directed` is false if the order is assumed."""

    child: int
    parent: int
    header: Row | None = None
    is_directed: bool = True
    may_be_an_edge: bool = False  # Only some of the header's words are known as headings.


def find_layout(path: object, top: Sequence[Row], columns: Columns | None) -> Layout:
    """`top` has the first rows and comments that have two cells or more, and at least one row."""
    first = next(row for row in top if not row.is_comment)
    comments = [row for row in top[: top.index(first)] if len(row.cells) == len(first.cells)]
    candidates = [row for row in top if not row.is_comment] + comments[::-1]
    header = next(filter(_is_surely_a_header, candidates), None)
    if columns is not None:
        return _as_given(path, columns, [*candidates, *top], header)
    row = header or first
    words = {at: heading_words(cell) for at, cell in enumerate(row.cells) if cell}
    nodes = {at: own for at, own in words.items() if own != {"weight"}}
    children, parents = ([at for at in nodes if nodes[at] & role] for role in (_CHILD, _PARENT))
    if children or parents:
        others = [at for at in nodes if at not in children + parents]
        # In `id,name,parent_id`, the parent is given by its id.
        alike = [at for at in others for parent in parents if nodes[at] == nodes[parent] - _PARENT]
        children, parents = children + alike or others, parents or others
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
    """It names both ends of an edge, or one end beside a word such as `id`."""
    words = list(map(heading_words, row.cells))
    ends = [own for own in words if own & (_CHILD | _PARENT)]
    if len(ends) > 1 and all(any(own & role for own in ends) for role in (_CHILD, _PARENT)):
        return True
    has_plain_end = any(own <= _CHILD | _PARENT | _NODE for own in ends)
    return has_plain_end and any(map(_heads_nodes, row.cells))


def _as_given(path: object, columns: Columns, top: Sequence[Row], header: Row | None) -> Layout:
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
    """Such are `source,target` and `id1,id2`, unless the nodes below are named like them."""
    below = (cell for other in top if other.line > row.line for cell in other.cells)
    has_namesakes = any(_heads_nodes(c) for c in below if c[-1:].isdigit() and c not in row.cells)
    return all(_heads_nodes(row.cells[at]) for at in places) and not has_namesakes


def _heads_nodes(cell: str) -> bool:
    return bool(words := heading_words(cell)) and words <= _NODE


def _listed(row: Row) -> str:
    cells = [f"{at}: {cell[:40]!r}" for at, cell in enumerate(row.cells[:10])]
    return ", ".join(cells) + ", …" * (len(row.cells) > len(cells))
