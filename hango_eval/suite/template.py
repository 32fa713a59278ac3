"""From a task as it is written to the task that runs: `file://` texts read, and `{{case.column}}` filled.

The task is walked once, and each value that depends on the row becomes a function of the row, so the rows
share everything else. A cell is put in as text: it is never taken for a file, a pattern or a placeholder.
"""

import re
from collections.abc import Callable, Set
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

from hango_eval._util.jsonio import MEGABYTE, map_leaves
from hango_eval._util.text import composed, digest
from hango_eval._util.validation import InvalidValueError, Location
from hango_eval.checks import placeholders
from hango_eval.checks.text import escaped
from hango_eval.suite.columns import CELL, as_structure, as_text, column_name
from hango_eval.suite.files import PREFIX, Files
from hango_eval.suite.sheets import SheetRow
from hango_eval.suite.target_spec import HTTP_VARIABLES

MAX_FILLED_MEGABYTES = 512

_FILLED_PER_ATTEMPT = ("input", "steps", "checks", "user", "stubs")
_ANY_NAME = re.compile(r"\{\{\s*([\w.-]{1,200})\s*\}\}")
_TARGET_NAME = re.compile(rf"\{{({'|'.join(chain(*HTTP_VARIABLES.values()))})\}}")
_NUMBER_KEYS = ("tolerance", "min", "max", "min_score", "arguments")
_TEXT_KEYS = ("input", "system_prompt", "goal", "returns")
_LEFT_OUT: Any = object()


class _PerRow(NamedTuple):
    """A value that depends on the row, with the columns that it reads."""

    fill: Callable[[SheetRow], Any]
    columns: Set[str]


class _ListWithGaps(list[Any]):
    """A list from which items were left out."""

    def __init__(self, items: list[Any]) -> None:
        self.indexes = [index for index, item in enumerate(items) if item is not _LEFT_OUT]
        super().__init__(items[index] for index in self.indexes)


def _within_check(location: Location) -> Location | None:
    match location:
        case ("checks", int(), *rest) | ("steps", int(), "checks", int(), *rest):
            return tuple(rest)
    return None


def _takes_a_file(location: Location, kind: Any) -> bool:
    match location:
        case ("input",) | ("steps", int(), "input") | ("agent", *_, "system_prompt") | ("user", "goal"):
            return True
        case ("stubs", int(), "returns" | "error"):
            return True
    return kind == "judge" and _within_check(location) == ("value",)


def _is_pattern(location: Location, kind: Any) -> bool:
    key = _within_check(location)
    if not key:
        return False
    return key == ("matching",) or (kind, key[-1]) in (("final_matches", "value"), ("final_json", "pattern"))


def _is_number(location: Location, kind: Any) -> bool:
    key = _within_check(location)
    if not key:
        return False
    return key[0] in _NUMBER_KEYS or (key == ("value",) and str(kind).startswith(("max_", "final_number")))


def _is_structure(location: Location, kind: Any) -> bool:
    """Whether the value there can only be a list or an object, so that JSON in a text cell must mean one."""
    match location:
        case ("agent" | "checks" | "steps" | "stubs" | "tags" | "user",):
            return True
        case ("steps", int(), "checks") | ("stubs", int(), "arguments") | ("target", "command" | "headers"):
            return True
    key = _within_check(location)
    if key == ("value",):
        return kind in ("tool_order", "final_json")
    return key in ((), ("arguments",), ("files",), ("with",))


def _keeps_spaces(location: Location, kind: Any) -> bool:
    """Whether spaces around a cell can matter there. They cannot around a name, a number or a flag."""
    key = _within_check(location)
    if key is None:
        return location[0] in ("input", "metadata") or location[-1] in _TEXT_KEYS
    if key == ("value",):
        return str(kind).endswith("contains")
    return len(key) > 1 and key[0] in ("with", "arguments")


def _is_optional(location: Location) -> bool:
    """Whether an empty cell that is the whole value leaves it out, as if it had not been written."""
    match location:
        case ("tags", _) | ("agent", _) | ("user", _):
            return True
    return len(location) == 1 and location != ("input",)


class Template:
    """One task as it is written, from which the Builder makes a task for each row.

    Making it, and each of its methods, raises InvalidValueError.
    """

    def __init__(
        self,
        document: dict[str, Any],
        files: Files,
        folders: tuple[Path, ...],
        shared_check: Callable[[Any], Any] | None = None,
    ) -> None:
        """`shared_check` prepares a check that all rows share. Without it there are no rows, and no cells."""
        self._files = files
        self._folders = folders
        self._shared_check = shared_check
        self.left_out_a_check = False
        """Whether the last `fill` left out a check, because its row had no cell for it."""
        self._filled = 0
        self._input_columns: set[str] = set()
        """The columns that the agent is shown. A row without an id is known by them."""
        self._literal_names: dict[str, Location] = {}
        """Each `{{name}}` that is neither a cell nor a placeholder."""
        fields = {key: self._compile(value, (key,), None) for key, value in document.items()}
        per_row = {key: value for key, value in fields.items() if isinstance(value, _PerRow)}
        self.shared = {key: value for key, value in fields.items() if key not in per_row}
        """The fields that no row changes."""
        self.columns = _columns_of(per_row.values())
        self._per_row = _mapping_of(per_row)
        self._in_target = _columns_of([per_row.get("target")])

    def fill(self, row: SheetRow) -> dict[str, Any]:
        """The fields that depend on the row."""
        for column in self._in_target:
            if name := _TARGET_NAME.search(as_text(row.cells.get(column, ""))):
                raise InvalidValueError(("target",), f"the cell holds {name[0]}, which the target would fill")
        self.left_out_a_check = False
        fields: dict[str, Any] = self._per_row.fill(row)
        return fields

    def refuse_near_misses(self, columns: Set[str]) -> None:
        """`{{question}}` is how other tools name a cell. Here it would be sent, or sought, as it is."""
        for name, location in self._literal_names.items():
            column = column_name(name.rpartition(".")[2])
            if column in columns:
                raise InvalidValueError(
                    location, f"{{{{{name}}}}} is not a cell. Did you mean {{{{case.{column}}}}}?"
                )

    def row_id(self, row: SheetRow) -> str:
        """The row's `id` cell, or else a digest of the cells that it asks the agent with.

        So a row keeps its id when it is moved, or when the wording around its cells is edited.
        """
        if "id" in row.cells:
            return as_text(row.cells["id"]).strip()
        columns = sorted(self._input_columns or self.columns)
        asked = [as_text(row.cells.get(column, "")).strip() for column in columns]
        return digest(composed("\0".join(asked)), 10)

    def _compile(self, value: Any, location: Location, kind: Any) -> Any:
        """The value with its files read, or a _PerRow."""
        if isinstance(value, str):
            return self._compile_text(value, location, kind)
        if isinstance(value, list):
            items = [self._compile(item, (*location, index), kind) for index, item in enumerate(value)]
            return _list_of(items)
        if not isinstance(value, dict):
            return value
        is_check = _within_check(location) == ()
        kind = value.get("kind") if is_check else kind
        parts = {key: self._compile(item, (*location, key), kind) for key, item in value.items()}
        mapping = _mapping_of(parts)
        if not is_check or not self._shared_check:
            return mapping
        if not isinstance(mapping, _PerRow):
            return self._shared_check(mapping)

        def fill_check(row: SheetRow) -> Any:
            if row.cells.keys() >= mapping.columns:
                return mapping.fill(row)
            self.left_out_a_check = True
            return _LEFT_OUT

        return _PerRow(fill_check, mapping.columns)

    def _compile_text(self, text: str, location: Location, kind: Any) -> Any:
        if text.startswith(PREFIX) and _takes_a_file(location, kind):
            if not CELL.search(text):
                return self._with_cells(self._read(text, location), location, kind)
            name = self._with_cells(text, location, kind)
            if isinstance(name, _PerRow):
                return _PerRow(lambda row: self._row_file(name.fill(row), location, row), name.columns)
        return self._with_cells(text, location, kind)

    def _read(self, reference: str, location: Location) -> str:
        try:
            return self._files.text(reference, self._folders)
        except ValueError as error:
            raise InvalidValueError(location, str(error)) from None

    def _row_file(self, reference: str, location: Location, row: SheetRow) -> Any:
        text = self._with_cells(self._read(reference, location), location, None, identifies=False)
        if not isinstance(text, _PerRow):
            return text
        if missing := text.columns - row.sheet.columns:
            raise InvalidValueError(location, f"{reference} names {min(missing)!r}, which is not a column")
        return text.fill(row)

    def _with_cells(self, text: str, location: Location, kind: Any, *, identifies: bool = True) -> Any:
        if not self._shared_check or "{{" not in text:
            return text
        parts = CELL.split(text)
        if location[0] in _FILLED_PER_ATTEMPT:
            rest = placeholders.PLACEHOLDER.sub("", " ".join(parts[::2]))
            self._literal_names |= dict.fromkeys(_ANY_NAME.findall(rest), location)
        if len(parts) == 1:
            return text
        literals = parts[::2]
        columns = [column_name(name) for name in parts[1::2]]
        if (
            identifies
            and location[0] in ("input", "steps", "user", "agent")
            and _within_check(location) is None
        ):
            self._input_columns.update(columns)
        escape = escaped if _is_pattern(location, kind) else str
        if literals == ["", ""] and escape is str:
            return self._whole_cell(columns[0], location, kind)
        join = _join_inert if location[0] in _FILLED_PER_ATTEMPT else _join
        size = sum(map(len, literals))
        trim = str if _keeps_spaces(location, kind) and not text.startswith(PREFIX) else str.strip

        def fill_text(row: SheetRow) -> str:
            cells = [escape(trim(as_text(row.cells.get(column, "")))) for column in columns]
            self._count_filled(size + sum(map(len, cells)))
            return join(literals, cells)

        return _PerRow(fill_text, set(columns))

    def _whole_cell(self, column: str, location: Location, kind: Any) -> _PerRow:
        """A cell that is a whole value may be a list or an object, and an empty one may leave it out."""
        empty = _LEFT_OUT if _is_optional(location) else ""
        numeric = _is_number(location, kind)
        textual = location[-1] == "input"
        structured = _is_structure(location, kind)
        keeps_spaces = _keeps_spaces(location, kind)
        protect = placeholders.as_literal if location[0] in _FILLED_PER_ATTEMPT else str

        def fill(row: SheetRow) -> Any:
            cell = row.cells.get(column)
            if cell is None:
                return empty
            text = as_text(cell)
            self._count_filled(len(text))
            if structured:
                cell = as_structure(cell)
            if not isinstance(cell, str) and not textual:
                return map_leaves(cell, lambda part: protect(part) if "{{" in part else part)
            if structured and text.lstrip().startswith(("[", "{")):
                raise InvalidValueError(location, f"the cell in the column {column!r} is not valid JSON")
            text = text if keeps_spaces else text.strip()
            try:
                return protect(row.sheet.as_number(column, text) if numeric else text)
            except ValueError as error:
                raise InvalidValueError(location, str(error)) from None

        return _PerRow(fill, {column})

    def _count_filled(self, characters: int) -> None:
        """Count the text that rows have filled in, and refuse a sheet that would fill too much."""
        self._filled += characters
        if self._filled > MAX_FILLED_MEGABYTES * MEGABYTE:
            raise InvalidValueError(
                (), f"its rows fill more than the limit of {MAX_FILLED_MEGABYTES} MB of text"
            )


def _join(literals: list[str], cells: list[str]) -> str:
    return "".join([part for pair in zip(literals, [*cells, ""], strict=True) for part in pair])


def _join_inert(literals: list[str], cells: list[str]) -> str:
    """Join a text's pieces so that a `{{placeholder}}` inside a cell stays plain text.

    Only the placeholders that the task itself has are left for each attempt to fill.
    """
    text = _join(literals, cells)
    if "{{" not in text:
        return text
    joined: list[str] = []
    pending: list[str] = []
    for literal, cell in zip(literals, [*cells, ""], strict=True):
        start = 0
        for own in placeholders.BRACED.finditer(literal):
            joined += [placeholders.as_literal("".join([*pending, literal[start : own.start()]])), own[0]]
            start = own.end()
            pending = []
        pending += [literal[start:], cell]
    return "".join([*joined, placeholders.as_literal("".join(pending))])


def _columns_of(parts: Any) -> set[str]:
    return {column for part in parts if isinstance(part, _PerRow) for column in part.columns}


def _list_of(items: list[Any]) -> Any:
    def fill(row: SheetRow) -> list[Any]:
        filled = [item.fill(row) if type(item) is _PerRow else item for item in items]
        if any(item is _LEFT_OUT for item in filled):
            return _ListWithGaps(filled)
        return filled

    if columns := _columns_of(items):
        return _PerRow(fill, columns)
    return items


def _mapping_of(parts: dict[str, Any]) -> Any:
    varying = [(key, part.fill) for key, part in parts.items() if isinstance(part, _PerRow)]

    def fill(row: SheetRow) -> dict[str, Any]:
        filled = parts.copy()
        for key, fill_part in varying:
            filled[key] = fill_part(row)
            if filled[key] is _LEFT_OUT:
                del filled[key]
        return filled

    return _PerRow(fill, _columns_of(parts.values())) if varying else parts


def as_written(fault: InvalidValueError, fields: Any) -> InvalidValueError:
    """A fault in a row's fields, placed where the task has it: before any item was left out."""
    location = []
    for part in fault.path:
        location.append(
            fields.indexes[part] if isinstance(fields, _ListWithGaps) and isinstance(part, int) else part
        )
        with suppress(LookupError, TypeError):
            fields = fields[part]
    return InvalidValueError(tuple(location), fault.cause, fault.key)
