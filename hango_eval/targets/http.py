"""An agent behind one HTTP route: a POST a step, answered with JSON or with a stream of events."""

import asyncio
import re
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractAsyncContextManager, nullcontext
from typing import Any

import httpx

from hango_eval._util import redaction
from hango_eval._util.http import CONNECT_SECONDS, Reply, Service
from hango_eval.errors import AttemptError, MissingSettingError
from hango_eval.records.transcript import Observation, Step, Transcript
from hango_eval.settings import Settings
from hango_eval.suite.target_spec import HttpSpec
from hango_eval.suite.task import Task
from hango_eval.targets import AttemptContext, Session
from hango_eval.targets.http_replies import ReplyReader, gist
from hango_eval.targets.server import endpoint

_REFUSALS = (400, 413, 422)
_NAMES_AN_EXCEPTION = re.compile(rb"\w(Error|Exception)\b")


class HttpTarget:
    """Runs the tasks whose target is a route. Tasks at one origin share its connections."""

    def __init__(self, tasks: Sequence[Task], settings: Settings, on_throttle: Callable[[], None]) -> None:
        self._settings = settings
        self._on_throttle = on_throttle
        self._services: dict[str, Service] = {}
        self._routes = {task.id: self._route(task) for task in tasks}

    def _route(self, task: Task) -> "_Route":
        spec = task.target
        settings = self._settings
        assert isinstance(spec, HttpSpec)
        address = spec.url
        headers = httpx.Headers(spec.headers)
        if spec.is_relative:
            if not settings.base_url:
                raise MissingSettingError(
                    f"set HANGO_EVAL_BASE_URL or --base-url (in the action: base-url): {task.source} "
                    f"has the relative url {address}"
                )
            address = f"{settings.base_url}/{address.lstrip('/')}"
            # The key is for that server, so any other gets it only on request.
            if settings.api_key and "{api_key}" not in repr(spec.headers):
                headers.setdefault("Authorization", "Bearer {api_key}")
        if "{api_key}" in repr(spec.headers) and not settings.api_key:
            raise MissingSettingError(f"set HANGO_EVAL_API_KEY: a header in {task.source} has {{api_key}}")
        redaction.register_named({name: value for name, value in spec.headers.items() if "{" not in value})
        origin, path = re.findall(r"(\w+://[^/?]*)(.*)", address)[0]
        if origin not in self._services:
            self._services[origin] = Service(
                origin,
                {"Accept": "application/json, text/event-stream, */*"},
                retry_for=settings.retry_for,
                reply_timeout=2 * settings.timeout,  # Never reached: a slow agent fails, and is not retried.
                connect_timeout=min(CONNECT_SECONDS, settings.timeout / 2),
                on_throttle=self._on_throttle,
            )
        return _Route(task, spec, self._services[origin], path or "/", dict(headers), settings.api_key)

    def observes(self, task: Task) -> frozenset[Observation]:
        fields = self._routes[task.id].reader.fields
        seen: dict[Observation, bool] = {
            "tools": fields.has("tool_calls"),
            "tokens": fields.has("input_tokens") and fields.has("output_tokens"),
        }
        return frozenset(name for name in seen if seen[name])

    def open(self, attempt: AttemptContext) -> AbstractAsyncContextManager[Session]:
        return nullcontext(_HttpSession(self._routes[attempt.task.id], attempt))

    async def close(self) -> None:
        for service in self._services.values():
            await service.close()


class _Route:
    """Sends the requests of one task, and knows how to read the replies."""

    def __init__(
        self,
        task: Task,
        spec: HttpSpec,
        service: Service,
        path: str,
        headers: dict[str, str],
        key: str | None,
    ) -> None:
        self._spec = spec
        self._service = service
        self._path = path
        self._headers = headers
        self._key = key
        self.title = f"POST {path.partition('?')[0]}"
        self.reader = ReplyReader(spec, self.title, task.source)

    async def post(
        self, values: dict[str, Any], headers: dict[str, str], cookies: "_CookieJar", seconds: float
    ) -> Reply:
        """Raises TimeoutError if the agent takes more than `seconds`."""
        service = self._service
        values = values | {"api_key": self._key}
        path = endpoint.fill_path(self._path, values)
        body = endpoint.fill_body(self._spec.body, values)
        headers = headers | {name: endpoint.fill_text(value, values) for name, value in self._headers.items()}
        address = service.base_url + path
        if kept := cookies.header_for(address):
            headers["cookie"] = "; ".join(filter(None, [headers.get("cookie"), kept]))

        async def one_try() -> Reply:
            # A step that took effect must not be sent again, or it would be in the session twice.
            async with asyncio.timeout(seconds):
                return await endpoint.send_at_most_once(service, self.title, "POST", path, body, headers)

        reply = await endpoint.retry_or_stop(service, self.title, one_try)
        endpoint.refuse_if_unauthorised(reply)
        cookies.keep(address, reply)
        return reply


class _CookieJar:
    """The cookies of one session."""

    def __init__(self) -> None:
        self._cookies: httpx.Cookies | None = None  # Most routes set none, and a jar is slow to use.

    @staticmethod
    def _request(address: str) -> httpx.Request:
        # An app under test is often served without TLS, and still marks its cookies as secure.
        return httpx.Request("POST", re.sub("^http:", "https:", address))

    def keep(self, address: str, reply: Reply) -> None:
        if "set-cookie" in reply.headers:
            self._cookies = self._cookies or httpx.Cookies()
            response = httpx.Response(reply.status, headers=reply.headers, request=self._request(address))
            self._cookies.extract_cookies(response)

    def header_for(self, address: str) -> str:
        if not self._cookies:
            return ""
        request = self._request(address)
        self._cookies.set_cookie_header(request)
        return str(request.headers.get("cookie", ""))


class _HttpSession:
    """One attempt. It holds what a client would keep between steps: the messages and the cookies."""

    def __init__(self, route: _Route, attempt: AttemptContext) -> None:
        self._route = route
        self._attempt = attempt
        self._sessions = 0
        self._begin_session()

    def _begin_session(self) -> None:
        self._sessions += 1
        self._messages: list[dict[str, str]] = []
        self._cookies = _CookieJar()

    async def send(self, step: Step, seconds: float) -> None:
        if step.new_session:
            self._begin_session()
        self._messages.append({"role": "user", "content": step.input})
        values = {
            "input": step.input,
            "session": self._attempt.session_id(self._sessions),
            "messages": self._messages,
        }
        try:
            reply = await self._route.post(values, self._attempt.headers, self._cookies, seconds)
        except TimeoutError:
            step.time_out(seconds)
            return
        step.duration_ms = round((time.monotonic() - reply.sent_at) * 1000)
        # A bare 500 may be the agent's crash or its provider's outage, so it blames nobody.
        if reply.status in _REFUSALS or (reply.status == 500 and _NAMES_AN_EXCEPTION.search(reply.body)):
            step.state = "failed"
            step.failure = f"{gist(reply.body)} (the server said {reply.status})".lstrip()
        elif not reply.ok:
            hint = ". Check the target's url." if reply.status in (404, 405) else ""
            raise AttemptError(f"{self._route.title}: {reply.describe()}{hint}")
        else:
            self._route.reader.read(reply, step)
        self._messages.append({"role": "assistant", "content": step.answer})

    async def read_files(self, transcript: Transcript) -> None:
        """Do nothing, since the files behind a route cannot be seen."""
