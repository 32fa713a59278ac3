"""CSV and TSV files, as spreadsheets save them and as people type them. Everything here raises ValueError."""

import csv
import re
from collections.abc import Iterator, Set
from itertools import islice
from typing import NamedTuple

from hango_eval.checks.text import read_number
from hango_eval.suite.columns import column_for, column_name, refuse_repeats, require

_DELIMITERS = ",;\t|"
_LINE = re.compile(r".*\n|.+")
_QUOTED_CELL = re.compile(r'(^|\t)"[^"\n]*"(\t|$)|""', re.MULTILINE)
_TOTAL = re.compile(r"(grand |sub)?totals?:?", re.IGNORECASE)
_FORMULA_ERRORS = frozenset({"#DIV/0!", "#ERROR!", "#N/A", "#NAME?", "#NULL!", "#NUM!", "#REF!", "#VALUE!"})
_ROWS_ABOVE_HEADER = 50
_QUOTING_ADVICE = 'Put the whole cell in quotes, and double ("") each quote inside it'


class AmbiguousRowsError(ValueError):
    """The file can be read in two ways, so trying another delimiter would only hide that."""


class Header(NamedTuple):
    """The row that names a table's columns."""

    line: int
    start: int
    """Where in the text that line begins."""
    names: list[str]
    delimiter: str

    @property
    def width(self) -> int:
        return max(index for index, name in enumerate(self.names, 1) if name)


class _Record(NamedTuple):
    """The cells of one row, which may span several lines."""

    line: int
    start: int
    cells: list[str]


def _joins_rows(cells: list[str], lines: list[str], header: Header, *, quotes_cells: bool) -> bool:
    """Whether a cell of several lines is likelier to be several rows, with a stray quote at each end.

    `quotes_cells` says that the file shows elsewhere that its writer puts cells in quotes.
    """
    rows = [line.split(header.delimiter) for line in lines if line.strip()]
    long_cells = [cell for cell in cells if "\n" in cell]
    are_whole_rows = all(len(row) == len(header.names) for row in rows)
    ends_in_inches = are_whole_rows and any(cell[-1].isdigit() for cell in long_cells)
    if header.delimiter != "\t":
        # Two lines that hold one comma each are common in a real cell.
        return ends_in_inches and header.width > 1 and len(rows) * header.width > 4
    if header.width == 1 or quotes_cells:
        return ends_in_inches
    # A tab is seldom meant to be inside a cell, except to indent a line of code.
    could_be_rows = are_whole_rows or all(row[0] and 1 < len(row) <= len(header.names) for row in rows)
    return could_be_rows and any("\t" in cell for cell in long_cells)


def _records(text: str, delimiter: str, header: Header | None = None) -> Iterator[_Record]:
    """Read the table's records, starting at `header`.

    Without a header, quotes are read leniently, since a title may come before the table.
    """
    number = header.line if header else 1
    start = header.start if header else 0
    position = start
    lines: list[str] = []
    quotes_cells = delimiter == "\t" and '"' in text and _QUOTED_CELL.search(text) is not None

    def next_line() -> str:
        nonlocal position
        found = _LINE.match(text, position)
        if not found:
            return ""
        position = found.end()
        lines.append(found[0])
        return found[0]

    def new_reader() -> Iterator[list[str]]:
        return csv.reader(
            iter(next_line, ""), delimiter=delimiter, skipinitialspace=True, strict=bool(header)
        )

    reader = new_reader()
    while start < len(text):
        try:
            cells: list[str] | None = next(reader)
        except csv.Error:
            cells = None
        if (
            cells
            and header
            and len(lines) > 1
            and _joins_rows(cells, lines, header, quotes_cells=quotes_cells)
        ):
            if delimiter != "\t" or header.width == 1:
                raise AmbiguousRowsError(
                    f'line {number}: a " here and another on line {number + len(lines) - 1} would join these '
                    f"lines into one row. If they are separate rows: {_QUOTING_ADVICE.lower()}. "
                    "If they are one, end its cell with a space"
                )
            cells = None
        if cells is None:
            if delimiter != "\t":
                raise ValueError(
                    f'line {number}: a cell starts with " but does not end with one. {_QUOTING_ADVICE}'
                )
            # Excel quotes the cells of a TSV file, but most programs and people do not. This row is as typed.
            del lines[1:]
            cells = lines[0].removesuffix("\n").split("\t")
            position = start + len(lines[0])
            reader = new_reader()
        yield _Record(number, start, cells)
        number += len(lines)
        start = position
        lines.clear()


def find_headers(text: str, wanted: Set[str], usual_delimiter: str) -> list[Header]:
    """The header is the first row that names the columns in use. That also tells the delimiter.

    There can be several, because a header of one column fits every delimiter.
    """
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))

    def fit(header: Header) -> tuple[int, int]:
        columns = set(header.names)
        return sum(column_for(name, columns) is not None for name in wanted), len(header.names)

    candidates: list[Header] = []
    for delimiter in dict.fromkeys(usual_delimiter + _DELIMITERS):
        for record in islice(_records(text, delimiter), _ROWS_ABOVE_HEADER):
            names = [column_name(cell[:200]) for cell in record.cells]
            if any(names):
                candidates.append(Header(record.line, record.start, names, delimiter))
                if fit(candidates[-1])[0] == len(wanted):
                    break
    if not candidates:
        raise ValueError("the file is empty")
    best = max(candidates, key=fit)
    require(wanted, set(best.names))
    return [header for header in candidates if fit(header) == fit(best)]


def rows_below(header: Header, text: str, wanted: Set[str]) -> Iterator[tuple[str, dict[str, str]]]:
    """Each row's place, and its cells that are not empty."""
    names = header.names
    width = header.width
    used = {column_for(name, set(names)) or name for name in wanted} | {"id", "tags"}
    refuse_repeats((name for name in names if name in used), f"line {header.line}")
    for line, _, record in islice(_records(text, header.delimiter, header), 1, None):
        if "".join(record[width:]).strip():
            raise ValueError(
                f"line {line}: the row has more cells than the header's {width}. "
                f"Put a cell that holds {header.delimiter!r} in double quotes"
            )
        # Exports that were joined repeat their header, and a table from a chat ends with its code fence.
        is_header = width > 1 and len(record) == len(names) and all(map(_is_heading, record, names))
        if is_header or record == ["```"]:
            continue
        stripped = map(str.strip, record)
        cells = {name: cell for name, cell in zip(names, stripped, strict=False) if name and cell}
        if width > 1 and cells and (what := _other_than_a_case(record, cells, used)):
            raise ValueError(f"line {line}: {what}")
        yield f"line {line}", cells


def _other_than_a_case(record: list[str], cells: dict[str, str], used: Set[str]) -> str | None:
    first, *rest = cells.values()
    if _TOTAL.fullmatch(first) and rest and all(read_number(cell) is not None for cell in rest):
        return "this looks like a row of totals, and every row is a task. Remove it"
    if len(record) == 1 and first.startswith("# "):
        return "this looks like a comment, and every row is a task. Remove it"
    for name in used if not _FORMULA_ERRORS.isdisjoint(cells.values()) else ():
        if cells.get(name) in _FORMULA_ERRORS:
            return f"the column {name!r} holds {cells[name]}, which a broken formula leaves"
    return None


def _is_heading(cell: str, name: str) -> bool:
    return len(cell.strip()) == len(name) and column_name(cell) == name
