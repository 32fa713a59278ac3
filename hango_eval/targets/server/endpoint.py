"""A route of an agent server: making requests from its description, and reading fields from the replies.

A field that is absent is an error, never empty or zero.
"""

import functools
import json
import re
from collections.abc import Awaitable, Callable, Mapping
from typing import Annotated, Any, Literal
from urllib.parse import quote

from pydantic import AfterValidator, Field

from hango_eval._util import jsonio
from hango_eval._util.http import Reply, Result, Service, ServiceDownError
from hango_eval._util.redaction import brief
from hango_eval._util.validation import Authored
from hango_eval.errors import AttemptError, NoVerdictError
from hango_eval.suite.target_spec import VARIABLE

_ABSENT = object()
_TYPE_NAMES = {str: "text", int: "a number", list: "a list", dict: "an object", bool: "true or false"}


def _search(expression: str) -> Callable[[Any], Any]:
    import jmespath

    compiled, last_name = jmespath.compile(expression), re.findall(r"[\w-]+", expression)[-1:]

    def search(document: Any) -> Any:
        value = compiled.search(document)
        # `||` says that the field may be left out; otherwise a null needs its key to be there.
        if value is None and "||" not in expression and last_name:
            return None if f'"{last_name[0]}":' in json.dumps(document) else _ABSENT
        return value

    return search


@functools.cache
def compile_field(expression: str) -> Callable[[Any], Any]:
    """Raises ValueError. Plain paths do without JMESPath, which is slow and cannot tell null from absent."""
    if not re.fullmatch(r"[A-Za-z_]\w*(\.[A-Za-z_]\w*)*", expression):
        return _search(expression)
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
            f"it holds {brief(outline(document), 200) or 'no object'}."
            + advice(self._setting and f"{self._setting}.{name}")
        )


Headers = dict[Annotated[str, Field(pattern=r"^[\w-]+$")], Annotated[str, Field(pattern=r"^[ -~]*$")]]

_PLAIN_ID = re.compile(r"[A-Za-z0-9_-]+")
_EMPTY_PARAMETER = re.compile(r"(?<=[?&])[^=&]*=(&|$)")


class Route(Authored):
    method: Literal["GET", "POST", "PUT", "PATCH", "DELETE"]
    path: str = Field(pattern=r"^/[!-~]*$")
    headers: Headers = Field(default_factory=dict)
    body: Any = None
    fields: Fields = Field(default_factory=dict)


_split_at_variables = functools.lru_cache(maxsize=1024)(VARIABLE.split)


def fill_text(template: str, values: Mapping[str, Any], escape: Callable[[str], str] = str) -> str:
    parts = _split_at_variables(template).copy()
    for index in range(1, len(parts), 2):
        parts[index] = escape(str(values[parts[index]]))
    return "".join(parts)


def fill_body(template: Any, values: Mapping[str, Any]) -> Any:
    """A variable that is a whole string keeps its type."""

    def fill(text: str) -> Any:
        return values[whole[1]] if (whole := VARIABLE.fullmatch(text)) else fill_text(text, values)

    return jsonio.map_leaves(template, fill)


def _segment(text: str) -> str:
    if _PLAIN_ID.fullmatch(text):
        return text
    # A lone `.` or `..` would be resolved as part of the path.
    return quote(text, safe="") if text.strip(".") else "%2E" * len(text)


def fill_path(template: str, values: Mapping[str, Any]) -> str:
    return fill_text(template, values, _segment)


async def retry_or_stop(service: Service, title: str, one_try: Callable[[], Awaitable[Result]]) -> Result:
    """As `Service.retrying`, but an agent's server that is down ends the run."""
    try:
        return await service.retrying(title, one_try)
    except ServiceDownError as error:
        raise NoVerdictError(f"the server at {service.base_url} is unreachable or down: {error}") from None


def refuse_if_unauthorised(reply: Reply) -> None:
    if reply.status in (401, 403):
        raise NoVerdictError(
            f"the server rejected the API key ({reply.describe()}). Check HANGO_EVAL_API_KEY, or api-key "
            "in the action."
        )


class Endpoint:
    def __init__(self, service: Service, route: Route, setting: str | None = None) -> None:
        """`setting` is the route's place in an API profile, if it has one."""
        self._service, self._route, self._setting = service, route, setting
        self.title = f"{route.method} {route.path.partition('?')[0]}"
        self.fields = FieldReader(route.fields, f"the reply to {self.title}", setting and f"{setting}.fields")
        self.by_offset = "{offset}" in repr([route.path, route.body])

    def path(self, **values: Any) -> str:
        path = fill_path(self._route.path, values)
        return _EMPTY_PARAMETER.sub("", path).rstrip("?&") if "?" in path else path

    async def send(self, extra_headers: Mapping[str, str] | None = None, /, **values: Any) -> Reply:
        route, service = self._route, self._service
        path, body = self.path(**values), fill_body(route.body, values)
        headers = {name: fill_text(value, values) for name, value in route.headers.items()}
        headers |= extra_headers or {}
        reply = await retry_or_stop(
            service, self.title, lambda: service.send(route.method, path, body, headers)
        )
        refuse_if_unauthorised(reply)
        return reply

    def expect_success(self, reply: Reply) -> None:
        if not reply.ok:
            hint = f". Check the address.{advice(self._setting)}"
            raise AttemptError(
                f"{self.title}: {reply.describe()}{hint if reply.status in (404, 405) else ''}"
            )

    def document(self, reply: Reply) -> Any:
        self.expect_success(reply)
        try:
            return jsonio.parse(reply.body)
        except ValueError as error:
            kind = reply.headers.get("content-type", "no content type")
            raise AttemptError(f"the reply to {self.title} ({kind}) is not usable JSON: {error}") from None

    async def fetch(self, **values: Any) -> Any:
        return self.document(await self.send(**values))
