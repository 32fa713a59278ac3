"""The gateway of one run: it starts the entrances, and puts each target's attempts under watch."""

import asyncio
import itertools
import os
from collections import defaultdict
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import asynccontextmanager, nullcontext
from typing import TYPE_CHECKING

from hango_eval._util.log import log
from hango_eval._util.redaction import brief
from hango_eval.errors import AttemptError, RepeatAttemptError
from hango_eval.gateway import routes
from hango_eval.gateway.observer import Observer
from hango_eval.gateway.own_calls import routing_own_calls
from hango_eval.gateway.router import CallRouter, CaptureMode, OpenAttempt
from hango_eval.gateway.worker_calls import WorkerEntrance
from hango_eval.records.transcript import Observation, Step, Transcript
from hango_eval.settings import Settings

if TYPE_CHECKING:
    from hango_eval.gateway.proxy.server import ForwardProxy
    from hango_eval.gateway.server import GatewayServer
    from hango_eval.suite.task import Task
    from hango_eval.targets import AttemptContext, Session, Target

_CAPTURE_MODES: dict[str, CaptureMode] = {"python": "worker", "command": "command", "chat": "client"}

HOW_TO_HAVE_IT_READ = "To have a model's host read, name it in OPENAI_BASE_URL or another address variable."


class Gateway:
    """The runner and `doctor` each make one, wrap their targets with `around`, and `start` it."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.prices = dict(settings.price)
        self.router = CallRouter(self.prices)
        self.worker_entrance = WorkerEntrance(self.router)
        self.worker_entrance.topics |= {
            "providers": lambda _: tuple(routes.providers()),
            "tool_host": self._note_tool_host,
            "child_variables": lambda child: self.variables_for(
                child["attempt"], "worker", child["environment"]
            ),
        }
        self.proxy: ForwardProxy | None = None
        """None until the agent starts a process."""
        self.tool_hosts: set[str] = set()
        """The hosts that the agent has contacted, and that are not known to be a model's."""
        self._server: GatewayServer | None = None
        self._models: dict[str, set[str]] = {}
        self._modes: set[CaptureMode] = set()
        self._input_locks: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    def capture_mode(self, kind: str) -> CaptureMode | None:
        """How the calls of this kind of target are seen, if they are."""
        mode = _CAPTURE_MODES.get(kind, "server" if self.settings.gateway else None)
        # The chat target knows its own calls, so only replay needs them to pass through here.
        return None if mode == "client" and not self.settings.replay else mode

    def around(self, kind: str, target: "Target") -> "Target":
        mode = self.capture_mode(kind)
        if not mode:
            return target
        self._modes.add(mode)
        return _WatchedTarget(target, mode, self)

    async def start(self) -> None:
        if "server" in self._modes and self.settings.gateway:
            from hango_eval.gateway.server import GatewayServer

            self._server = GatewayServer(self.router)
            await self._server.listen(*self.settings.gateway)

    async def close(self) -> None:
        await self.worker_entrance.close()
        if self.proxy:
            await self.proxy.close()
        if self._server:
            await self._server.close()

    def variables_for(
        self, attempt_id: str | None, mode: CaptureMode, environment: Mapping[str, str]
    ) -> dict[str, str]:
        """What to add to the `environment` of a new process, so that its calls are seen."""
        if not self.proxy:
            from hango_eval.gateway.proxy.server import ForwardProxy

            self.proxy = ForwardProxy(self.router, self._note_tool_host)
        return self.proxy.variables_for(attempt_id, mode, environment)

    def _note_tool_host(self, host: str) -> None:
        if host not in self.tool_hosts:
            self.tool_hosts.add(host)
            log.debug(
                "%s is taken for a tool's host, so its traffic is not read. %s", host, HOW_TO_HAVE_IT_READ
            )

    def note_models(self, task_id: str, models: set[str]) -> None:
        self._models.setdefault(task_id, set()).update(models)

    def models_of(self, task_id: str) -> str | None:
        """The names of the models that were seen to answer the task's agent."""
        return brief(", ".join(sorted(self._models.get(task_id, ()))), 300) or None

    def in_order(self, attempts: list["Task"]) -> list["Task"]:
        """Where a task's attempts may have to wait for each other, spread them out."""
        if not self._modes & self.router.attributing_by_content:
            return attempts
        made = defaultdict[str, Iterator[int]](itertools.count)
        return sorted(attempts, key=lambda task: next(made[task.id]))

    def lock_for(self, mode: CaptureMode, text: str) -> asyncio.Lock | None:
        """Where calls are attributed by content, two attempts must not be at the same input at once."""
        return self._input_locks[text] if mode in self.router.attributing_by_content else None


class _WatchedTarget:
    """A target whose attempts are open in the router for as long as they run."""

    def __init__(self, target: "Target", mode: CaptureMode, gateway: Gateway) -> None:
        self._target = target
        self._mode = mode
        self._gateway = gateway

    def observes(self, task: "Task") -> frozenset[Observation]:
        return self._target.observes(task) | {"tools", "tokens", "cost"}

    async def close(self) -> None:
        await self._target.close()

    @asynccontextmanager
    async def open(self, attempt: "AttemptContext") -> AsyncIterator["Session"]:
        gateway = self._gateway
        router = gateway.router
        observer = Observer(gateway.prices, gateway.settings.timeout, amends_steps=self._mode != "client")
        before = [handler for handler in attempt.handlers if handler.is_before_observer]
        after = [handler for handler in attempt.handlers if not handler.is_before_observer]
        opened = OpenAttempt(self._mode, observer, [*before, observer, *after], attempt.is_replayed)
        router.attempts[attempt.id] = opened
        if self._mode == "command":
            attempt.environment |= gateway.variables_for(
                attempt.id, "command", os.environ | attempt.environment
            )
        elif self._mode == "server":
            attempt.headers["traceparent"] = f"00-{attempt.id}-{os.urandom(8).hex()}-01"
        try:
            with routing_own_calls(router, attempt.id) if after else nullcontext():
                async with self._target.open(attempt) as session:
                    yield _WatchedSession(session, attempt, gateway)
        finally:
            router.close(attempt.id)
        if observer.models:
            gateway.note_models(attempt.task.id, observer.models)


class _WatchedSession:
    """A session that tells its attempt's handlers where each step begins and ends."""

    def __init__(self, session: "Session", attempt: "AttemptContext", gateway: Gateway) -> None:
        self._session = session
        self._context = attempt
        self._attempt = gateway.router.attempts[attempt.id]
        self._gateway = gateway

    async def send(self, step: Step, seconds: float) -> None:
        lock = self._gateway.lock_for(self._attempt.mode, step.input)
        async with lock or nullcontext():
            for handler in self._attempt.handlers:
                handler.begin_step(step)
            try:
                await self._session.send(step, seconds)
            except AttemptError:
                self._repeat_if_spoiled(step)
                raise
            else:
                self._repeat_if_spoiled(step)
                if not lock and self._was_confused_with_another():
                    raise RepeatAttemptError
            finally:
                # What a step spent counts even if it raised.
                for handler in reversed(self._attempt.handlers):
                    handler.end_step(step)

    def _repeat_if_spoiled(self, step: Step) -> None:
        proxy = self._gateway.proxy
        if proxy and proxy.retreats.must_repeat(self._context.id, step):
            raise RepeatAttemptError

    def _was_confused_with_another(self) -> bool:
        """Until a worker's first call without an attempt, we do not know to keep equal inputs apart."""
        is_judged_on_calls = any(
            check.needs in ("tools", "tokens", "cost") for check in self._context.task.checks
        )
        is_confused = self._attempt.mode == "worker" and self._attempt.observer.has_unattributed_call
        return is_confused and is_judged_on_calls

    async def read_files(self, transcript: Transcript) -> None:
        await self._session.read_files(transcript)
