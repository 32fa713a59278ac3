"""Waiting for a run. Its event stream only says when to look; the state comes from the run itself."""

import asyncio
import math
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import aclosing
from typing import Literal

import httpx
from httpx_sse import EventSource, ServerSentEvent

from hango_eval._util import jsonio
from hango_eval._util.http import HttpError, Service, chunks_of
from hango_eval._util.log import log
from hango_eval._util.transport import CONNECTION_FAULTS
from hango_eval.errors import AttemptError
from hango_eval.targets.server import Run

MAX_EVENT_MEGABYTES = 16
MAX_QUEUE_MINUTES = 30

# A stream may stay silent about the end, so the run is also read this often, then less often.
_FIRST_LOOK_SECONDS = 2.0
_LAST_LOOK_SECONDS = 10.0
# A stream begins with the run's past events. One that comes this soon says nothing of when it happened.
_CATCHING_UP_SECONDS = 0.05
_STREAM_HEADERS = httpx.Headers({"content-type": "text/event-stream"})

News = Literal["started", "ended"] | None
"""What an event says about the run."""


class StreamError(AttemptError):
    """The stream is of no use just now. The run can still be polled."""

    def __init__(self, cause: str, pause: float = 0) -> None:
        super().__init__(cause)
        self.pause = pause


class _Metered(httpx.AsyncByteStream):
    """Refuses an event that never ends, which the decoder would buffer for ever."""

    def __init__(self, source: httpx.Response) -> None:
        self._source = source
        self.pending = 0

    async def __aiter__(self) -> AsyncIterator[bytes]:
        async for chunk in chunks_of(self._source):
            # Heartbeat comments end no event, but they are not buffered either.
            self.pending = 0 if chunk.endswith((b"\n\n", b"\r\n\r\n")) else self.pending + len(chunk)
            if self.pending > MAX_EVENT_MEGABYTES * jsonio.MEGABYTE:
                raise HttpError(f"an event in the run's stream is over the limit of {MAX_EVENT_MEGABYTES} MB")
            yield chunk


class EventStream:
    """Follows one run, and remembers the last event, so that a stream that is cut can be resumed."""

    def __init__(self, service: Service, path: str, news_in: Callable[[ServerSentEvent], News]) -> None:
        """With an empty `path` there is no stream, and the run is polled."""
        self._service = service
        self._path = path
        self._news_in = news_in
        self._last_id = ""
        self._listen_from = 0.0
        self._response: httpx.Response | None = None

    async def listen(self, run: Run) -> None:
        """Return once the end is announced, resuming after the last event seen. Call `close` after."""
        headers = {"Accept": "text/event-stream", "Cache-Control": "no-store"}
        if self._last_id and self._last_id.isprintable():
            headers["Last-Event-ID"] = self._last_id
        try:
            response = await self._service.open("GET", self._path, headers=headers)
            self._response = response
            if response.status_code != 200:
                reply = await self._service.read(response)
                raise StreamError(reply.describe(), reply.retry_after)
            metered = _Metered(response)
            opened_at = time.monotonic()
            stream = httpx.Response(200, headers=_STREAM_HEADERS, stream=metered)
            stream.encoding = "utf-8-sig"  # The standard lets a stream start with a byte-order mark.
            async with aclosing(EventSource(stream).aiter_sse()) as events:
                async for event in events:
                    metered.pending = 0
                    self._last_id = event.id or self._last_id
                    news = self._news_in(event)
                    if news == "ended":
                        return
                    if news == "started" and run.queued:
                        if (now := time.monotonic()) - opened_at > _CATCHING_UP_SECONDS:
                            run.seen(queued=True, at=now)
                        run.seen(queued=False, at=now)
        except CONNECTION_FAULTS as fault:
            raise StreamError(str(fault)) from None
        raise StreamError("the stream closed without announcing the run's end")

    async def close(self) -> None:
        if response := self._response:
            self._response = None
            await response.aclose()

    async def _announced(self, run: Run, seconds: float) -> bool:
        """Listen for up to `seconds`, and tell whether the end was announced."""
        try:
            async with asyncio.timeout(seconds):
                await self.listen(run)
        except TimeoutError:
            return False
        except StreamError as error:
            log.debug("GET %s: %s", self._path, error)
            self._listen_from = time.monotonic() + error.pause
            return False
        # If the run does not agree yet, the stream has no more to say.
        self._listen_from = time.monotonic() + _FIRST_LOOK_SECONDS
        return True

    async def follow(self, run: Run, refresh: Callable[[Run], Awaitable[None]], seconds: float) -> None:
        """Update `run` through `refresh` until it has ended, or has been out of the queue for `seconds`."""
        look_after = _FIRST_LOOK_SECONDS
        pause = 0.0
        sent_at = run.started_at
        seen_live = run.started_at
        while True:
            began = time.monotonic()
            # The moment when a run leaves the queue is known only as well as the last look.
            patience = min(_FIRST_LOOK_SECONDS, max(0.3, seconds / 20)) if run.queued else look_after
            patience = min(patience, _deadline(run, seconds) - began)
            try:
                listening = self._path and began >= self._listen_from
                announced = listening and await self._announced(run, patience)
                looked_at = time.monotonic()
                # Before closing: by now the stream has usually ended, so its connection is kept.
                await refresh(run)
            finally:
                await self.close()
            if run.state is not None:
                run.ended_at = looked_at if announced else time.monotonic()
                run.end_doubt = (began if announced else run.ended_at) - seen_live
                return
            if looked_at >= _deadline(run, seconds):
                return
            if run.queued and looked_at - sent_at > MAX_QUEUE_MINUTES * 60:
                raise AttemptError(
                    f"the run was still in the server's queue after {MAX_QUEUE_MINUTES} minutes"
                )
            seen_live = time.monotonic()
            if looked_at - began >= patience:
                # The stream was open and quiet, so it can be left to run for longer next time.
                look_after = min(max(patience * 2, _FIRST_LOOK_SECONDS), _LAST_LOOK_SECONDS)
                pause = 0
            await asyncio.sleep(min(pause, patience, _deadline(run, seconds) - seen_live))
            pause = min(pause * 1.5 + 0.02, 1)


def _deadline(run: Run, seconds: float) -> float:
    return math.inf if run.queued else run.started_at + run.queue_doubt + seconds
