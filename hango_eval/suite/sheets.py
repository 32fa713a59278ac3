"""Rows of cases from CSV, TSV, JSON Lines or a list, as people and spreadsheets save them."""

import csv
import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Set
from itertools import islice
from operator import itemgetter
from pathlib import Path
from typing import Any, NamedTuple

from hango_eval._util import jsonio
from hango_eval._util.text import json_text, normalized
from hango_eval._util.validation import Unquoted, resolved
from hango_eval.checks.text import read_number
from hango_eval.errors import did_you_mean

CELL = re.compile(r"\{\{\s*case\.([^{}\n]{1,200})\}\}", re.IGNORECASE)
MAX_ROWS = 100_000
SUFFIXES = (".csv", ".tsv", ".jsonl", ".ndjson")
_DELIMITERS = ",;\t|"
_LINE = re.compile(r".*\n|.+")
_TOTAL = re.compile(r"(grand |sub)?totals?:?", re.IGNORECASE)
_FORMULA_ERRORS = frozenset({"#DIV/0!", "#ERROR!", "#N/A", "#NAME?", "#NULL!", "#NUM!", "#REF!", "#VALUE!"})
_ROWS_ABOVE_HEADER = 50
# 1,234 and 1.234 are each a thousand in one country and about one in another.
_EITHER_WAY = re.compile(r"\D*[1-9]\d{0,2}([.,])\d{3}\D*")
_DECIMAL_MARK = re.compile(r"([.,])\d+\D*$")


class SheetRow(NamedTuple):
    place: str
    """What an error calls it: `line 7`."""
    cells: dict[str, Any]
    """By column name. A cell is text, or a list or object from JSON or YAML. Empty ones are left out."""
    sheet: "Sheet"


def as_text(cell: Any) -> str:
    return cell if isinstance(cell, str) else json_text(resolved(cell))


def column_name(heading: str) -> str:
    """`Expected answer` and `expected_answer` are one column."""
    return re.sub(r"[\s_-]+", "_", normalized(heading).strip().casefold())


_Cells = tuple[str, dict[str, Any]]


class Sheet:
    path: Path | None = None

    def __init__(self, rows: Iterable[_Cells], columns: Iterable[str], delimiter: str = ",") -> None:
        self.rows = list(
            islice((SheetRow(place, cells, self) for place, cells in rows if cells), MAX_ROWS + 1)
        )
        self.columns, self._delimiter = set(columns), delimiter
        self._marks: dict[str, set[str]] = {}
        if not self.rows:
            raise ValueError("it has no rows")
        if len(self.rows) > MAX_ROWS:
            raise ValueError(f"it has more than the limit of {MAX_ROWS:,} rows")

    def as_number(self, column: str, cell: str) -> str:
        """The cell, with a mark that could be read two ways made plain. Raises ValueError if it cannot be."""
        if not (found := _EITHER_WAY.fullmatch(cell)) or read_number(cell) is None:
            return cell
        mark, decimal = found[1], self._decimal_marks(column)
        if not decimal and (self._delimiter == "," or (self._delimiter, mark) == ("\t", ".")):
            decimal = {"."}
        whole, fraction = cell.replace(mark, ""), cell.replace(mark, ".")
        if len(decimal) != 1:
            end = found.end(1) + 3
            raise ValueError(
                f"{cell!r} in the column {column!r} could be a whole number or a decimal; "
                f"write {whole} or {cell[:end]}0{cell[end:]}"
            )
        return fraction if mark in decimal else whole

    def _decimal_marks(self, column: str) -> set[str]:
        """The marks that the column's other numbers show to be decimal ones."""
        if column not in self._marks:
            cells = {cell for row in self.rows if isinstance(cell := row.cells.get(column), str)}
            self._marks[column] = {
                found[1] if cell.count(found[1]) == 1 else {".": ",", ",": "."}[found[1]]
                for cell in cells
                if read_number(cell) is not None
                and (found := _DECIMAL_MARK.search(cell))
                and not _EITHER_WAY.fullmatch(cell)
            }
        return self._marks[column]


def _require(wanted: Set[str], columns: Set[str]) -> None:
    if missing := sorted(wanted - columns):
        listed = f" Its columns are: {', '.join(sorted(columns - {''}))[:200] or 'none'}."
        raise ValueError(f"there is no column {missing[0]!r}.{did_you_mean(missing[0], columns) or listed}")


def _refuse_repeats(names: Iterable[str], place: str) -> None:
    for name, count in Counter(names).items():
        if count > 1:
            raise ValueError(f"{place}: two columns are named {name!r}")


def _records(text: str, delimiter: str, header_line: int = 0) -> Iterator[tuple[int, list[str]]]:
    """Each record, with the line that it starts on. Only from a known header on must its quotes be sound."""
    above = max(header_line - 1, 0)
    lines = islice(map(itemgetter(0), _LINE.finditer(text)), above, None)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=bool(header_line))
    line = above + 1
    try:
        for record in reader:
            yield line, record
            line = above + reader.line_num + 1
    except csv.Error:
        raise ValueError(
            f'line {line}: a cell starts with " but does not end with one. '
            'Put the whole cell in quotes, and double ("") each quote inside it'
        ) from None


class _Header(NamedTuple):
    line: int
    names: list[str]
    delimiter: str


def _headers(text: str, wanted: Set[str], delimiters: str) -> list[_Header]:
    """The header is the first row that names the columns in use. That also tells the delimiter."""
    candidates: list[_Header] = []
    for delimiter in delimiters:
        for line, record in islice(_records(text, delimiter), _ROWS_ABOVE_HEADER):
            if any(names := [column_name(cell[:200]) for cell in record]):
                candidates.append(_Header(line, names, delimiter))
                if wanted <= set(names):
                    break
    if not candidates:
        raise ValueError("the file is empty")

    def fit(header: _Header) -> tuple[int, int]:
        return len(wanted & set(header.names)), len(header.names)

    best = max(candidates, key=fit)
    _require(wanted, set(best.names))
    return [header for header in candidates if fit(header) == fit(best)]


def _rows_below(header: _Header, text: str, wanted: Set[str]) -> Iterator[_Cells]:
    names, used = header.names, wanted | {"id", "tags"}
    _refuse_repeats((name for name in names if name in used), f"line {header.line}")
    width = max(index for index, name in enumerate(names, 1) if name)
    for line, record in islice(_records(text, header.delimiter, header.line), 1, None):
        if "".join(record[width:]).strip():
            raise ValueError(
                f"line {line}: the row has more cells than the header's {width}. "
                f"Put a cell that holds {header.delimiter!r} in double quotes"
            )
        # Exports that were joined repeat their header, and a table from a chat ends with its code fence.
        is_header = width > 1 and len(record) == len(names) and all(map(_is_heading, record, names))
        if is_header or record == ["```"]:
            continue
        cells = {
            name: cell for name, raw in zip(names, record, strict=False) if name and (cell := raw.strip())
        }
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


def _from_table(text: str, wanted: Set[str], delimiter: str) -> Sheet:
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    faults = []
    # A header of one column fits every delimiter.
    for header in _headers(text, wanted, "".join(dict.fromkeys(delimiter + _DELIMITERS))):
        try:
            return Sheet(_rows_below(header, text, wanted), header.names, header.delimiter)
        except ValueError as error:
            faults.append(error)
    raise faults[0]


def _cell(value: Any) -> Any:
    if isinstance(value, dict | list):
        return value
    if value is None:
        return ""
    return str(value).strip() if isinstance(value, str) else json.dumps(value)


def from_objects(objects: Iterable[tuple[str, Any]], wanted: Set[str]) -> Sheet:
    """Each object is a row, and comes with its place. Raises ValueError."""
    names: dict[str, str] = {}

    def row(place: str, cells: Any) -> _Cells:
        if not isinstance(cells, dict):
            raise ValueError(f"{place}: a row should be an object, with a key for each column")
        for key in cells.keys() - names.keys():
            names[key] = column_name(key)
        named = {names[key]: _cell(value) for key, value in cells.items()}
        if len(named) < len(cells):
            _refuse_repeats((names[key] for key in cells), place)
        return place, {name: cell for name, cell in named.items() if cell not in ("", [])}

    sheet = Sheet((row(place, cells) for place, cells in objects), names.values())
    _require(wanted, sheet.columns)
    return sheet


def _from_json_lines(text: str, wanted: Set[str]) -> Sheet:
    if re.match(r"\s*\[\s*\{", text):
        raise ValueError(
            "it is one JSON list. JSON Lines has an object on each line, with no brackets around"
        )
    decoder = jsonio.strict_decoder(Unquoted)  # So that 1.10 keeps its zero.

    def objects() -> Iterator[tuple[str, Any]]:
        for number, line in enumerate(re.split("\r\n?|\n", text), 1):
            try:
                if line.strip():
                    yield f"line {number}", jsonio.parse(line.lstrip("\ufeff"), decoder)
            except json.JSONDecodeError as error:
                raise ValueError(
                    f"{jsonio.explain(error, number)}. Each row is one object on one line"
                ) from None
            except ValueError as error:
                raise ValueError(f"line {number}: {error}") from None

    return from_objects(objects(), wanted)


def from_file(path: Path, text: str, wanted: Set[str]) -> Sheet:
    """`wanted` are the columns that the task names. Raises ValueError."""
    suffix = path.suffix.lower()
    if suffix in (".csv", ".tsv"):
        sheet = _from_table(text, wanted, "," if suffix == ".csv" else "\t")
    else:
        sheet = _from_json_lines(text, wanted)
    sheet.path = path
    return sheet
