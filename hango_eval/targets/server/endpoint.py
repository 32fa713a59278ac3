"""One route of an agent server: making requests from its description in a profile."""

import asyncio
import re
from collections.abc import Awaitable, Callable, Mapping
from typing import Annotated, Any, Literal
from urllib.parse import quote

from pydantic import Field

from hango_eval._util import jsonio
from hango_eval._util.http import Reply, Result, Service, ServiceDownError
from hango_eval._util.retry import TransientError
from hango_eval._util.transport import CONNECTION_FAULTS, NEVER_SENT
from hango_eval._util.validation import Authored
from hango_eval.errors import AttemptError, NoVerdictError
from hango_eval.suite.target_spec import VARIABLE
from hango_eval.targets.server.fields import FieldReader, Fields, advice

Headers = dict[Annotated[str, Field(pattern=r"^[\w-]+$")], Annotated[str, Field(pattern=r"^[ -~]*$")]]

NO_SUCH_ROUTE = (404, 405, 501)
PAUSES_FOR_A_LAGGING_SERVER = (0.1, 0.3, 0.6)
_EMPTY_PARAMETER = re.compile(r"(?<=[?&])[^=&]*=(&|$)")
# In `/files{path}`, the file's path continues the route's, so it keeps its slashes.
_CONTINUING_PATH = re.compile(r"^([^?]*[^/?])\{path\}")


class Route(Authored):
    """A request, with `{variables}` to fill in, and where its reply keeps each field."""

    method: Literal["GET", "POST", "PUT", "PATCH", "DELETE"]
    path: str = Field(pattern=r"^/[!-~]*$")
    headers: Headers = Field(default_factory=dict)
    body: Any = None
    fields: Fields = Field(default_factory=dict)
    within: list[str] = Field(default_factory=list)
    """Keys that the reply may be wrapped in."""

    @property
    def variables(self) -> set[str]:
        return set(VARIABLE.findall(repr([self.path, self.headers, self.body])))


class RefusedError(AttemptError):
    """The server answered a request with an error status."""

    def __init__(self, message: str, reply: Reply) -> None:
        super().__init__(message)
        self.reply = reply


class KeyRejectedError(NoVerdictError):
    """The server answered 401 or 403."""


def fill_text(template: str, values: Mapping[str, Any], escape: Callable[[str], str] = str) -> str:
    return VARIABLE.sub(lambda found: escape(str(values[found[1]])), template)


def fill_body(template: Any, values: Mapping[str, Any]) -> Any:
    """A variable that is a whole string keeps its type."""

    def fill(text: str) -> Any:
        whole = VARIABLE.fullmatch(text)
        return values[whole[1]] if whole else fill_text(text, values)

    return jsonio.map_leaves(template, fill)


def _segment(text: str) -> str:
    # A lone `.` or `..` would be resolved as part of the path.
    return quote(text, safe="") if text.strip(".") else "%2E" * len(text)


def fill_path(template: str, values: Mapping[str, Any]) -> str:
    return fill_text(template, values, _segment)


def with_query(path: str, query: str) -> str:
    return f"{path}{'&' if '?' in path else '?'}{query}"


async def retry_or_stop(service: Service, title: str, one_try: Callable[[], Awaitable[Result]]) -> Result:
    """As `Service.retrying`, but an agent's server that is down ends the run."""
    try:
        return await service.retrying(title, one_try)
    except ServiceDownError as error:
        raise NoVerdictError(f"the server at {service.base_url} is unreachable or down: {error}") from None


async def again_while(status: int, send: Callable[[], Awaitable[Reply]]) -> Reply:
    """Repeat a request for a moment, while it gets a status that may only mean that the server lags."""
    for pause in PAUSES_FOR_A_LAGGING_SERVER:
        reply = await send()
        if reply.status != status:
            return reply
        await asyncio.sleep(pause)
    return await send()


def refuse_if_unauthorised(reply: Reply) -> None:
    if reply.status in (401, 403):
        raise KeyRejectedError(
            f"the server rejected the API key ({reply.describe()}). Check HANGO_EVAL_API_KEY, or api-key "
            "in the action."
        )


def _is_turned_away(reply: Reply) -> bool:
    return reply.status in (429, 503, 529)


async def send_at_most_once(
    service: Service, title: str, method: str, path: str, body: Any, headers: dict[str, str]
) -> Reply:
    """Make one try at a request that must not take effect twice, such as one that starts a run.

    It raises TransientError, and so is retried, only if the server turned it away or it was never sent.
    """
    try:
        return await service.send(method, path, body, headers, is_transient=_is_turned_away)
    except TransientError as error:
        fault = error.__context__
        if isinstance(fault, CONNECTION_FAULTS) and not isinstance(fault, NEVER_SENT):
            raise AttemptError(f"{title}: the connection broke: {error}") from None
        raise


class Endpoint:
    """Sends one route's requests, with retries. Its `fields` read the replies."""

    def __init__(self, service: Service, route: Route, setting: str | None = None) -> None:
        """`setting` is the route's place in an API profile, if it has one."""
        self._service = service
        self._route = route
        self.setting = setting
        self.variables = route.variables
        self.title = f"{route.method} {route.path.partition('?')[0]}"
        self.fields = FieldReader(
            route.fields, f"the reply to {self.title}", setting and f"{setting}.fields", route.within
        )

    def path(self, query: str = "", **values: Any) -> str:
        """The route's path, without the parameters that have no value, and with `query` added."""
        template = self._route.path
        if "path" in values and (found := _CONTINUING_PATH.match(template)):
            segments = map(_segment, values["path"].lstrip("/").split("/"))
            template = "/".join([found[1], *segments]) + template[found.end() :]
        path = fill_path(template, values)
        if "?" in path:
            path = _EMPTY_PARAMETER.sub("", path).rstrip("?&")
        return with_query(path, query) if query else path

    async def send(
        self,
        extra_headers: Mapping[str, str] | None = None,
        /,
        *,
        query: str = "",
        at_most_once: bool = False,
        **values: Any,
    ) -> Reply:
        """With `at_most_once`, a request that may have taken effect is not sent again."""
        route = self._route
        path = self.path(query, **values)
        body = fill_body(route.body, values)
        if values.get("session_id") == "" and isinstance(body, dict):
            # There is no session yet, on a server where the first run makes one.
            body = {key: value for key, value in body.items() if route.body[key] != "{session_id}"}
        headers = {name: fill_text(value, values) for name, value in route.headers.items()}
        headers |= extra_headers or {}
        send = self._send_unrepeatable if at_most_once else self._service.send
        reply = await retry_or_stop(
            self._service, self.title, lambda: send(route.method, path, body, headers)
        )
        refuse_if_unauthorised(reply)
        return reply

    async def _send_unrepeatable(self, method: str, path: str, body: Any, headers: dict[str, str]) -> Reply:
        return await send_at_most_once(self._service, self.title, method, path, body, headers)

    def expect_success(self, reply: Reply) -> None:
        if reply.ok:
            return
        message = f"{self.title}: {reply.describe()}"
        if reply.status in NO_SUCH_ROUTE:
            message += ". Check the address."
            if self.setting:
                message += f" `hango-eval doctor` looks for the route.{advice(self.setting)}"
        raise RefusedError(message, reply)

    def document(self, reply: Reply) -> Any:
        """The JSON of a reply that succeeded."""
        self.expect_success(reply)
        try:
            return jsonio.parse(reply.body)
        except ValueError as error:
            kind = reply.headers.get("content-type", "no content type")
            raise AttemptError(f"the reply to {self.title} ({kind}) is not usable JSON: {error}") from None

    async def fetch(self, **values: Any) -> Any:
        return self.document(await self.send(**values))
