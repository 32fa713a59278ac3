"""Waiting for a run. Its event stream only says when to look; the state comes from the run itself."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import aclosing

import httpx
from httpx_sse import EventSource, ServerSentEvent

from hango_eval._util import jsonio
from hango_eval._util.http import CONNECTION_FAULTS, HttpError, Service, chunks_of
from hango_eval._util.log import log
from hango_eval.errors import AttemptError
from hango_eval.targets.server import Run

MAX_EVENT_MEGABYTES = 16

# A stream may stay silent about the end, so the run is also read this often, then less often.
_FIRST_LOOK_SECONDS, _LAST_LOOK_SECONDS = 2.0, 10.0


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
    def __init__(self, service: Service, path: str, is_end: Callable[[ServerSentEvent], bool]) -> None:
        """With an empty `path` there is no stream, and the run is polled."""
        self._service, self._path, self._is_end = service, path, is_end
        self._last_id, self._listen_from = "", 0.0
        self._response: httpx.Response | None = None

    async def listen(self) -> None:
        """Return once the end is announced, resuming after the last event seen. Call `close` after."""
        headers = {"Accept": "text/event-stream", "Cache-Control": "no-store"}
        if self._last_id and self._last_id.isprintable():
            headers["Last-Event-ID"] = self._last_id
        try:
            response = self._response = await self._service.open("GET", self._path, headers=headers)
            if response.status_code != 200:
                reply = await self._service.read(response)
                raise StreamError(reply.describe(), reply.retry_after)
            metered = _Metered(response)
            source = EventSource(httpx.Response(200, headers=_STREAM_HEADERS, stream=metered))
            async with aclosing(source.aiter_sse()) as events:
                async for event in events:
                    metered.pending, self._last_id = 0, event.id or self._last_id
                    if self._is_end(event):
                        return
        except CONNECTION_FAULTS as fault:
            raise StreamError(str(fault)) from None
        raise StreamError("the stream closed without announcing the run's end")

    async def close(self) -> None:
        if response := self._response:
            self._response = None
            await response.aclose()

    async def _announced(self, seconds: float) -> bool:
        try:
            async with asyncio.timeout(seconds):
                await self.listen()
        except TimeoutError:
            return False
        except StreamError as error:
            log.debug("GET %s: %s", self._path, error)
            self._listen_from = time.monotonic() + error.pause
            return False
        # If the run does not agree yet, the stream has no more to say.
        self._listen_from = time.monotonic() + _FIRST_LOOK_SECONDS
        return True

    async def follow(self, run: Run, refresh: Callable[[Run], Awaitable[None]], deadline: float) -> None:
        """Update `run` through `refresh` until it has ended or the deadline has passed."""
        look_after, pause, seen_live = _FIRST_LOOK_SECONDS, 0.0, run.started_at
        while True:
            began = time.monotonic()
            try:
                listening = self._path and began >= self._listen_from
                announced = listening and await self._announced(min(look_after, deadline - began))
                looked_at = time.monotonic()
                # Before closing: by now the stream has usually ended, so its connection is kept.
                await refresh(run)
            finally:
                await self.close()
            if run.state is not None:
                run.ended_at = looked_at if announced else time.monotonic()
                run.end_doubt = (began if announced else run.ended_at) - seen_live
                return
            if looked_at >= deadline:
                return
            seen_live = time.monotonic()
            if looked_at - began >= look_after:
                look_after, pause = min(look_after * 2, _LAST_LOOK_SECONDS), 0
            await asyncio.sleep(min(pause, deadline - seen_live))
            pause = min(pause * 1.5 + 0.02, 1)


# The standard lets a stream start with a byte-order mark.
_STREAM_HEADERS = httpx.Headers({"content-type": "text/event-stream; charset=utf-8-sig"})
