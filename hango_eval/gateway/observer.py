"""Puts a target's attempts under watch, and keeps the ways by which their model calls reach us."""

import asyncio
import itertools
import json
import os
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager, nullcontext
from typing import TYPE_CHECKING

from hango_eval._util.redaction import brief
from hango_eval.errors import AttemptError
from hango_eval.gateway.switchboard import Switchboard
from hango_eval.gateway.watch import Door, Watch
from hango_eval.records.transcript import Observation, Transcript, Turn
from hango_eval.settings import Settings

if TYPE_CHECKING:
    from hango_eval._util.http import Reply
    from hango_eval.gateway.server import GatewayServer
    from hango_eval.gateway.tape import Tape
    from hango_eval.llm.client import OwnCall
    from hango_eval.suite.task import Task
    from hango_eval.targets import AttemptContext, Session, Target

_DOORS: dict[str, Door] = {"python": "worker", "command": "command", "chat": "client"}
_SECONDS_AFTER_GOING_ASTRAY = 5
"""For an agent to give up by itself. One that retries every error would go on until the timeout."""


class Gateway:
    def __init__(self, settings: Settings) -> None:
        self.settings, self.switchboard = settings, Switchboard()
        self.tapes: dict[str, Tape] = {}
        """By attempt, for those about to start that are to be recorded or replayed."""
        self.prices = dict(settings.price)
        self.models: dict[str, str] = {}
        """By task, the model that was seen to answer its agent."""
        self.server: GatewayServer | None = None
        self._doors: set[Door] = set()
        self._turns_at: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    def door(self, kind: str) -> Door | None:
        """How the calls of this kind of target are seen, if they are."""
        door = _DOORS.get(kind, "server" if self.settings.gateway else None)
        # The chat target knows its own calls.
        return None if door == "client" and not self.settings.replay else door

    def around(self, kind: str, target: "Target") -> "Target":
        if not (door := self.door(kind)):
            return target
        self._doors.add(door)
        return _WatchedTarget(target, door, self)

    async def start(self) -> None:
        if self._doors & {"command", "server"}:
            from hango_eval.gateway.server import GatewayServer

            self.server = GatewayServer(self.switchboard)
            if "command" in self._doors:
                await self.server.listen_for_commands()
            if "server" in self._doors and self.settings.gateway:
                await self.server.listen_for_servers(*self.settings.gateway)

    async def close(self) -> None:
        if self.server:
            await self.server.close()

    def in_order(self, attempts: list["Task"]) -> list["Task"]:
        """Where a task's attempts may have to wait for each other, they are spread out."""
        if not self._doors & self.switchboard.tying_by_content:
            return attempts
        made = defaultdict[str, Iterator[int]](itertools.count)
        return sorted(attempts, key=lambda task: next(made[task.id]))

    def lock_for(self, door: Door, text: str) -> asyncio.Lock | None:
        """Where calls are tied by what they hold, two attempts must not be at the same input at once."""
        return self._turns_at[text] if door in self.switchboard.tying_by_content else None


class _WatchedTarget:
    def __init__(self, target: "Target", door: Door, gateway: Gateway) -> None:
        self._target, self._door, self._gateway = target, door, gateway

    def observes(self, task: "Task") -> frozenset[Observation]:
        return self._target.observes(task) | {"tools", "tokens", "cost"}

    async def close(self) -> None:
        await self._target.close()

    @asynccontextmanager
    async def open(self, attempt: "AttemptContext") -> AsyncIterator["Session"]:
        gateway, switchboard = self._gateway, self._gateway.switchboard
        watch = Watch(self._door, gateway.prices, gateway.tapes.pop(attempt.id, None))
        if gateway.server and self._door == "command":
            attempt.environment |= gateway.server.environment(attempt.id)
        elif self._door == "server":
            attempt.headers["traceparent"] = f"00-{attempt.id}-{os.urandom(8).hex()}-01"
        switchboard.watches[attempt.id] = watch
        try:
            with _intercepting(switchboard, attempt.id) if watch.tape else nullcontext():
                async with self._target.open(attempt) as session:
                    yield _WatchedSession(session, watch, gateway)
        finally:
            switchboard.forget(attempt.id)
        if watch.model:
            gateway.models.setdefault(attempt.task.id, brief(watch.model, 100))


@contextmanager
def _intercepting(switchboard: Switchboard, attempt_id: str) -> Iterator[None]:
    from hango_eval.llm.client import intercept

    token = intercept.set(_interceptor(switchboard, attempt_id))
    try:
        yield
    finally:
        intercept.reset(token)


class _WatchedSession:
    def __init__(self, session: "Session", watch: Watch, gateway: Gateway) -> None:
        self._session, self._watch, self._gateway = session, watch, gateway

    async def send(self, turn: Turn, seconds: float) -> None:
        if lock := self._gateway.lock_for(self._watch.door, turn.input):
            async with lock:
                return await self._send(turn, seconds)
        return await self._send(turn, seconds)

    async def _send(self, turn: Turn, seconds: float) -> None:
        with self._watch.step(turn):
            if not (tape := self._watch.tape):
                return await self._session.send(turn, seconds)
            try:
                async with asyncio.timeout(None) as limit:
                    now = asyncio.get_running_loop().time
                    tape.on_astray = lambda: limit.reschedule(now() + _SECONDS_AFTER_GOING_ASTRAY)
                    return await self._session.send(turn, seconds)
            except TimeoutError:
                raise AttemptError("the agent kept on after its replay had gone astray") from None
            finally:
                tape.on_astray = None

    async def read_files(self, transcript: Transcript) -> None:
        await self._session.read_files(transcript)


Send = Callable[[], Awaitable["Reply"]]


def _interceptor(
    switchboard: Switchboard, attempt_id: str
) -> Callable[["OwnCall", Send], Awaitable["Reply"]]:
    """For the calls that we make ourselves: the chat target's, the judge's and the simulated user's."""
    import httpx

    from hango_eval._util.http import Reply
    from hango_eval.gateway.calls import Answer, ModelCall

    async def intercept(own: "OwnCall", send: Send) -> Reply:
        role = "target" if own.role == "chat" else own.role
        call = ModelCall("POST", own.url, own.headers, json.dumps(own.body).encode(), role=role)
        call.format = own.format
        _, answer = switchboard.connect(call, attempt_id, "client")
        if answer:
            return Reply(answer.status, httpx.Headers(answer.headers), answer.body, time.monotonic())
        reply = await send()
        call.receive_whole(Answer(reply.status, {}, reply.body))
        return reply

    return intercept
