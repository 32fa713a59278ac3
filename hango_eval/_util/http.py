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
_PROBE_SECONDS = 2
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
    """A whole reply, with the times that tell when the request may have taken effect."""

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
        gist = excerpt(text)
        return f"HTTP {self.status}" + (f": {gist}" if gist else "")


def chunks_of(response: httpx.Response) -> AsyncIterable[bytes]:
    """The body, which the transport has decompressed."""
    return cast(httpx.AsyncByteStream, response.stream)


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
        """One that `answers_promptly`, unlike a model, is down once it has been silent for `retry_for`."""
        self.base_url = base_url
        self.last_headers = httpx.Headers()
        """Those of the latest reply that was not a passing fault."""
        self._longest_silence = max(retry_for, CONNECT_SECONDS + 1) if answers_promptly else None
        usual = {"User-Agent": "hango-eval", "Accept": "application/json", "Accept-Encoding": "identity"}
        self._headers = httpx.Headers({**usual, **headers})
        self._json_headers = httpx.Headers({**self._headers, "content-type": "application/json"})
        self._retries = RetryPolicy(retry_for, max_wait)
        self._reply_timeout = reply_timeout
        if self._longest_silence:
            self._reply_timeout = max(reply_timeout, self._longest_silence + 2 * _PROBE_SECONDS)
        self._url = httpx.URL(base_url)
        self._root = self._url.raw_path.decode().removesuffix("/")
        self._transport = Transport(self._url, decompress=True, connect_timeout=connect_timeout)
        self._on_throttle = on_throttle
        self._said_waiting = False
        self._unanswered: dict[asyncio.Timeout, float] = {}
        """When each request that awaits its reply was sent, oldest first."""
        self._watchdog: asyncio.Task[None] | None = None
        self._hung_at = 0.0
        self._path_that_worked: str | None = None

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        if self._watchdog:
            self._watchdog.cancel()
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
        if self._longest_silence and not self._watchdog:
            self._watchdog = asyncio.create_task(self._watch_for_silence(self._longest_silence))
        seconds = self._reply_timeout
        try:
            async with asyncio.timeout(seconds) as limit:
                self._unanswered[limit] = sent_at
                response = await self.open(method, path, body, headers)
                reply = await self.read(response, sent_at)
        except CONNECTION_FAULTS as fault:
            hung = limit.expired() and self._hung_at >= sent_at
            waited = self._longest_silence if hung else seconds
            cause = re.sub(r" ssl:(<.*?>|\w+)", "", str(fault)) or f"no reply in {waited:g}s"
            if hung or isinstance(fault, aiohttp.ClientConnectorCertificateError):
                raise ServiceDownError(f"{method} {path}: {redact(cause)}") from None
            raise TransientError(cause) from None
        finally:
            del self._unanswered[limit]
        if is_transient(reply):
            throttled = reply.status == 429
            raise TransientError(reply.describe(), retry_after=reply.retry_after, throttled=throttled)
        self._retries.last_success = time.monotonic()
        self.last_headers = reply.headers
        if method == "GET" and not self._path_that_worked:
            self._path_that_worked = path
        return reply

    async def _watch_for_silence(self, seconds: float) -> None:
        """End every request once the service has answered nothing for `seconds`, and fails a probe too.

        Otherwise each would wait out its own time limit, and then that of its retry.
        """
        while True:
            now = time.monotonic()
            oldest = next(iter(self._unanswered.values()), now)
            silent_since = max(oldest, self._retries.last_success)
            if now < silent_since + seconds:
                await asyncio.sleep(silent_since + seconds - now)
                continue
            await self._probe()
            if self._retries.last_success <= silent_since:
                self._hung_at = time.monotonic()
                for limit in self._unanswered:
                    if not limit.expired():
                        limit.reschedule(0)
                await asyncio.sleep(_PROBE_SECONDS)

    async def _probe(self) -> None:
        """Repeat a request that once worked, since one broken route can look like a dead service."""
        if self._path_that_worked:
            with suppress(TransientError, HttpError, TimeoutError):
                await asyncio.wait_for(self.send("GET", self._path_that_worked), _PROBE_SECONDS)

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
        """The whole of a response from `open`."""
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
        began = time.monotonic()
        sent_at = began
        first_sent_at = None
        throttled = False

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
        if self._retries.last_success < recently:
            await self._probe()
        return self._retries.last_success < recently
