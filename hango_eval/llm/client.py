"""The one way that the gate itself calls a model: for the chat target, the judge and the simulated user."""

import asyncio
import functools
import time
from collections.abc import Awaitable, Callable
from typing import NamedTuple
from urllib.parse import urlsplit

from hango_eval._util.http import CONNECT_SECONDS, HttpError, Reply, Service
from hango_eval._util.jsonio import Json
from hango_eval._util.log import log
from hango_eval.errors import AttemptError, NoVerdictError, Owner
from hango_eval.llm.faults import Fault
from hango_eval.llm.formats import client_format
from hango_eval.llm.interception import ModelRole, OwnCall, intercept
from hango_eval.llm.wire import Completion
from hango_eval.settings import ModelSettings

SMALL_OUTPUT_LIMIT = 4096
"""What any model can write, for those that refuse to be offered more."""
_OUTPUT_LIMITS = ("max_completion_tokens", "max_output_tokens", "max_tokens")
_LARGE_OUTPUT = "large output limit"
"""Stands among the names of refused parameters when the server refused the size of the output limit."""

_ROLES: dict[ModelRole, tuple[str, Owner]] = {
    "chat": ("the chat endpoint", "provider"),
    "judge": ("the judge endpoint", "judge"),
    "user": ("the simulated user's endpoint", "judge"),  # It is the judge's.
}


class Answered(NamedTuple):
    """What `ModelClient.complete` returns: the model's reply, and how long it took."""

    completion: Completion
    seconds: float
    """Of the try that was answered. Failed tries and the waits between them are not the model's time."""


class ModelClient:
    """Calls one model endpoint, with retries, for the chat target, the judge or the simulated user.

    For the judge and the simulated user, it remembers which parameters the server has refused, and leaves
    them out of later requests.
    """

    def __init__(
        self,
        role: ModelRole,
        settings: ModelSettings,
        *,
        retry_for: float,
        reply_timeout: float,
        connect_timeout: float = CONNECT_SECONDS,
        on_throttle: Callable[[], None] = lambda: None,
    ) -> None:
        self._role = role
        self._prefix = settings.prefix
        self._title, self.owner = _ROLES[role]
        address, _, query = (settings.base_url or "").partition("?")
        self.format = client_format(settings.api, urlsplit(address).path)
        self.base_url = self.format.root(address)
        self._path = self.format.path + (f"?{query}" if query else "")
        usual = self.format.headers(settings.api_key)
        self._headers = {name.lower(): value for name, value in [*usual.items(), *settings.headers]}
        self._connect_timeout = connect_timeout
        self._service = Service(
            self.base_url,
            self._headers,
            retry_for=retry_for,
            reply_timeout=reply_timeout,
            connect_timeout=connect_timeout,
            on_throttle=on_throttle,
        )
        self._refused: set[str] = set()

    async def close(self) -> None:
        await self._service.close()

    async def complete(self, body: Json, within: float | None = None) -> Answered:
        """Send one request and read its reply.

        A fault of the provider or the account is raised. A fault of the request itself is returned in the
        completion. TimeoutError means that the model was reached, and had not answered after `within`
        seconds.
        """
        read = functools.cache(self.format.read_reply)

        def send() -> Awaitable[Reply]:
            return self._send(body, within, lambda reply: read(reply.status, reply.body).fault)

        if around := intercept.get():
            reply = await around(
                OwnCall(self._role, self.base_url + self._path, self.format, self._headers, body), send
            )
        else:
            reply = await send()
        seconds = time.monotonic() - reply.sent_at
        completion = read(reply.status, reply.body)
        if completion.fault and not completion.fault.is_callers:
            raise self.error(completion.fault)
        if within is not None and seconds > within:
            raise TimeoutError
        return Answered(completion, seconds)

    def error(self, fault: Fault) -> Exception:
        """The exception for a fault. It ends the whole run if no later call would fare better."""
        endpoint = f"{self._title} at {self.base_url}"
        cause = str(fault)
        if fault.kind == "key":
            return NoVerdictError(f"{endpoint} refused the key ({cause}); check {self._prefix}API_KEY")
        if fault.kind == "quota":
            return NoVerdictError(f"{endpoint} says that the account's quota or credit is spent ({cause})")
        # Each chat task names a model of its own.
        if fault.status == 404 and self._role != "chat":
            model = f"HANGO_EVAL_{self._role.upper()}_MODEL"
            return NoVerdictError(f"{endpoint}: {cause}; check {model}, {self._prefix}BASE_URL and _API")
        if "/responses" in fault.message and self.format.name == "openai":
            cause += f"; set {self._prefix}API=responses"
        return AttemptError(f"{self._title}: {cause}", owner=self.owner)

    async def _send(
        self, request: Json, within: float | None, fault_in: Callable[[Reply], Fault | None]
    ) -> Reply:
        def is_transient(reply: Reply) -> bool:
            fault = fault_in(reply)
            return fault is not None and fault.kind == "transient"

        async def one_try() -> Reply:
            # A connection that cannot be made has to fail first, or it would pass for a slow model.
            async with asyncio.timeout(None if within is None else max(within, 1.5 * self._connect_timeout)):
                return await self._service.send("POST", self._path, body, is_transient=is_transient)

        body = self._without(self._refused, request)
        while True:
            try:
                reply = await self._service.retrying(f"{self._title}: POST {self.format.path}", one_try)
            except HttpError as error:
                error.owner = self.owner
                raise
            # A chat task's parameters are the thing under test, and are never changed.
            if self._role == "chat":
                return reply
            fault = fault_in(reply)
            if not fault or not fault.is_callers:
                return reply
            adapted = self._adapt_to_refusal(body, fault, reply)
            if adapted == body:
                return reply
            log.debug("%s refused a parameter (%s)", self._title, reply.describe())
            body = adapted

    def _adapt_to_refusal(self, body: Json, fault: Fault, reply: Reply) -> Json:
        """Learn from a refusal which parameter the server does not take, and return the body without it."""
        named = {name for name in (*self.format.substitutes, *_OUTPUT_LIMITS) if name.encode() in reply.body}
        if fault.kind == "overlong":  # The prompt may yet fit, with less room kept for the reply.
            return self._without({_LARGE_OUTPUT}, body)
        if unknown := named & body.keys() & self.format.substitutes.keys():
            self._refused |= unknown
        elif named.intersection(_OUTPUT_LIMITS):
            self._refused.add(_LARGE_OUTPUT)
        return self._without(self._refused, body)

    def _without(self, refused: set[str], body: Json) -> Json:
        """The body with each refused parameter left out, or renamed if the format has a substitute for it."""
        adapted = {}
        for name, value in body.items():
            if name in _OUTPUT_LIMITS and _LARGE_OUTPUT in refused:
                value = SMALL_OUTPUT_LIMIT
            sent_as = self.format.substitutes[name] if name in refused else name
            if sent_as:
                adapted[sent_as] = value
        return adapted
