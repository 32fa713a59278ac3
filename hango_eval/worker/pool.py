"""Which worker an attempt runs in, and who is to blame when one dies or hangs.

Attempts share one worker, so an agent is imported once. If that worker dies or is stuck, nobody can tell
which of the attempts in it was the cause. Each is made again apart, in a worker that it has to itself, and
only what goes wrong there counts against it.
"""

import asyncio
import sys
import time
from collections.abc import Awaitable, Callable, Iterable, Mapping
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, Self, TypeVar, get_args

from hango_eval._util import redaction
from hango_eval._util.blocking import run_blocking
from hango_eval._util.log import log
from hango_eval.errors import MissingSettingError, NoVerdictError, UsageError
from hango_eval.worker.client import Worker, WorkerProcess, WorkerThread
from hango_eval.worker.inside.link import Role
from hango_eval.worker.references import LiveReference, Use

if TYPE_CHECKING:
    from hango_eval.suite.task import Task
    from hango_eval.targets.base import AttemptContext
    from hango_eval.worker.inside.failures import Kind

_MOST_APART = 4
"""Each worker holds a copy of the agent, which can take hundreds of megabytes."""
_LEAST_SECONDS_TO_IMPORT = 120
_SECONDS_TO_ANSWER_A_STOP = 2.5
_SECONDS_TO_EXIT = 5
_HARMLESS_STALL = 0.1
"""The share of a call's time that others may hold up before its running out of time is not its own doing."""


Result = TypeVar("Result")

current_lease: ContextVar["Lease"] = ContextVar("current_lease")
"""Through which an attempt's target, setup and checks call their functions."""


class UserCodeError(Exception):
    """A task's own code raised, or ended its process. The message says which."""

    def __init__(self, summary: str, kind: "Kind | None") -> None:
        """`kind` is None if the process ended."""
        super().__init__(summary)
        self.kind = kind


class DisturbedError(BaseException):
    """The attempt's worker died or was held up, perhaps by another attempt. Make it again, apart.

    Like a cancellation, it must pass through all that handles an attempt's errors.
    """


@dataclass(eq=False)
class _Host:
    """A worker and what is going on in it."""

    worker: Worker
    loaded: "asyncio.Task[None]"
    leases: int = 0
    running: int = 0
    """Calls that have not returned, abandoned ones too."""
    started: int = 0
    tasks: set[str] = field(default_factory=set)
    retired: bool = False
    """It takes no new attempt, and ends with its last."""
    killed: bool = False


def _description(task: "Task") -> SimpleNamespace:
    keys = task.model_dump(by_alias=True, mode="json", fallback=str, warnings=False)
    for name in ("steps", "checks"):
        keys[name] = keys[name] and [SimpleNamespace(**item) for item in keys[name]]
    file = task.file and str(task.file)
    derived = {
        "file": file,
        "folder": task.folder,
        "model": task.model,
        "placeholders": sorted(task.placeholders),
    }
    return SimpleNamespace(**keys | derived)


class Workers:
    """The workers of one run."""

    def __init__(
        self,
        tasks: Iterable["Task"],
        python: str | None,
        timeout: float,
        roles: tuple[Role, ...] = get_args(Role),
    ) -> None:
        self.handlers: dict[str, Callable[[Any], Any]] = {"environment": redaction.register_environment}
        self.environment: dict[str, str] = {}
        """Variables for the workers, besides the gate's own."""
        self._takes: dict[str, list[str]] = {}
        self.python, self._seconds_to_import = (
            python or sys.executable,
            max(timeout, _LEAST_SECONDS_TO_IMPORT),
        )
        # By whether they are for the caller's own process.
        self._uses: dict[bool, dict[Use, str]] = {}
        self._is_live: dict[str, bool] = {}
        for task in tasks:
            if uses := [use for use in task.functions if use.role in roles]:
                live = self._is_live[task.id] = any(isinstance(use.reference, LiveReference) for use in uses)
                self._uses.setdefault(live, {}).update(dict.fromkeys(uses, task.source))
        self._shared: dict[bool, _Host] = {}
        self._spare: dict[bool, list[_Host]] = {True: [], False: []}
        self._hosts: set[_Host] = set()
        self._closing: set[asyncio.Task[None]] = set()
        self._room_apart = asyncio.Semaphore(_MOST_APART)
        self._troublemakers: set[str] = set()
        self._warned = False

    async def __aenter__(self) -> Self:
        """Import all that the tasks name. Raises UsageError, so that a fault in it costs no attempt."""
        try:
            for live in self._uses:
                self._shared[live] = self._new_host(live)
                await asyncio.shield(self._shared[live].loaded)
        except BaseException:
            await self.__aexit__()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        for host in list(self._hosts):
            self._close(host)
        await asyncio.gather(*self._closing)

    async def undisturbed(
        self,
        new_attempt: Callable[[], "AttemptContext"],
        run: Callable[["AttemptContext"], Awaitable[Result]],
    ) -> Result:
        """`run` a new attempt with its `current_lease` set, and another apart if that one is disturbed."""
        attempt = new_attempt()
        if attempt.task.id not in self._is_live:
            return await run(attempt)
        with suppress(DisturbedError), Lease(self, attempt, apart=attempt.task.id in self._troublemakers):
            return await run(attempt)
        log.debug("%s: its worker died or was held up, so the attempt is made again apart", attempt.task.id)
        if not self._warned:
            self._warned = True
            log.warning(
                "a task's Python code crashed or blocked the process that attempts share; "
                "those in flight are made again, apart"
            )
        with Lease(self, attempt := new_attempt(), apart=True):
            return await run(attempt)

    def _new_host(self, live: bool) -> _Host:
        uses = self._uses[live]
        worker: Worker
        if live:
            given: dict[str, Any] = {
                u.reference: u.reference.value for u in uses if isinstance(u.reference, LiveReference)
            }
            worker = WorkerThread(self.handlers, given)
        else:
            worker = WorkerProcess(self.handlers, self.python, self.environment)
        host = _Host(worker, asyncio.create_task(self._load(worker, uses)))
        self._hosts.add(host)
        return host

    async def _load(self, worker: Worker, uses: Mapping[Use, str]) -> None:
        try:
            await worker.start()
        except OSError as error:
            raise UsageError(f"--python: {self.python} cannot be started: {error.strerror}") from None
        ordered = sorted(uses, key=lambda use: use.role != "target")  # The agent's folder comes first.
        named = [use.reference for use in ordered if not isinstance(use.reference, LiveReference)]
        greeting = worker.request("prepare", {"references": named})[1]
        replies = [worker.request("load", use._asdict())[1] for use in ordered]
        await asyncio.wait([greeting, *replies], timeout=self._seconds_to_import)
        if not greeting.done() or greeting.result() is None:
            ending = worker.ending or "never answered"
            raise UsageError(f"--python: {self.python} {ending}; it should be Python 3.10 or later")
        faults, kinds = [], set()
        for use, reply in zip(ordered, replies, strict=True):
            prefix = f"{uses[use]}: {use.reference} cannot be loaded"
            if not reply.done() or reply.result() is None:
                cause = (
                    f"the process {worker.ending}"
                    if worker.ending
                    else f"{self._seconds_to_import:g}s passed"
                )
                raise UsageError(f"{prefix}: {cause} while it was being imported")
            if failure := reply.result().get("failure"):
                log.debug("%s: %s", prefix, failure["traceback"])
                hint = f". It runs under {self.python}; --python names another" * (
                    failure["summary"].startswith("ModuleNotFoundError")
                )
                faults.append(f"{prefix}: {failure['summary']}{hint}")
                kinds.add(failure["kind"])
            elif use.role == "target":
                self._takes[use.reference] = reply.result()["takes"]
        if faults:
            raise (MissingSettingError if kinds == {"no_key"} else UsageError)("\n".join(faults))

    def _close(self, host: _Host) -> None:
        if host in self._hosts:
            self._hosts.remove(host)
            self._closing.add(closing := asyncio.create_task(self._closed(host)))
            closing.add_done_callback(self._closing.discard)

    async def _closed(self, host: _Host) -> None:
        unready = host.loaded.cancel()
        with suppress(asyncio.CancelledError, UsageError):
            await host.loaded
        await host.worker.close(0 if host.killed or unready else 1 if host.retired else _SECONDS_TO_EXIT)

    def _acquire(self, task_id: str, *, apart: bool) -> _Host:
        live = self._is_live[task_id]
        host = (self._spare[live].pop() if self._spare[live] else None) if apart else self._shared.get(live)
        if not host or host.retired or host.worker.ending:
            host = self._new_host(live)
            if not apart:
                self._shared[live] = host
        host.leases += 1
        return host

    def _release(self, host: _Host, task_id: str, *, apart: bool) -> None:
        host.leases -= 1
        if not host.leases and (host.retired or host.worker.ending):
            self._close(host)
        elif apart:
            self._spare[self._is_live[task_id]].append(host)


def try_importing(tasks: Iterable["Task"], python: str | None) -> None:
    """Raises UsageError if any of the tasks' Python code cannot be loaded."""

    async def start_and_stop() -> None:
        async with Workers(tasks, python, 0):
            pass

    run_blocking(start_and_stop())


class Lease:
    """One attempt's place in a worker, taken at its first call. Its seed and its history are there."""

    def __init__(self, workers: Workers, attempt: "AttemptContext", *, apart: bool) -> None:
        self._workers, self._attempt, self._apart = workers, attempt, apart
        self._task, self._id = attempt.task, attempt.id
        self._host: _Host | None = None
        self._has_room = self._is_known = self._holds_state = False
        self.seconds = 0.0
        """What the last call took, without any wait for a worker."""

    def __enter__(self) -> None:
        self._token = current_lease.set(self)

    def __exit__(self, *_: object) -> None:
        current_lease.reset(self._token)
        self._leave()
        if self._has_room:
            self._workers._room_apart.release()

    def takes(self, target: Use) -> list[str]:
        """Which of `input`, `folder` and `case` it asks for."""
        return self._workers._takes[target.reference]

    def _leave(self) -> None:
        if host := self._host:
            host.worker.tell("forget", {"attempt": self._id})
            self._host, self._is_known, self._holds_state = None, False, False
            self._workers._release(host, self._task.id, apart=self._apart)

    async def _enter(self, role: Role) -> _Host:
        if self._host and (self._host.worker.ending or self._host.killed):
            if self._holds_state and role != "teardown" and not self._apart:
                raise DisturbedError
            self._leave()
        if self._apart and not self._has_room:
            self._has_room = await self._workers._room_apart.acquire()
        host = self._host = self._host or self._workers._acquire(self._task.id, apart=self._apart)
        try:
            host.loaded.result() if host.loaded.done() else await asyncio.shield(host.loaded)
        except UsageError as error:
            raise NoVerdictError(f"a new worker could not be started: {error}") from None
        return host

    async def call(self, use: Use, seconds: float | None, **fields: Any) -> dict[str, Any]:
        """The worker's reply. Raises UserCodeError, TimeoutError after `seconds`, or DisturbedError."""
        host, attempt = await self._enter(use.role), self._attempt
        fields.update(attempt=self._id, reference=use.reference, role=use.role, options=attempt.hook_options)
        if self._task.id not in host.tasks:
            host.tasks.add(self._task.id)
            fields["task"] = _description(self._task)
        if not self._is_known:
            self._is_known = True
            seed = None if attempt.seed_converted else attempt.seed
            fields["case"] = self._task.id, attempt.nonce, seed, attempt.folder and str(attempt.folder)
        self._holds_state |= use.role != "check"
        reply = await self._exchange(host, fields, seconds)
        if failure := reply.get("failure"):
            log.debug("%s raised: %s", use.reference, failure["traceback"])
            raise UserCodeError(failure["summary"], failure["kind"])
        if "seed" in reply:
            attempt.seed, attempt.seed_converted = reply["seed"]
        return reply

    async def _exchange(self, host: _Host, fields: dict[str, Any], seconds: float | None) -> dict[str, Any]:
        had_company, began = host.running > 0, time.monotonic()
        host.running += 1
        host.started = place = host.started + 1
        number, pending = host.worker.request("call", fields)
        try:
            async with asyncio.timeout(seconds):
                reply: dict[str, Any] | None = await pending
        except asyncio.CancelledError:
            await self._stop(host, number, 1)
            raise
        except TimeoutError:
            self.seconds = time.monotonic() - began
            stalled = await self._stop(host, number, _SECONDS_TO_ANSWER_A_STOP)
            if stalled is None:
                host.killed = True
                self._workers._close(host)
            held_up = stalled is None or stalled > max(_HARMLESS_STALL * self.seconds, 0.25)
            if held_up:
                self._settle_blame(alone=not had_company and host.started == place)
            raise
        self.seconds = time.monotonic() - began
        if reply is None:
            self._settle_blame(alone=host.running == 1 and not host.killed)
            raise UserCodeError(f"the process {host.worker.ending}", None)
        host.running -= 1
        return reply

    async def _stop(self, host: _Host, number: int, patience: float) -> float | None:
        """For how long the worker was held up during the call; None if it still is."""
        answer = host.worker.request("stop", {"call": number})[1]
        await asyncio.wait([answer], timeout=patience)
        stopped = answer.result() if answer.done() else None
        if stopped and stopped["ended"]:
            host.running -= 1
        else:
            host.retired = True  # The only way to stop a thread.
        return float(stopped["stalled"]) if stopped else None

    def _settle_blame(self, *, alone: bool) -> None:
        """Returns if this attempt is to blame. Its task's later attempts are then kept from the others."""
        if not alone and not self._apart:
            raise DisturbedError
        self._holds_state = False
        self._workers._troublemakers.add(self._task.id)
