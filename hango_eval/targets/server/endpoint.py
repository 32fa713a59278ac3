"""A route of an agent server: its description, and requests made from that."""

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Annotated, Any, Literal
from urllib.parse import quote

from pydantic import Field

from hango_eval import jsonio
from hango_eval.errors import AttemptError, NoVerdictError
from hango_eval.http import Reply, Service, ServiceDownError
from hango_eval.targets.server.fields import FieldReader, Fields, advice
from hango_eval.validation import Authored

VARIABLE = re.compile(r"\{(\w+)\}")
Headers = dict[Annotated[str, Field(pattern=r"^[\w-]+$")], Annotated[str, Field(pattern=r"^[ -~]*$")]]

_EMPTY_PARAMETER = re.compile(r"(?<=[?&])[^=&]*=(&|$)")


class Route(Authored):
    method: Literal["GET", "POST", "PUT", "PATCH", "DELETE"]
    path: str = Field(pattern=r"^/[!-~]*$")
    headers: Headers = Field(default_factory=dict)
    body: Any = None
    fields: Fields = Field(default_factory=dict)


def _fill_text(template: str, values: Mapping[str, Any], escape: Callable[[str], str] = str) -> str:
    return VARIABLE.sub(lambda found: escape(str(values[found[1]])), template)


def _fill_body(template: Any, values: Mapping[str, Any]) -> Any:
    if isinstance(template, str):
        whole = VARIABLE.fullmatch(template)
        return values[whole[1]] if whole else _fill_text(template, values)
    if isinstance(template, dict):
        return {key: _fill_body(item, values) for key, item in template.items()}
    return [_fill_body(item, values) for item in template] if isinstance(template, list) else template


def _segment(text: str) -> str:
    # A lone `.` or `..` would be resolved as part of the path.
    return quote(text, safe="") if text.strip(".") else "%2E" * len(text)


@contextmanager
def stopping_if_down(service: Service) -> Iterator[None]:
    try:
        yield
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
        path = _fill_text(self._route.path, values, _segment)
        return _EMPTY_PARAMETER.sub("", path).rstrip("?&") if "?" in path else path

    async def send(self, **values: Any) -> Reply:
        route, service = self._route, self._service
        path, body = self.path(**values), _fill_body(route.body, values)
        headers = {name: _fill_text(value, values) for name, value in route.headers.items()}
        with stopping_if_down(service):
            reply = await service.retrying(
                self.title, lambda: service.send(route.method, path, body, headers)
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
