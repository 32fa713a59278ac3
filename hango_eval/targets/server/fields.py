"""Reading fields out of replies. One that is absent is an error, never empty or zero."""

import functools
import json
import re
from collections.abc import Callable, Mapping
from typing import Annotated, Any

from pydantic import AfterValidator

from hango_eval.errors import AttemptError
from hango_eval.redaction import redact
from hango_eval.text import shorten

_ABSENT = object()
_TYPE_NAMES = {str: "text", int: "a number", list: "a list", dict: "an object", bool: "true or false"}


@functools.cache
def compile_field(expression: str) -> Callable[[Any], Any]:
    """Raises ValueError. JMESPath itself cannot tell null from absent."""
    if not re.fullmatch(r"[A-Za-z_]\w*(\.[A-Za-z_]\w*)*", expression):
        import jmespath

        compiled, last_name = jmespath.compile(expression), re.findall(r"[\w-]+", expression)[-1:]

        def search(document: Any) -> Any:
            value = compiled.search(document)
            # `||` says that the field may be left out; otherwise a null needs its key to be there.
            if value is None and "||" not in expression and last_name:
                return None if f'"{last_name[0]}":' in json.dumps(document) else _ABSENT
            return value

        return search
    keys = expression.split(".")

    def follow(value: Any) -> Any:
        for key in keys:
            if value is None:
                return None
            value = value.get(key, _ABSENT) if isinstance(value, dict) else _ABSENT
        return value

    return follow


def _compiles(expression: str) -> str:
    compile_field(expression)
    return expression


Fields = dict[str, Annotated[str, AfterValidator(_compiles)] | None]
"""An expression per field; None for one that the server does not have."""


def advice(setting: str | None) -> str:
    return f" Set {setting} in an API profile." if setting else ""


def outline(value: Any, depth: int = 3) -> str:
    """A reply's keys without its values, which may hold the conversation."""
    if isinstance(value, dict):
        inner = (
            f"{key}{': ' + shape if (shape := outline(item, depth - 1)) else ''}"
            for key, item in value.items()
        )
        return "{" + (", ".join(inner) if depth > 0 else "…") + "}"
    return f"[{outline(value[0], depth) if value else ''}]" if isinstance(value, list) else ""


class FieldReader:
    def __init__(self, expressions: Mapping[str, str | None], source: str, setting: str | None) -> None:
        """Errors call the thing being read `source`, and point to `setting` if a profile can change it."""
        self._expressions, self._source, self._setting = expressions, source, setting
        self._getters = {name: compile_field(text) for name, text in expressions.items() if text}

    def has(self, name: str) -> bool:
        return name in self._getters

    def read(self, document: Any, name: str, *types: type, may_be_absent: bool = False) -> Any:
        """The field, which must be one of `types`. One that the profile sets to null reads as None."""
        try:
            value = self._getters[name](document) if name in self._getters else None
        except ValueError:
            raise self.fault(document, name, "cannot be read with") from None
        if type(value) in types:
            return value
        if value is not _ABSENT and value is not None:
            raise self.fault(document, name, f"does not have {_TYPE_NAMES[types[0]]} at")
        if not may_be_absent:
            raise self.fault(document, name, "has no")
        return None

    def fault(self, document: Any, name: str, problem: str) -> AttemptError:
        return AttemptError(
            f"{self._source} {problem} {self._expressions[name] or name!r}; "
            f"it holds {shorten(redact(outline(document)), 200) or 'no object'}."
            + advice(self._setting and f"{self._setting}.{name}")
        )
