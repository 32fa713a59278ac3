"""JSON Schema's `format`. jsonschema checks some formats only with further packages, and passes them otherwise."""

import re
from collections.abc import Callable
from datetime import date, time

from jsonschema import FormatChecker

FORMATS = FormatChecker(["date", "ipv4", "ipv6", "uuid"])

_TIME = re.compile(
    r"(\d\d:\d\d):([0-5]\d|60)(\.\d+)?(Z|[+-]([01]\d|2[0-3]):[0-5]\d)", re.ASCII | re.IGNORECASE
)
_LABEL = r"(?!-)[a-z0-9-]{1,63}(?<!-)"
_SHAPES = {
    "duration": r"P(?=.)(\d+W|(\d+Y)?(\d+M)?(\d+D)?(T(?=.)(\d+H)?(\d+M)?(\d+([.,]\d+)?S)?)?)",
    "email": r'([^\s@"(),:;<>]+|"[^"]*")@[^\s@.,;<>]+(\.[^\s@.,;<>]+)*',
    "hostname": rf"(?=.{{1,253}}$){_LABEL}(\.{_LABEL})*\.?",
    "uri": r"[a-z][a-z0-9+.-]*:[\w.~:/?#\[\]@!$&'()*+,;=%-]*",
}


def _is_time(text: str) -> bool:
    return bool((found := _TIME.fullmatch(text)) and time.fromisoformat(found[1]))


def _is_date_time(text: str) -> bool:
    day, mark, clock = text[:10], text[10:11], text[11:]
    return day[4:8:3] == "--" and mark in ("T", "t") and bool(date.fromisoformat(day)) and _is_time(clock)


def _add(name: str, fits: Callable[[str], object]) -> None:
    FORMATS.checks(name, raises=ValueError)(lambda value: not isinstance(value, str) or bool(fits(value)))


_add("time", _is_time)
_add("date-time", _is_date_time)
for _name, _shape in _SHAPES.items():
    _add(_name, re.compile(_shape, re.ASCII | re.IGNORECASE).fullmatch)
