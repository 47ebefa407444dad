"""Reads tables as people and spreadsheets save them, and writes CSV that is safe to open."""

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
QUOTED = re.compile(r'"[^"]*(""[^"]*)*"')  # This matches a cell as a spreadsheet quotes it.
_FORMULA = re.compile(r"\s*[=+\-@]")
_SAMPLE_LINES, MOST_ROWS = 1000, 1_000_000
ID_WORDS = {"id", "ids", "idx", "index", "uid", "uuid", "key", "no", "nr", "number"}


class Row(NamedTuple):
    """A row of a table, with the number of the line on which it starts."""

    line: int
    cells: list[str]
    is_comment: bool = False


def read_rows(file: InputFile, *, is_edge_list: bool = False) -> Iterator[Row]:
    """Yield the rows that are not empty, after detecting the delimiter.

    Tabs, semicolons, commas or vertical bars may separate the cells. An edge list may also use
    spaces, and may have comments, whose lines start with `#`.
    """
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_LENGTH))

    def is_comment(line: str) -> bool:
        return is_edge_list and line.lstrip().startswith("#")

    sample = (line for _, line in file.lines() if line.strip() and not is_comment(line))
    delimiter = _delimiter(list(islice(sample, _SAMPLE_LINES)), is_edge_list)
    comments = set()

    def lines() -> Iterator[str]:
        for number, line in file.lines():
            # A comment's quotation marks need not pair up, so they are dropped.
            if is_comment(line):
                comments.add(number)
                line = line.lstrip("# \t").replace('"', "")
            yield (" ".join(line.split()) if delimiter == " " else line.rstrip(" ")) + "\n"

    # Most programs quote nothing in a tab-separated file, and a sentence may start with a quotation
    # mark.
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
    """Split a heading into lower-case words, so that `parent_id` and `parentId` compare equal.

    The name of a WordNet synset, such as `parent.n.01`, is no heading and gives the empty set.
    """
    if re.search(r"\.\d", cell):
        return set()
    return set(re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", cell).lower()))


def plain_spelling(cell: str) -> str:
    """Normalise a cell, so that variants such as `Past` and `past`, or `1.0` and `1`, are equal."""
    return without_decimals(unicodedata.normalize("NFKC", cell).casefold().rstrip(".") or cell)


def without_decimals(cell: str) -> str:
    """Turn `1.0` into `1`. pandas writes integers that way in a column that has missing values."""
    return whole[1] if (whole := re.fullmatch(r"(-?\d+)\.0+", cell)) else cell


def unquoted(cell: str) -> str:
    """Remove the quotes that a spreadsheet put around a cell.

    If a space follows the opening quote, the cell is a tokenised quotation and keeps its quotes.
    """
    is_tokenised = cell.startswith('" ') and '""' not in cell
    return cell[1:-1].replace('""', '"') if QUOTED.fullmatch(cell) and not is_tokenised else cell


def _is_mostly_quoted(file: InputFile) -> bool:
    """Return whether most cells that hold a quotation mark are quoted as a spreadsheet does it."""
    lines = islice(file.lines(), MOST_ROWS)
    cells = (cell for _, line in lines if '"' in line for cell in line.split("\t"))
    votes = Counter(bool(QUOTED.fullmatch(cell.strip())) for cell in cells if '"' in cell)
    return votes[True] > votes[False]


def _delimiter(lines: Sequence[str], may_be_space: bool) -> str:
    """Guess the delimiter of a table from a sample of its lines.

    It is a tab if at least half of the lines have one. Otherwise it is the character that splits
    the most lines into the same number of cells.
    """
    if 2 * sum("\t" in line.rstrip() for line in lines) >= len(lines):
        return "\t"

    def consistent_lines(mark: str) -> int:
        rows = (next(csv.reader([line], delimiter=mark, skipinitialspace=True)) for line in lines)
        widths = Counter(map(len, rows))
        return max((count for width, count in widths.items() if width > 1), default=0)

    mark = max("\t;|,", key=consistent_lines)
    return " " if may_be_space and 2 * sum(mark in line for line in lines) < len(lines) else mark


def table_text(rows: Iterable[Iterable[object]], delimiter: str = ",", mark: str = "'") -> str:
    """Format rows as CSV, with `mark` before any text that a spreadsheet would run as a formula."""
    csv.writer(text := io.StringIO(), delimiter=delimiter, lineterminator="\n").writerows(
        [mark + cell if isinstance(cell, str) and _FORMULA.match(cell) else cell for cell in row]
        for row in rows
    )
    return text.getvalue()


def csv_bytes(rows: Iterable[Mapping[str, object]]) -> bytes:
    """Format dicts as a CSV file, whose header lists every key that any of them has."""
    table = list(rows)
    columns = list(dict.fromkeys(name for row in table for name in row))
    return text_bytes(table_text([columns, *(map(row.get, columns) for row in table)]))
