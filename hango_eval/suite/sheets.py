"""The rows of a task's `cases`, from a table, JSON Lines, or a list in JSON or YAML."""

import json
import re
from collections.abc import Iterable, Iterator, Set
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from hango_eval._util import jsonio
from hango_eval.checks.text import read_number
from hango_eval.suite import tables
from hango_eval.suite.columns import AS_TYPED, column_for, column_name, refuse_repeats, require, value_inside
from hango_eval.suite.files import YAML_SUFFIXES

MAX_ROWS = 100_000
SUFFIXES = (".csv", ".tsv", ".jsonl", ".ndjson", ".json", *YAML_SUFFIXES)
KINDS = ".csv, .tsv, .jsonl, .json or .yaml"
# 1,234 and 1.234 are each a thousand in one country and about one in another.
_EITHER_WAY = re.compile(r"\D*[1-9]\d{0,2}([.,])\d{3}\D*")
_DECIMAL_MARK = re.compile(r"([.,])\d+\D*$")


class SheetRow(NamedTuple):
    """One row of cases, which becomes one task."""

    place: str
    """What an error calls it: `line 7`."""
    cells: dict[str, Any]
    """By column name. A cell is text, or a list or object from JSON or YAML. Empty ones are left out."""
    sheet: "Sheet"


_Cells = tuple[str, dict[str, Any]]


def _cell(value: Any) -> Any:
    """A JSON value as a cell, or None if that is empty."""
    if isinstance(value, str):
        return str(value) if value.strip() else None
    if isinstance(value, dict | list):
        return None if value == [] else value
    return None if value is None else json.dumps(value)


class Sheet:
    """The rows of one task's `cases`. Making it raises ValueError."""

    path: Path | None = None

    def __init__(
        self, rows: Iterable[_Cells], columns: Iterable[str], wanted: Set[str], delimiter: str = ","
    ) -> None:
        """`wanted` are the names that the task uses. `columns` is read only after `rows`."""
        filled = (SheetRow(place, cells, self) for place, cells in rows if cells)
        self.rows = list(islice(filled, MAX_ROWS + 1))
        self.columns = set(columns)
        self._delimiter = delimiter
        self._marks: dict[str, set[str]] = {}
        if not self.rows:
            raise ValueError("it has no rows")
        if len(self.rows) > MAX_ROWS:
            raise ValueError(f"it has more than the limit of {MAX_ROWS:,} rows")
        require(wanted, self.columns)
        for name in sorted(wanted - self.columns):
            self._add_nested_column(name)

    def _add_nested_column(self, name: str) -> None:
        """Make `turns.0` a column of its own, which is empty in a row that has no such value."""
        column = column_for(name, self.columns) or ""
        for row in self.rows:
            cell = _cell(value_inside(row.cells.get(column), name[len(column) :]))
            if cell is not None:
                row.cells[name] = cell
        # A mistyped path would otherwise leave its check out of every row.
        if not any(name in row.cells for row in self.rows):
            raise ValueError(f"no row has a value at {name!r}")
        self.columns.add(name)

    def as_number(self, column: str, cell: str) -> str:
        """The cell, with a mark that could be read two ways made plain. Raises ValueError if it cannot be."""
        found = _EITHER_WAY.fullmatch(cell)
        if not found or read_number(cell) is None:
            return cell
        mark = found[1]
        decimal = self._decimal_marks(column)
        if not decimal and (self._delimiter == "," or (self._delimiter, mark) == ("\t", ".")):
            decimal = {"."}
        whole = cell.replace(mark, "")
        if len(decimal) != 1:
            end = found.end(1) + 3
            raise ValueError(
                f"{cell!r} in the column {column!r} could be a whole number or a decimal; "
                f"write {whole} or {cell[:end]}0{cell[end:]}"
            )
        return cell.replace(mark, ".") if mark in decimal else whole

    def _decimal_marks(self, column: str) -> set[str]:
        """The marks that the column's other numbers show to be decimal ones."""
        if column not in self._marks:
            cells = {cell for row in self.rows if isinstance(cell := row.cells.get(column), str)}
            marks = set()
            for cell in cells:
                found = _DECIMAL_MARK.search(cell) if read_number(cell) is not None else None
                if not found or _EITHER_WAY.fullmatch(cell):
                    continue
                mark = found[1]
                if cell.count(mark) > 1:  # It groups thousands, so the decimal mark is the other one.
                    mark = "," if mark == "." else "."
                marks.add(mark)
            self._marks[column] = marks
        return self._marks[column]


def _from_table(text: str, wanted: Set[str], delimiter: str) -> Sheet:
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    faults = []
    for header in tables.find_headers(text, wanted, delimiter):
        try:
            return Sheet(tables.rows_below(header, text, wanted), header.names, wanted, header.delimiter)
        except tables.AmbiguousRowsError:
            raise
        except ValueError as error:
            faults.append(error)
    raise faults[0]


def _from_objects(objects: Iterable[tuple[str, Any]], wanted: Set[str], *, is_yaml: bool = False) -> Sheet:
    """Each object is a row, and comes with its place."""
    names: dict[str, str] = {}

    def row(place: str, given: Any) -> _Cells:
        if not isinstance(given, dict):
            raise ValueError(f"{place}: a row should be an object, with a key for each column")
        for key in given.keys() - names.keys():
            names[key] = column_name(key)
        # The line break that ends a YAML block is part of the layout.
        named = {
            names[key]: _cell(value.rstrip("\n") if is_yaml and isinstance(value, str) else value)
            for key, value in given.items()
        }
        if len(named) < len(given):
            refuse_repeats((names[key] for key in given), place)
        return place, {name: cell for name, cell in named.items() if cell is not None}

    return Sheet((row(place, given) for place, given in objects), names.values(), wanted)


def from_list(rows: Any, wanted: Set[str], *, is_yaml: bool) -> Sheet:
    """Raises ValueError."""
    if not isinstance(rows, list):
        raise ValueError("it should hold a list of rows, each an object with a key for each column")
    placed = ((f"row {number}", row) for number, row in enumerate(rows, 1))
    return _from_objects(placed, wanted, is_yaml=is_yaml)


def _json_lines(text: str) -> Iterator[tuple[str, Any]]:
    for number, line in enumerate(re.split("\r\n?|\n", text), 1):
        try:
            if line.strip():
                yield f"line {number}", jsonio.parse(line.lstrip("\ufeff"), AS_TYPED)
        except json.JSONDecodeError as error:
            advice = "The file should be a list of rows, or have one object on each line"
            raise ValueError(f"{jsonio.explain(error, number)}. {advice}") from None
        except ValueError as error:
            raise ValueError(f"line {number}: {error}") from None


def _from_json(text: str, wanted: Set[str]) -> Sheet:
    """People give both a list and JSON Lines either suffix, so the content decides."""
    if not re.match(r"\s*\[", text):
        return _from_objects(_json_lines(text), wanted)
    try:
        return from_list(jsonio.parse(text, AS_TYPED), wanted, is_yaml=False)
    except json.JSONDecodeError as error:
        raise ValueError(jsonio.explain(error)) from None


def from_file(path: Path, text: str, wanted: Set[str]) -> Sheet:
    """`wanted` are the columns that the task names. Raises ValueError."""
    suffix = path.suffix.lower()
    if suffix in (".csv", ".tsv"):
        sheet = _from_table(text, wanted, "," if suffix == ".csv" else "\t")
    elif suffix in YAML_SUFFIXES:
        from hango_eval.suite import yamlio

        sheet = from_list(yamlio.parse(text), wanted, is_yaml=True)
    else:
        sheet = _from_json(text, wanted)
    sheet.path = path
    return sheet
