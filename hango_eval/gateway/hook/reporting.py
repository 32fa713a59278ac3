"""One request, as the hook tells the gate of it: first the request, then each piece of the reply."""

import asyncio
import functools
import itertools
import os
import sys
import threading
import time
from collections.abc import Awaitable, Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any, NamedTuple
from urllib.parse import urlsplit
from weakref import WeakSet

from hango_eval.errors import AttemptError
from hango_eval.gateway import routes
from hango_eval.worker.inside import link

gate_threads: "WeakSet[threading.Thread]" = WeakSet()
"""Where the agent shares the gate's process. What they send is the gate's own."""

_numbers = itertools.count()
_sending: ContextVar[bool] = ContextVar("sending", default=False)
"""Clients are built on one another, and only the outermost reports a call."""
_providers: routes.Providers | None = None
_tool_hosts: set[str] = set()


def wrap(owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
    """Replace a method with `wrapper`, which gets the original first."""
    if not hasattr(owner, name):
        library = owner.__module__.partition(".")[0]
        raise AttemptError(
            f"hango-eval cannot watch model calls through this version of {library}, which has no "
            f"{owner.__name__}.{name}. Upgrade hango-eval, or pin an earlier {library}."
        )
    original = getattr(owner, name)

    @functools.wraps(original)
    def wrapped(*arguments: Any, **options: Any) -> Any:
        return wrapper(original, *arguments, **options)

    setattr(owner, name, wrapped)


def as_text(value: object) -> str:
    """Some clients keep a header's name or value as bytes."""
    return value.decode(routes.AS_TEXT) if isinstance(value, bytes) else str(value)


def for_another_body(headers: Iterable[tuple[Any, Any]]) -> dict[Any, Any]:
    """A request's headers, less those that describe how its own body was packed."""
    packing = ("content-length", "content-encoding")
    return {name: value for name, value in headers if as_text(name).lower() not in packing}


def _is_set(limit: object) -> bool:
    """Clients say "no limit" with None, 0 or a marker of their own."""
    return isinstance(limit, int | float) and limit > 0


class Limits(NamedTuple):
    """A client's timeouts in seconds, and the size of its pool. A replay has to respect them."""

    read: Any = None
    timed_out: Callable[[], Exception] = TimeoutError
    """Makes the error that the client raises when `read` has passed."""
    connect: Any = None
    write: Any = None
    pool: Any = None
    pool_size: Any = None

    def tight(self) -> dict[str, object]:
        """The limits that a healthy provider could trip. A change to a generous one costs no live run."""
        timeouts = {"connect": self.connect, "write": self.write, "pool": self.pool}
        tight = {f"{name} timeout": value for name, value in timeouts.items() if _is_set(value) and value < 1}
        if _is_set(self.pool_size) and self.pool_size < 10:
            tight["pool size"] = self.pool_size
        return tight


class RawAnswer(NamedTuple):
    """A whole reply that the gate gives in the provider's place."""

    status: int
    headers: dict[str, str]
    body: bytes
    seconds: float = 0
    """How long the recorded reply took to arrive, once it had begun."""

    def as_http(self) -> bytes:
        headers = self.headers | {"content-length": str(len(self.body))}
        lines = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
        return f"HTTP/1.1 {self.status} -\r\n{lines}connection: close\r\n\r\n".encode() + self.body


class HookedCall:
    """One request, as the gate is told of it. `worker_calls` has the other side of this talk."""

    def __init__(self, request: dict[str, Any], timed_out: Callable[[], Exception], *, keyless: bool) -> None:
        self._timed_out = timed_out
        self._id = f"{os.getpid()}.{next(_numbers)}"
        self._keyless = keyless
        self._is_reporting = False
        caller = link.caller.get()
        role: str | None = None
        if caller:
            role = caller.role
        elif link.loading:
            role = "import"
        sender = {"id": self._id, "attempt": caller and caller.attempt, "role": role}
        self._asked = link.ask("model_call", request | sender)

    def answer(self, send_held: Callable[[bytes], object]) -> RawAnswer | None:
        """What the gate says in the provider's place. None if the call is to be made.

        Before it answers, the gate may have the request sent with other bodies. `send_held` does that, and
        reads the reply to its end.
        """
        while (body := self._body_to_send()) is not None:
            with self._holding():
                send_held(body)
        answer = self._final_answer()
        if answer and answer.seconds:
            time.sleep(answer.seconds)
        return answer

    async def answer_async(self, send_held: Callable[[bytes], Awaitable[object]]) -> RawAnswer | None:
        try:
            while True:
                with suppress(RuntimeError):  # Under trio there is no such loop, and the short wait blocks.
                    await asyncio.wrap_future(self._asked, loop=asyncio.get_running_loop())
                body = self._body_to_send()
                if body is None:
                    break
                with self._holding():
                    await send_held(body)
        except asyncio.CancelledError:
            link.notify("model_cancelled", {"id": self._id})
            raise
        answer = self._final_answer()
        if answer and answer.seconds:
            try:
                await asyncio.sleep(answer.seconds)
            except RuntimeError:
                await sys.modules["trio"].sleep(answer.seconds)
        return answer

    def _body_to_send(self) -> bytes | None:
        said = self._asked.result()
        return said["send"].encode(routes.AS_TEXT) if isinstance(said, dict) and "send" in said else None

    @contextmanager
    def _holding(self) -> Iterator[None]:
        self._is_reporting = True
        try:
            with suppress(Exception), self.sending():  # The gate is told of a failure, and answers for it.
                yield
        finally:
            self.tell(end=True)
            self._asked = link.ask("model_next", {"id": self._id})

    def _final_answer(self) -> RawAnswer | None:
        said = self._asked.result()
        if isinstance(said, dict):
            if "timed_out" in said:
                raise self._timed_out()
            return RawAnswer(**said | {"body": said["body"].encode(routes.AS_TEXT)})
        if self._keyless:
            return RawAnswer(401, {}, b"")
        if said is None and link.caller.get():  # The run is over, and this thread has outlived its attempt.
            return RawAnswer(400, {}, b"")
        self._is_reporting = said is True
        return None

    def tell(self, **news: Any) -> None:
        if self._is_reporting:
            self._is_reporting = "end" not in news
            link.notify("model_reply", {"id": self._id, **news})

    def begin_reply(self, status: int, headers: Iterable[tuple[str, str]], *, chunked: bool = False) -> None:
        """With `chunked`, the data that follows still has the framing of HTTP's chunks."""
        kept = {name.lower(): value for name, value in headers if name.lower() != "set-cookie"}
        self.tell(status=status, headers=kept, chunked=chunked)

    def copy(self, data: bytes) -> bytes:
        self.tell(data=data.decode(routes.AS_TEXT))
        return data

    @contextmanager
    def reporting_errors(self) -> Iterator[None]:
        try:
            yield
        except asyncio.CancelledError:
            self.tell(end=False)
            raise
        except Exception as error:
            self.tell(end=True, error=f"{type(error).__name__}: {error}")
            raise

    @contextmanager
    def sending(self) -> Iterator[None]:
        token = _sending.set(True)
        try:
            with self.reporting_errors():
                yield
        finally:
            _sending.reset(token)


def known_providers() -> routes.Providers:
    """The formats know them, and cannot be imported here. So the gate is asked, at the first request."""
    global _providers
    if not _providers and (fields := link.ask("providers", None).result()):
        _providers = routes.Providers(*fields)
    return _providers or routes.NO_PROVIDERS


def _as_bytes(body: Any) -> bytes | None:
    """None for a body that can be read only once."""
    if isinstance(body, str):
        return body.encode()
    if isinstance(body, bytes | bytearray):
        return bytes(body)
    with suppress(AttributeError, OSError):
        start = body.tell()
        content = body.read()
        body.seek(start)
        return _as_bytes(content)
    return None


def _note_tool_host(url: str, providers: routes.Providers) -> None:
    with suppress(ValueError):
        parts = urlsplit(url)
        host = parts.netloc.rpartition("@")[2]
        if host not in _tool_hosts and not link.loading and not providers.lists(parts.hostname or ""):
            _tool_hosts.add(host)
            link.notify("tool_host", host)


def begin(
    method: str,
    url: str,
    headers: Iterable[tuple[Any, Any]],
    body: object = None,
    limits: Limits | None = None,
) -> HookedCall | None:
    """None for a request that has nothing to do with a model."""
    if _sending.get() or threading.current_thread() in gate_threads:
        return None
    named = {as_text(name).lower(): as_text(value) for name, value in headers}
    providers = known_providers()
    at_provider = providers.at_provider(url, os.environ)
    if not at_provider and not providers.may_be_a_call(method, url, named):
        _note_tool_host(url, providers)
        return None
    content = _as_bytes(body)
    limits = limits or Limits()
    request = {
        "method": method,
        "url": url,
        "headers": named,
        "body": None if content is None else content.decode(routes.AS_TEXT),
        "at_provider": at_provider,
        "timeout": limits.read if _is_set(limits.read) else None,
        "connection_settings": limits.tight(),
    }
    return HookedCall(request, limits.timed_out, keyless=routes.is_keyless(url, named))
