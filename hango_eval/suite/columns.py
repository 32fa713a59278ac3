"""How `{{case.column}}` names a cell of a row, or a value inside one."""

import re
from collections import Counter
from collections.abc import Iterable, Set
from contextlib import suppress
from typing import Any

from hango_eval._util import jsonio
from hango_eval._util.text import json_text, normalized
from hango_eval._util.validation import Unquoted, resolved
from hango_eval.errors import did_you_mean

CELL = re.compile(r"\{\{\s*case\.([^{}\n]{1,200})\}\}", re.IGNORECASE)
AS_TYPED = jsonio.strict_decoder(Unquoted)
"""Reads JSON in which 1.10 keeps its zero."""

_PATH_MARK = re.compile(r"[.\[]")


def as_text(cell: Any) -> str:
    return cell if isinstance(cell, str) else json_text(resolved(cell))


def as_structure(cell: Any) -> Any:
    """Text that holds a JSON list or object, as a spreadsheet's cell must, is that list or object."""
    if isinstance(cell, str) and cell.lstrip().startswith(("[", "{")):
        with suppress(ValueError):
            return jsonio.parse(cell, AS_TYPED)
    return cell


def column_name(heading: str) -> str:
    """`Expected answer` and `expected_answer` are one column."""
    return re.sub(r"[\s_-]+", "_", normalized(heading).strip().casefold())


def column_for(name: str, columns: Set[str]) -> str | None:
    """The column that holds `name`: itself, or for `turns.0` the column `turns`."""
    starts = [name[: mark.start()] for mark in _PATH_MARK.finditer(name)]
    return next((each for each in [name, *reversed(starts)] if each and each in columns), None)


def value_inside(cell: Any, path: str) -> Any:
    """What a path such as `.0.content` or `[0].content` leads to. None if the cell has no such value."""
    for key in re.findall(r"[^.\[\]]+", path):
        cell = as_structure(cell)
        if isinstance(cell, dict):
            cell = next((value for name, value in cell.items() if column_name(name) == key), None)
        elif isinstance(cell, list) and key.isdecimal() and int(key) < len(cell):
            cell = cell[int(key)]
        else:
            return None
    return cell


def require(wanted: Set[str], columns: Set[str]) -> None:
    """Raises ValueError unless each name in `wanted` has a column."""
    missing = sorted(name for name in wanted if not column_for(name, columns))
    if missing:
        listed = f" Its columns are: {', '.join(sorted(columns - {''}))[:200] or 'none'}."
        raise ValueError(f"there is no column {missing[0]!r}.{did_you_mean(missing[0], columns) or listed}")


def refuse_repeats(names: Iterable[str], place: str) -> None:
    for name, count in Counter(names).items():
        if count > 1:
            raise ValueError(f"{place}: two columns are named {name!r}")
