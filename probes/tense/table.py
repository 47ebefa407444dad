"""Reads labelled sentences from a user's table, and works out which column holds what."""

import logging
from collections import Counter
from collections.abc import Sequence
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

from hyperbolic.probes.data import tables
from hyperbolic.probes.data.tables import Row
from hyperbolic.probes.data.textfile import open_input
from hyperbolic.probes.errors import InputError
from hyperbolic.probes.tense.sentences import Record

logger = logging.getLogger(__name__)

_IS_TRAIN = {"tr": True, "train": True, "va": True, "dev": True, "te": False, "test": False}
_SAMPLE_ROWS, _MOST_TITLE_ROWS = 200, 10
_HEADINGS = {  # Each role's headings are listed with the likeliest first.
    "label": ("label", "labels", "class", "tense", "category", "tag", "target"),
    "sentence": ("sentence", "text", "sentences", "utterance"),
    "split": ("split",),
    "group": ("group",),
}


class _Layout(NamedTuple):
    columns: dict[str, int]
    width: int
    first: int  # the number of rows above the sentences
    header: list[str] | None = None


def read_table(path: str | Path) -> tuple[list[Record], str]:
    """Return a table's sentences, split into words at spaces, and the file's SHA-256.

    A header names the columns `label` and `sentence`, and perhaps `split` and `group`. Without a
    header, a row has a label and a sentence in either order. It may also have SentEval's layout:
    the split first, the label second, and the sentence last.
    """
    items: dict[int, Record] = {}  # by line
    with open_input(path, tables.LIMIT) as file:
        rows = tables.read_rows(file)
        layout = _layout(sample := list(islice(rows, _SAMPLE_ROWS)), path)
        for line, cells, _ in sample[: layout.first - bool(layout.header)]:
            title = " ".join(cells).strip()
            logger.warning(f"{path}:{line}: {title!r} is taken for a title, and left out")
        for line, cells, _ in chain(sample[layout.first :], rows):
            if cells != layout.header:  # Joined files repeat it.
                items[line] = _item(cells, layout, f"{path}:{line}")
                tables.check_row_count(path, len(items))
        if not items:
            raise InputError(f"{path}:1: the file has no sentences")
        _check_not_ids(items, path, layout)
        _check_labels(items, path, bool(layout.header))
        return list(items.values()), file.sha256()


def _layout(rows: Sequence[Row], path: str | Path) -> _Layout:
    """Work out from the first rows where the sentences start, and which column has which role."""
    for above, (_, cells, _) in enumerate(rows[:_MOST_TITLE_ROWS]):
        if columns := _named_columns(cells, rows[above + 1 :]):
            return _Layout(columns, len(cells), above + 1, cells)
    filled = [[at for at, cell in enumerate(cells) if cell] for _, cells, _ in rows]
    first = next((above for above, row in enumerate(filled[:_MOST_TITLE_ROWS]) if len(row) > 1), 0)
    used, cells = (filled[first], rows[first].cells) if rows else ([0, 1], [])
    if len(used) == 2:
        whole = [row for row in rows[first:] if len(row.cells) > used[-1]]
        label, sentence = sorted(used, key=lambda at: _looks_like_sentences(whole, at, used))
        return _Layout({"label": label, "sentence": sentence}, used[-1] + 1, first)
    if len(used) > 2 and cells[used[0]].lower() in _IS_TRAIN:
        columns = {"split": used[0], "label": used[1], "sentence": used[-1]}
        return _Layout(columns, used[-1] + 1, first)
    raise InputError(
        f"{path}:{rows[first].line}: the row has {len(used)} column(s). Expected a label and a "
        "sentence, SentEval's columns, or a header that names label and sentence; with tabs, "
        "commas or semicolons between them"
    )


def _named_columns(cells: list[str], below: Sequence[Row]) -> dict[str, int] | None:
    """Return the column of each role if the row is a header, and otherwise None."""
    places = {cell.lower().strip('# "'): at for at, cell in enumerate(cells) if cell}
    columns = {
        role: found[0]
        for role, names in _HEADINGS.items()
        if (found := [places[name] for name in names if name in places])
    }
    if len(places) == 2 and list(columns) == ["sentence"]:  # The other column may be the label.
        (at,) = set(places.values()) - {columns["sentence"]}
        if cells[at] not in _column([row for row in below if row.cells != cells], at):
            columns["label"] = at
    return columns if {"label", "sentence"} <= columns.keys() else None


def _column(rows: Sequence[Row], at: int) -> list[str]:
    return [cells[at] for _, cells, _ in rows if at < len(cells)]


def _looks_like_sentences(rows: Sequence[Row], at: int, used: list[int]) -> bool:
    """Return whether a column is more varied than the other one, and has no fewer words."""
    one, other = _column(rows, at), _column(rows, sum(used) - at)
    return len(set(one)) > len(set(other)) and "".join(one).count(" ") >= "".join(other).count(" ")


def _item(cells: list[str], layout: _Layout, place: str) -> Record:
    if any(cells[layout.width :]):
        raise InputError(
            f"{place}: expected {layout.width} columns, found {len(cells)}; "
            "in CSV, a cell that holds a comma or a semicolon needs quotes"
        )
    row = {name: cells[at] if at < len(cells) else "" for name, at in layout.columns.items()}
    if empty := [name for name, cell in row.items() if not cell and name != "group"]:
        cause = "; does the cell above hold a line break?" if len(cells) == 1 else ""
        raise InputError(f"{place}: the {empty[0]} is empty{cause}")
    if (split := row.get("split", "").lower()) and split not in _IS_TRAIN:
        raise InputError(f"{place}: the split {row['split']!r} is none of {', '.join(_IS_TRAIN)}")
    words, group = tuple(row["sentence"].split()), row.get("group") or row["sentence"]
    return Record(words, row["label"], group, {"length": len(words)}, is_train=_IS_TRAIN.get(split))


def _check_not_ids(items: dict[int, Record], path: str | Path, layout: _Layout) -> None:
    """Refuse a column of labels that seems to hold ids, unless its heading calls it a label."""
    words = tables.heading_words(layout.header[layout.columns["label"]]) if layout.header else set()
    counts = Counter(item.label for item in items.values())
    are_distinct = sum(count == 1 for count in counts.values()) > max(2, len(items) / 2)
    if not words & set(_HEADINGS["label"]) and (are_distinct or words & tables.ID_WORDS):
        raise InputError(
            f"{path}:{min(items)}: the column beside the sentences seems to hold ids, such as "
            f"{items[min(items)].label[:40]!r}. Add a column of labels, or if these are the "
            "labels, call the columns label and sentence in a header"
        )


def _check_labels(items: dict[int, Record], path: str | Path, has_header: bool) -> None:
    """Refuse a label that is spelt in two ways, or that occurs once among common labels.

    Such a label is usually a typing error, or its row is not a sentence.
    """
    counts, spellings = Counter(item.label for item in items.values()), dict[str, str]()
    are_labels_common = sum(count > 1 for count in counts.values()) >= max(2, len(counts) - 3)
    for line, item in items.items():
        first = spellings.setdefault(tables.plain_spelling(item.label), item.label)
        if first != item.label:
            raise InputError(
                f"{path}:{line}: the label {item.label!r} was {first!r} before: write it in one way"
            )
    for number, (line, item) in enumerate(items.items()):
        if are_labels_common and counts[item.label] == 1:
            hint = "; or if it is a header, call its columns label and sentence"
            raise InputError(
                f"{path}:{line}: no other row has the label {item.label!r}, so it cannot be both "
                "learnt and tested. Mend the label, or remove the row"
                + (hint if number == 0 and not has_header else "")
            )
