"""The one seam for HTTP: requests to a service, with size limits and retries."""

import asyncio
import json
import re
import time
from collections.abc import AsyncIterable, Awaitable, Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self, TypeVar, cast
from urllib.parse import quote

import aiohttp
import httpx

from hango_eval._util import jsonio
from hango_eval._util.log import excerpt, log
from hango_eval._util.redaction import redact
from hango_eval._util.retry import MAX_WAIT_SECONDS, RetryPolicy, TransientError, retry_after
from hango_eval._util.text import opening_text
from hango_eval._util.transport import CONNECTION_FAULTS, Transport
from hango_eval.errors import AttemptError

MAX_REPLY_MEGABYTES = 64
CONNECT_SECONDS = 5.0

_QUIET_SECONDS = 3
_SECONDS_WITHOUT_TIMER = 0.2
# 520 to 524 are Cloudflare's, which many vendors stand behind. 529 is Anthropic's "overloaded".
TRANSIENT_STATUSES = frozenset({408, 425, 429, 500, 502, 503, 504, 520, 521, 522, 523, 524, 529})

_UNSAFE_IN_A_URL = re.compile(r'[^!-~]|["#<>]')
_encode_json = json.JSONEncoder(ensure_ascii=False).encode

Result = TypeVar("Result")


class HttpError(AttemptError):
    """A request that got no usable reply."""


class ServiceDownError(HttpError):
    """Nothing that was sent to the service worked for as long as one request is retried."""


@dataclass(slots=True)
class Reply:
    status: int
    headers: httpx.Headers
    body: bytes
    sent_at: float
    """`time.monotonic()` when the try that got this reply began."""
    first_sent_at: float | None = None
    """The same for the first earlier try that may have taken effect."""

    @property
    def ok(self) -> bool:
        return 200 <= self.status < 300

    @property
    def retry_after(self) -> float:
        return retry_after(self.headers)

    def describe(self) -> str:
        """The status and the gist of the body, fit for an error message."""
        text = opening_text(self.body)
        with suppress(ValueError, LookupError, TypeError):
            text = str(jsonio.parse(text)["error"]["message"])
        if 300 <= self.status < 400:
            text = f"a redirect to {self.headers.get('location')}"
        return f"HTTP {self.status}" + (f": {gist}" if (gist := excerpt(text)) else "")


def chunks_of(response: httpx.Response) -> AsyncIterable[bytes]:
    """The body, which the transport has decompressed."""
    return cast(httpx.AsyncByteStream, response.stream)


class _Timeouts:
    """Most requests end at once, and a timer for each would be a tenth of their cost. Theirs is set late."""

    def __init__(self) -> None:
        self.unset: dict[asyncio.Timeout, float] = {}
        self._due = False

    def start(self, limit: asyncio.Timeout, seconds: float) -> None:
        loop = asyncio.get_running_loop()
        self.unset[limit] = loop.time() + seconds
        if not self._due:
            self._due = True
            loop.call_later(_SECONDS_WITHOUT_TIMER, self._set_all)

    def _set_all(self) -> None:
        unset, self.unset, self._due = self.unset, {}, False
        for limit, deadline in unset.items():
            limit.reschedule(deadline)


class Service:
    """One remote service. Redirects are never followed, so credentials stay with it."""

    def __init__(
        self,
        base_url: str,
        headers: Mapping[str, str],
        *,
        retry_for: float = 20,
        reply_timeout: float = 30,
        answers_promptly: bool = False,
        connect_timeout: float = CONNECT_SECONDS,
        max_wait: float = MAX_WAIT_SECONDS,
        on_throttle: Callable[[], None] = lambda: None,
    ) -> None:
        """One that `answers_promptly`, unlike a model, is down if its first reply outlasts `retry_for`."""
        self.base_url = base_url
        self._first_reply_timeout = max(retry_for, CONNECT_SECONDS + 1) if answers_promptly else None
        usual = {"User-Agent": "hango-eval", "Accept": "application/json", "Accept-Encoding": "identity"}
        self._headers = httpx.Headers({**usual, **headers})
        self._json_headers = httpx.Headers({**self._headers, "content-type": "application/json"})
        self._retries, self._reply_timeout = RetryPolicy(retry_for, max_wait), reply_timeout
        self._url = httpx.URL(base_url)
        self._root = self._url.raw_path.decode().removesuffix("/")
        self._transport = Transport(self._url, decompress=True, connect_timeout=connect_timeout)
        self._on_throttle = on_throttle
        self._timeouts, self._said_waiting = _Timeouts(), False
        self._path_that_worked: str | None = None

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        await self._transport.aclose()

    async def request(
        self, method: str, path: str, body: Any = None, headers: Mapping[str, str] | None = None
    ) -> Reply:
        """Send `body` as JSON, retrying transient faults. Any other reply is returned as it is."""
        return await self.retrying(f"{method} {path}", lambda: self.send(method, path, body, headers))

    async def send(
        self,
        method: str,
        path: str,
        body: Any = None,
        headers: Mapping[str, str] | None = None,
        *,
        is_transient: Callable[[Reply], bool] = lambda reply: reply.status in TRANSIENT_STATUSES,
    ) -> Reply:
        """One try, for use inside `retrying`."""
        sent_at = time.monotonic()
        first_timeout = None if self._retries.last_success else self._first_reply_timeout
        seconds = first_timeout or self._reply_timeout
        try:
            async with asyncio.timeout(None) as limit:
                self._timeouts.start(limit, seconds)
                response = await self.open(method, path, body, headers)
                reply = await self.read(response, sent_at)
        except CONNECTION_FAULTS as fault:
            cause = re.sub(r" ssl:(<.*?>|\w+)", "", str(fault)) or f"no reply in {seconds:g}s"
            silent = first_timeout and limit.expired() and not self._retries.last_success
            if silent or isinstance(fault, aiohttp.ClientConnectorCertificateError):
                raise ServiceDownError(f"{method} {path}: {redact(cause)}") from None
            raise TransientError(cause) from None
        finally:
            self._timeouts.unset.pop(limit, None)
        if is_transient(reply):
            throttled = reply.status == 429
            raise TransientError(reply.describe(), retry_after=reply.retry_after, throttled=throttled)
        self._retries.last_success = time.monotonic()
        if method == "GET" and not self._path_that_worked:
            self._path_that_worked = path
        return reply

    async def open(
        self, method: str, path: str, body: Any = None, headers: Mapping[str, str] | None = None
    ) -> httpx.Response:
        """One try whose body the caller streams and closes."""
        content = b"" if body is None else _encode_json(body).encode(errors="replace")
        target = _UNSAFE_IN_A_URL.sub(lambda found: quote(found[0]), self._root + path)
        # As a stream, for which httpx works out no Host or Content-Length: aiohttp adds both.
        request = httpx.Request(
            method,
            self._url,
            headers=self._json_headers if content else self._headers,
            stream=httpx.ByteStream(content),
            extensions={"target": target.encode()},
        )
        for name, value in (headers or {}).items():
            request.headers[name] = value
        return await self._transport.handle_async_request(request)

    async def read(self, response: httpx.Response, sent_at: float = 0) -> Reply:
        body = bytearray()
        try:
            async for chunk in chunks_of(response):
                body += chunk
                if len(body) > MAX_REPLY_MEGABYTES * jsonio.MEGABYTE:
                    path = response.request.extensions["target"].decode().partition("?")[0]
                    route = f"{response.request.method} {path}"
                    raise HttpError(f"{route}: the reply is over the limit of {MAX_REPLY_MEGABYTES} MB")
        except BaseException:
            await response.aclose()
            raise
        return Reply(response.status_code, response.headers, bytes(body), sent_at)

    async def retrying(self, route: str, one_try: Callable[[], Awaitable[Result]]) -> Result:
        """Repeat `one_try` while it raises TransientError, as the retry policy allows."""
        began = sent_at = time.monotonic()
        first_sent_at, throttled = None, False

        def note(error: TransientError, pause: float) -> None:
            nonlocal sent_at, first_sent_at, throttled
            if not error.throttled:
                first_sent_at = first_sent_at or sent_at
            elif not throttled:
                throttled = True
                self._on_throttle()
            now = time.monotonic()
            if now - max(began, self._retries.last_success) > _QUIET_SECONDS and not self._said_waiting:
                self._said_waiting = True
                # Without the reply's body, which may repeat the request.
                log.info("Waiting for %s: %s", self.base_url, re.sub(r"(?<=^HTTP \d{3}):.*", "", str(error)))
            log.debug("%s: %s; retrying in %.2fs", route, error, pause)
            sent_at = now + pause

        try:
            result = await self._retries.call(one_try, note)
        except TransientError as error:
            failure = ServiceDownError if await self._is_down(began) else HttpError
            raise failure(f"{route}: {redact(str(error))}") from None
        if isinstance(result, Reply):
            result.first_sent_at = first_sent_at
        return result

    async def _is_down(self, since: float) -> bool:
        recently = max(since, time.monotonic() - self._retries.retry_for / 2)
        if self._retries.last_success < recently and self._path_that_worked:
            # With nothing else in flight, one broken request looks like a dead service.
            with suppress(TransientError, HttpError, TimeoutError):
                await asyncio.wait_for(self.send("GET", self._path_that_worked), 2)
        return self._retries.last_success < recently
