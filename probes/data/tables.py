"""Tables, as people and spreadsheets save them, and as spreadsheets can safely open them."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import NamedTuple

from hyperbolic.probes.data.textfile import MAX_LINE_LENGTH, MB, InputFile, Limit
from hyperbolic.probes.errors import InputError
from hyperbolic.probes.store.atomic import text_bytes

LIMIT = Limit("a table", 500 * MB)
QUOTED = re.compile(r'"[^"]*(""[^"]*)*"')  # a cell, by a spreadsheet
_FORMULA = re.compile(r"\s*[=+\-@]")
_SAMPLE_LINES = 1000


class Row(NamedTuple):
    line: int
    cells: list[str]


def read_rows(file: InputFile) -> Iterator[Row]:
    """The rows that hold anything, with tabs, semicolons, commas or bars between their cells."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_LENGTH))
    delimiter = _delimiter(
        [line for _, line in islice(file.lines(), _SAMPLE_LINES) if line.strip()]
    )
    lines = (line + "\n" for _, line in file.lines())
    # Between tabs, most programs quote nothing, and a sentence may start with a quotation mark.
    quoting = csv.QUOTE_NONE if delimiter == "\t" else csv.QUOTE_MINIMAL
    is_quoted = delimiter == "\t" and _is_mostly_quoted(file)
    reader = csv.reader(lines, delimiter=delimiter, quoting=quoting, strict=True)  # type: ignore[arg-type]
    start = 1
    try:
        for row in reader:
            cells = [unquoted(cell.strip()) if is_quoted else cell for cell in row]
            if any(cells := [" ".join(cell.split()) for cell in cells]):
                yield Row(start, cells)
            start = reader.line_num + 1
    except csv.Error as error:
        raise InputError(
            f"{file.path}:{start}: a quotation mark is not as CSV has it ({error}): "
            "put the cell in quotes and double those inside, or put tabs between the cells"
        ) from error


def unquoted(cell: str) -> str:
    """A tokenised quotation, with a space after its mark, is no spreadsheet's."""
    is_tokenised = cell.startswith('" ') and '""' not in cell
    return cell[1:-1].replace('""', '"') if QUOTED.fullmatch(cell) and not is_tokenised else cell


def _is_mostly_quoted(file: InputFile) -> bool:
    cells = (cell for _, line in file.lines() if '"' in line for cell in line.split("\t"))
    votes = Counter(bool(QUOTED.fullmatch(cell.strip())) for cell in cells if '"' in cell)
    return votes[True] > votes[False]


def _delimiter(lines: Sequence[str]) -> str:
    """Tabs if most lines have one. Otherwise the mark that splits the most lines alike."""
    if 2 * sum("\t" in line.rstrip() for line in lines) >= len(lines):
        return "\t"

    def alike(mark: str) -> int:
        widths = Counter(len(next(csv.reader([line], delimiter=mark))) for line in lines)
        return max((count for width, count in widths.items() if width > 1), default=0)

    return max("\t;|,", key=alike)


def table_text(rows: Iterable[Iterable[object]], delimiter: str = ",", mark: str = "'") -> str:
    """With `mark` before any text that a spreadsheet would take for a formula."""
    csv.writer(text := io.StringIO(), delimiter=delimiter, lineterminator="\n").writerows(
        [mark + cell if isinstance(cell, str) and _FORMULA.match(cell) else cell for cell in row]
        for row in rows
    )
    return text.getvalue()


def csv_bytes(rows: Iterable[Mapping[str, object]]) -> bytes:
    table = list(rows)
    columns = list(dict.fromkeys(name for row in table for name in row))
    return text_bytes(table_text([columns, *(map(row.get, columns) for row in table)]))
