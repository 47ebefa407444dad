"""Tables, as people and spreadsheets save them, and as spreadsheets can safely open them."""

import csv
import io
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import Final, NamedTuple

from hyperbolic.probes.data.textfile import MAX_LINE_LENGTH, MB, InputFile, Limit
from hyperbolic.probes.errors import InputError
from hyperbolic.probes.store.atomic import text_bytes

LIMIT = Limit("a table", 500 * MB)
QUOTED = re.compile(r'"[^"]*(""[^"]*)*"')  # a cell, by a spreadsheet
_FORMULA = re.compile(r"\s*[=+\-@]")
_SAMPLE_LINES, MOST_ROWS = 1000, 1_000_000
ID_WORDS = {"id", "ids", "idx", "index", "uid", "uuid", "key", "no", "nr", "number"}


class Row(NamedTuple):
    line: int
    cells: list[str]
    is_comment: bool = False


def read_rows(file: InputFile, *, is_edge_list: bool = False) -> Iterator[Row]:
    """The rows that hold anything, with tabs, semicolons, commas or bars between their cells.

    An edge list may have spaces between them instead, and comments, whose lines start with `#`.
    """
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_LENGTH))

    def is_comment(line: str) -> bool:
        return is_edge_list and line.lstrip().startswith("#")

    sample = (line for _, line in file.lines() if line.strip() and not is_comment(line))
    delimiter = _delimiter(list(islice(sample, _SAMPLE_LINES)), is_edge_list)
    comments = set()

    def lines() -> Iterator[str]:
        for number, line in file.lines():
            if is_comment(line):  # Its quotation marks need not pair up.
                comments.add(number)
                line = line.lstrip("# \t").replace('"', "")
            yield (" ".join(line.split()) if delimiter == " " else line.rstrip(" ")) + "\n"

    # Between tabs, most programs quote nothing, and a sentence may start with a quotation mark.
    quoting: Final = csv.QUOTE_NONE if delimiter == "\t" else csv.QUOTE_MINIMAL
    is_quoted = delimiter == "\t" and _is_mostly_quoted(file)
    reader = csv.reader(
        lines(), delimiter=delimiter, quoting=quoting, skipinitialspace=True, strict=True
    )
    start = 1
    try:
        for row in reader:
            cells = [unquoted(cell.strip()) if is_quoted else cell for cell in row]
            if any(cells := [" ".join(cell.split()) for cell in cells]):
                yield Row(start, cells, start in comments)
            comments.clear()
            start = reader.line_num + 1
    except csv.Error as error:
        raise InputError(
            f"{file.path}:{start}: a quotation mark is not as CSV has it ({error}): "
            "put the cell in quotes and double those inside, or put tabs between the cells"
        ) from error


def check_row_count(path: object, count: int) -> None:
    if count > MOST_ROWS:
        raise InputError(f"{path} has more than {MOST_ROWS:,} rows, the limit for a table")


def heading_words(cell: str) -> set[str]:
    """Those of `parent_id`, `Parent ID` and `parentId` are alike. A synset's name has none."""
    if re.search(r"\.\d", cell):
        return set()
    return set(re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", cell).lower()))


def plain_spelling(cell: str) -> str:
    """Cells that a hand or a spreadsheet may have written for one value have this in common."""
    return without_decimals(unicodedata.normalize("NFKC", cell).casefold().rstrip(".") or cell)


def without_decimals(cell: str) -> str:
    """pandas writes 1 as 1.0 in a column that has gaps."""
    return whole[1] if (whole := re.fullmatch(r"(-?\d+)\.0+", cell)) else cell


def unquoted(cell: str) -> str:
    """A tokenised quotation, with a space after its mark, is no spreadsheet's."""
    is_tokenised = cell.startswith('" ') and '""' not in cell
    return cell[1:-1].replace('""', '"') if QUOTED.fullmatch(cell) and not is_tokenised else cell


def _is_mostly_quoted(file: InputFile) -> bool:
    lines = islice(file.lines(), MOST_ROWS)
    cells = (cell for _, line in lines if '"' in line for cell in line.split("\t"))
    votes = Counter(bool(QUOTED.fullmatch(cell.strip())) for cell in cells if '"' in cell)
    return votes[True] > votes[False]


def _delimiter(lines: Sequence[str], may_be_space: bool) -> str:
    """Tabs if most lines have one. Otherwise the mark that splits the most lines alike."""
    if 2 * sum("\t" in line.rstrip() for line in lines) >= len(lines):
        return "\t"

    def alike(mark: str) -> int:
        rows = (next(csv.reader([line], delimiter=mark, skipinitialspace=True)) for line in lines)
        widths = Counter(map(len, rows))
        return max((count for width, count in widths.items() if width > 1), default=0)

    mark = max("\t;|,", key=alike)
    return " " if may_be_space and 2 * sum(mark in line for line in lines) < len(lines) else mark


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
