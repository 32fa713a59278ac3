"""Whether a tool call is the one that a check means.

A check that requires a call accepts it only as it was written, though in any namespace. A check that forbids
a call matches with `wary=True`. It then also finds other spellings and encodings, because a miss would be a
false pass.
"""

import base64
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from decimal import Decimal
from typing import Any, NamedTuple
from urllib.parse import unquote

from hango_eval._util import jsonio
from hango_eval._util.text import normalized
from hango_eval.checks import text
from hango_eval.checks.text import exact, read_number

# `mcp__db__drop`, `db.drop`, `db/drop`, `db:drop` and `db-drop_table`.
_NAMESPACE_END = re.compile(r"__|[./:]|-(?=[^\W_]+_)")
_DELEGATING_TOOL = re.compile(r"task|agent|(call|run|spawn|start)(sub)?agent|subagent|delegate.*")
_LONGEST_NAME = 500
_BASE64 = re.compile(r"[A-Za-z0-9+/_-]{6,}")


def _spelling(name: str) -> str:
    """`dropTable`, `Drop-Table` and `drop_table` are one word."""
    return re.sub(r"[\W_]", "", normalized(name).casefold()) or name


def _endings(name: str, separator: re.Pattern[str]) -> list[str]:
    """The name, and what is left of it after each namespace."""
    tail = name[-_LONGEST_NAME:]
    return [name, *(tail[found.end() :] for found in separator.finditer(tail))]


def is_tool(called: str, named: str, *, wary: bool = False) -> bool:
    if not wary:
        return named in _endings(called, _NAMESPACE_END)
    called = normalized(called)
    # Some clients join server and tool with one underscore, so any of them may end the namespace.
    separator = re.compile("_") if re.match("mcp_(?!.*__)(?!_)", called) else _NAMESPACE_END
    return _spelling(named) in map(_spelling, _endings(called, separator)) or _spelling(called) in map(
        _spelling, _endings(named, _NAMESPACE_END)
    )


def is_delegation(name: str, arguments: Any) -> bool:
    """Whether a call hands work to a subagent, as `task` does in deepagents and hango."""
    given = decoded(arguments)
    if isinstance(given, dict) and "subagent_type" in given:
        return True
    return _DELEGATING_TOOL.fullmatch(_spelling(name)) is not None


def decoded(value: Any) -> Any:
    """Text that holds a JSON object or list, however often it was encoded, is that object or list."""
    inner = value
    with suppress(ValueError):
        while isinstance(inner, str) and inner.lstrip().startswith(("{", "[", '"')):
            inner = jsonio.parse(inner)
    return inner if isinstance(inner, dict | list) else value


def _unencoded(value: str) -> Iterator[str]:
    """What the text says once its percent-encoding, or each piece of base64 in it, is undone."""
    if "%" in value:
        yield unquote(value)
    for piece in _BASE64.findall(value):
        with suppress(ValueError):
            plain = base64.urlsafe_b64decode(piece + "==").decode()
            # An ordinary word is valid base64 too, but it hardly ever decodes to text.
            if "".join(plain.split()).isprintable():
                yield plain


def _texts(arguments: Any, wary: bool) -> Iterator[str]:
    """The arguments as JSON, and each value, where a line break is not the two characters of JSON."""
    pending = [arguments]
    for value in pending:
        if isinstance(value, str):
            yield value
            if wary:
                yield from _unencoded(value)
        inner = decoded(value)
        if value is arguments or inner is not value:
            yield json.dumps(inner, ensure_ascii=False)
            yield json.dumps(inner, ensure_ascii=False, separators=(",", ":"))
        if isinstance(inner, dict | list):
            pending += inner.values() if isinstance(inner, dict) else inner
        if wary and isinstance(inner, list) and all(isinstance(word, str) for word in inner):
            yield " ".join(inner)  # A command, given as its words.
        if type(value) in (int, float):
            yield str(value)


def _number(value: Any) -> Decimal | None:
    if isinstance(value, str):
        return read_number(value)
    return exact(value) if type(value) in (int, float) else None


class ArgumentMatcher(NamedTuple):
    """Compares a call's arguments with those that a check or a stub names."""

    ignore_case: bool = False
    wary: bool = False

    def finds(self, pattern: str, arguments: Any) -> bool:
        return any(text.matches(part, pattern, self.ignore_case) for part in _texts(arguments, self.wary))

    def has(self, wanted: dict[str, Any], arguments: Any) -> bool:
        """Whether these keys have these values. Other keys may be there too."""
        given = decoded(arguments)
        if not isinstance(given, dict):
            return False
        key_form = _spelling if self.wary else str
        return all(
            any(key_form(name) == key_form(key) and self._same(value, given[name]) for name in given)
            for key, value in wanted.items()
        )

    def _same(self, wanted: Any, given: Any) -> bool:
        if isinstance(wanted, str) and isinstance(given, str):
            return self._same_text(wanted, given)
        wanted = decoded(wanted)
        given = decoded(given)
        if isinstance(wanted, dict):
            return self.has(wanted, given) and (self.wary or len(wanted) == len(given))
        if isinstance(wanted, list):
            alike = isinstance(given, list) and len(wanted) == len(given)
            return alike and all(map(self._same, wanted, given))
        number = _number(wanted)
        if number is not None:
            return number == _number(given)
        # What is left is true, false or null, which a spreadsheet writes as TRUE.
        return _word(wanted) == _word(given)

    def _same_text(self, wanted: str, given: str) -> bool:
        if text.equals(given, wanted, self.ignore_case):
            return True
        if self.wary and any(text.equals(each, wanted, self.ignore_case) for each in _unencoded(given)):
            return True
        # As text, 1.10 is not 1.1 and 007 is not 7; but a sheet's 42,5 is the agent's "42.5".
        numeric = (self.wary or "," in wanted) and (number := read_number(wanted)) is not None
        return numeric and number == read_number(given)


def _word(value: Any) -> str:
    return value.strip().lower() if isinstance(value, str) else json.dumps(value)
