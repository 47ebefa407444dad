"""The labelled sentences that are probed: from treebanks, or from a table."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from hyperbolic.probes.errors import InputError
from hyperbolic.probes.tense.labels import Labelled
from hyperbolic.probes.textfile import Tap, encoding_fault, read_lines

_IS_TRAIN = {"tr": True, "train": True, "va": True, "dev": True, "te": False, "test": False}
# As a spreadsheet quotes a cell. A tokenised quotation, with a space after its mark, is not.
_QUOTED = re.compile(r'"(?! )(?:[^"]|"")*"')
_MOST_SENTENCES = 1_000_000
_COLUMNS = {
    "label": "label",
    "sentence": "sentence",
    "text": "sentence",
    "split": "split",
    "group": "group",
}


@dataclass(frozen=True)
class Item:
    """Sentences of one `group` stay on one side of every split."""

    words: tuple[str, ...]
    label: str
    group: str
    distractors: dict[str, int]
    carrier: str | None = None
    is_train: bool | None = None  # None leaves it to the study


def from_labels(sentences: Sequence[Labelled]) -> list[Item]:
    return [
        Item(
            tuple(s.sentence.forms),
            s.tense,
            s.responsible.lower().replace("\u2019", "'"),
            s.distractors,
            s.carrier,
        )
        for s in sentences
    ]


def read_table(path: str | Path, tap: Tap | None = None) -> list[Item]:
    """Read tab-separated sentences, whose words have spaces between them.

    A header names the columns `label` and `sentence`, and perhaps `split` and `group`. Without one,
    a line is a label and a sentence, or SentEval's: tr, va or te, the label, and last the sentence.
    """
    items: list[Item] = []
    columns, width = None, 0
    spellings: dict[str, str] = {}
    for number, line in read_lines(Path(path), tap):
        if not line.strip():
            continue
        if fault := encoding_fault(line):
            raise InputError(f"{path}:{number}: {fault}")
        cells = [_unquoted(cell.strip()) for cell in line.rstrip().split("\t")]
        if columns is None:
            columns, is_header = _columns(cells, f"{path}:{number}")
            width = len(cells)
            if is_header:
                continue
        if len(items) == _MOST_SENTENCES:
            raise InputError(f"{path} has more than {_MOST_SENTENCES:,} sentences, the limit")
        if len(cells) != width:
            raise InputError(
                f"{path}:{number}: expected {width} tab-separated columns, found {len(cells)}"
            )
        row = {name: cells[at] for name, at in columns.items()}
        if empty := [name for name, cell in row.items() if not cell]:
            raise InputError(f"{path}:{number}: the {empty[0]} is empty")
        if row.get("split", "tr").lower() not in _IS_TRAIN:
            raise InputError(
                f"{path}:{number}: the split {row['split']!r} is none of {', '.join(_IS_TRAIN)}"
            )
        if (first := spellings.setdefault(row["label"].casefold(), row["label"])) != row["label"]:
            raise InputError(f"{path}:{number}: the label {row['label']!r} was {first!r} before")
        words = tuple(row["sentence"].split())
        group, is_train = (
            row.get("group", " ".join(words)),
            _IS_TRAIN.get(row.get("split", "").lower()),
        )
        items.append(Item(words, row["label"], group, {"length": len(words)}, is_train=is_train))
    if not items:
        raise InputError(f"{path}:1: the file has no sentences")
    return items


def _unquoted(cell: str) -> str:
    return cell[1:-1].replace('""', '"') if _QUOTED.fullmatch(cell) else cell


def _columns(cells: list[str], where: str) -> tuple[dict[str, int], bool]:
    """Where each column is, and whether this first line is a header."""
    named = {
        _COLUMNS[name]: at for at, name in enumerate(map(str.lower, cells)) if name in _COLUMNS
    }
    if {"label", "sentence"} <= named.keys():
        return named, True
    if len(cells) == 2:
        return {"label": 0, "sentence": 1}, False
    if len(cells) > 2 and cells[0].lower() in _IS_TRAIN:
        return {"split": 0, "label": 1, "sentence": len(cells) - 1}, False
    raise InputError(
        f"{where}: expected tab-separated columns: a label and a sentence, SentEval's, "
        "or a header that names label and sentence"
    )
