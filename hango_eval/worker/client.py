"""One worker, as the gate sees it: requests go out in batches, and each comes back as a future."""

import asyncio
import functools
import itertools
import json
import os
import pickle
import threading
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from hango_eval._util import children
from hango_eval._util.jsonio import MEGABYTE
from hango_eval.worker.inside import link
from hango_eval.worker.references import LiveReference

Handlers = Mapping[str, Callable[[Any], Any]]
"""What answers each topic of `link.notify` and `link.ask`. A handler may return a future of its answer."""

_SCRIPT = Path(__file__).parent / "inside" / "main.py"
_MAX_MESSAGE_MEGABYTES = 256


class Worker:
    """The requests and replies of one worker. Subclasses carry them to a process or to a thread."""

    def __init__(self, handlers: Handlers) -> None:
        self._handlers = handlers
        self._loop = asyncio.get_running_loop()
        self._numbers = itertools.count(1)
        self._batch: list[tuple[str, int, dict[str, Any]]] = []
        self._waiting: dict[int, asyncio.Future[Any]] = {}
        self.ending: str | None = None
        """How it ended, once it has."""
        self.launched: asyncio.Future[None] = self._loop.create_future()
        """Done once its first requests are on their way."""
        self.retired = False
        """It takes no new attempt, and ends with its last."""
        self.leases = 0
        """How many attempts are in it."""
        self.started = 0
        """How many calls it has been sent."""
        self.running = 0
        """How many of those have not returned, abandoned ones included."""
        self.described: set[str] = set()
        """The tasks whose keys it has been sent."""

    @property
    def is_usable(self) -> bool:
        """Whether it can take a new attempt."""
        return not self.retired and not self.ending

    @property
    def was_used(self) -> bool:
        return bool(self.started or self.leases)

    def request(self, operation: str, fields: dict[str, Any]) -> tuple[int, asyncio.Future[Any]]:
        """The request's number, and its reply, which is None if the worker ends first."""
        number = next(self._numbers)
        reply = self._loop.create_future()
        if self.ending:
            reply.set_result(None)
        else:
            self._waiting[number] = reply
            self.tell(operation, fields, number)
        return number, reply

    def tell(self, operation: str, fields: dict[str, Any], number: int = 0) -> None:
        """Queue a message. All that is queued in one pass of the event loop is sent as one batch."""
        if not self._batch:
            self._loop.call_soon(self._flush)
        self._batch.append((operation, number, fields))

    def _flush(self) -> None:
        batch = self._batch
        self._batch = []
        if not self.ending:
            self._transmit(batch)
        if not self.launched.done():
            self.launched.set_result(None)

    def _dispatch(self, messages: list[Any]) -> None:
        for topic, number, payload in messages:
            if topic != "reply":
                self._handle(topic, number, payload)
            elif (reply := self._waiting.pop(number, None)) and not reply.done():
                reply.set_result(payload)

    def _handle(self, topic: str, number: int | None, payload: Any) -> None:
        answer = None
        try:
            if handler := self._handlers.get(topic):
                answer = handler(payload)
        finally:
            # The worker waits for an answer to each numbered message, even if the handler raised.
            if number is not None:
                self._answer(number, answer)

    def _answer(self, number: int, answer: Any) -> None:
        if not isinstance(answer, asyncio.Future):
            self.tell("answer", {"answer": answer}, number)
        elif not answer.done():
            answer.add_done_callback(functools.partial(self._answer, number))
        elif answer.cancelled() or answer.exception():
            self._answer(number, None)
        else:
            self._answer(number, answer.result())

    def _end(self, ending: str) -> None:
        self.ending = self.ending or ending
        waiting = self._waiting
        self._waiting = {}
        for reply in waiting.values():
            if not reply.done():
                reply.set_result(None)

    def abandon(self) -> None:
        """Give up on a worker that is stuck, so that nothing waits for it any longer."""
        self._end("was stuck")

    async def start(self) -> None:
        """Start the worker. Raises OSError if that cannot be done."""
        raise NotImplementedError

    def _transmit(self, batch: list[Any]) -> None:
        raise NotImplementedError

    async def close(self, within: float) -> None:
        """Let it end by itself, so that its `atexit` functions run, but kill it after `within` seconds."""
        raise NotImplementedError


class WorkerProcess(Worker):
    """A child process that runs `inside/main.py` under the user's interpreter."""

    def __init__(self, handlers: Handlers, python: str, *, private: bool) -> None:
        """If it serves a `private` task, anything that it prints may be that task's."""
        super().__init__(handlers)
        self._python = python
        self._show = functools.partial(children.show, only_log=private)
        self._lines = children.Lines(self._read)
        self._child: children.Child | None = None

    async def start(self) -> None:
        command = self._python, "-u", str(_SCRIPT)
        self._child = await children.Child(self._feed, self._show).start(command, os.environ)
        self._child.ended.add_done_callback(lambda ended: self._end(children.describe_exit(ended.result())))

    def _feed(self, data: bytes) -> None:
        self._lines.feed(data)
        if len(self._lines) > _MAX_MESSAGE_MEGABYTES * MEGABYTE and self._child:
            self._lines.discard()
            self._end(f"returned more than the limit of {_MAX_MESSAGE_MEGABYTES} MB")
            self._child.kill()

    def abandon(self) -> None:
        super().abandon()
        if self._child and not self._child.has_exited:
            self._child.kill()

    def _read(self, lines: bytes) -> None:
        for line in lines.split(b"\n"):
            if line.startswith(b'[["'):
                self._dispatch(json.loads(line))
            elif line and not self.ending:  # What the interpreter printed as it started.
                self._show(line)

    def _transmit(self, batch: list[Any]) -> None:
        if self._child and not self._child.stdin.is_closing():
            self._child.stdin.write(pickle.dumps(batch, protocol=5))

    async def close(self, within: float) -> None:
        if self._child:
            self._transmit([])  # An empty batch tells the worker to exit.
            self._child.stdin.close()
            await self._child.end(within)
        self._end("was stopped")


class WorkerThread(Worker):
    """A worker in the gate's own process, for tasks whose functions were passed in as callables.

    A thread cannot be killed, so a call that hangs in it can only be abandoned.
    """

    def __init__(self, handlers: Handlers, references: Iterable[str]) -> None:
        from hango_eval.worker.inside.server import WorkerServer

        super().__init__(handlers)
        self._channel = link.Channel(self._write)
        live = {str(each): each.value for each in references if isinstance(each, LiveReference)}
        self._server = WorkerServer(self._channel, live)

    async def start(self) -> None:
        from hango_eval.gateway import hook

        hook.install(in_the_gate=True)
        link.channel = self._channel
        threading.Thread(target=self._server.serve, daemon=True).start()

    def _write(self, line: bytes) -> None:
        if not self.ending:
            self._loop.call_soon_threadsafe(self._dispatch, json.loads(line))

    def _transmit(self, batch: list[Any]) -> None:
        self._server.receive(batch)

    async def close(self, within: float) -> None:
        self._end("was stopped")
        self._server.stop()
        if link.channel is self._channel:
            link.channel = None
