"""Serving the gate's requests: load a function, call it for an attempt, stop a call.

Async functions share one event loop, because a client made on import works on only one. Each sync call has
a thread, and its answer does not wait for that loop. Imports, and sync calls that cannot run in a thread,
run on the main thread while the loop is paused, as they would in a script.
"""

import asyncio
import contextvars
import functools
import inspect
import os
import threading
import time
from collections import defaultdict, deque
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from hango_eval.worker.inside import failures, frameworks, link, mcp
from hango_eval.worker.inside.context import Case, CheckContext, plain, plain_seed
from hango_eval.worker.inside.functions import Function, check_outcome
from hango_eval.worker.inside.imports import Importer
from hango_eval.worker.inside.threads import ThreadTrouble, current_trouble

_Request = tuple[str, int, dict[str, Any]]
"""An operation, the number that its reply bears, and its fields."""
_Job = Callable[[], object]

SECONDS_TO_CLEAN_UP = 1.0
_HEARTBEAT_SECONDS = 0.05


@dataclass
class _Attempt:
    """What the calls of one attempt share, until the gate says to forget it."""

    case: Case
    conversation: frameworks.SessionState | None = None
    reported_seed: Any = None


@dataclass
class _Call:
    """One call of a task's function, from the gate's request to the reply."""

    number: int
    attempt: _Attempt
    function: Function
    fields: dict[str, Any]
    stalled_before: float
    task: "asyncio.Task[None] | None" = None
    began: float = 0.0
    ended: bool = False
    trouble: ThreadTrouble = field(default_factory=ThreadTrouble)

    @property
    def is_target(self) -> bool:
        return bool(self.fields["role"] == "target")


def _new_loop() -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()
    # In a pool of the usual size, `asyncio.to_thread` would queue attempts behind each other.
    loop.set_default_executor(ThreadPoolExecutor(max_workers=4096))
    return loop


class WorkerServer:
    """Holds the tasks' functions and the attempts in flight.

    One thread stays in `serve`, and another passes the gate's requests to `receive`.
    """

    def __init__(self, channel: link.Channel, callables: Mapping[str, Any] | None = None) -> None:
        """`callables` are references that need no import, when this runs in the caller's process."""
        self._channel = channel
        self._callables = callables or {}
        self._loop = _new_loop()
        self._home = Path.cwd()
        self._main_thread_jobs: deque[_Job] = deque()
        self._functions: dict[tuple[str, str], Function] = {}
        self._tasks = defaultdict[str, SimpleNamespace](SimpleNamespace)
        self._attempts: dict[str, _Attempt] = {}
        self._calls: dict[int, _Call] = {}
        self._stalled = 0.0
        self._beat_due = 0.0
        self._stopping = False
        self._flush_due = False

    def serve(self) -> None:
        while not self._stopping:
            asyncio.set_event_loop(self._loop)  # `asyncio.run` unsets it.
            if self._main_thread_jobs:
                self._main_thread_jobs.popleft()()
                if self._loop.is_closed():
                    self._loop = _new_loop()
                self._channel.flush()
                continue
            with suppress(SystemExit, KeyboardInterrupt):  # A task that raises these stops its loop.
                self._loop.run_forever()

    def stop(self) -> None:
        self._stopping = True
        self._loop.call_soon_threadsafe(self._loop.stop)

    def receive(self, batch: list[_Request]) -> None:
        """Called from another thread than the loop's, and never waits for that one."""
        for_loop: list[_Job] = []
        for operation, number, fields in batch:
            if operation == "call":
                self._accept(number, fields, for_loop)
            elif operation == "forget":
                self._attempts.pop(fields["attempt"], None)
            elif operation == "answer":
                self._channel.answered(number, fields["answer"])
            elif operation in ("prepare", "load"):
                job = functools.partial(self._serve_import, operation, number, fields)
                for_loop.append(functools.partial(self._pause_loop_for, job))
            elif operation == "stop":
                stopping = self._stop_call(number, self._calls.get(fields["call"]))
                asyncio.run_coroutine_threadsafe(stopping, self._loop)
        if for_loop:
            self._loop.call_soon_threadsafe(lambda: [start() for start in for_loop])

    def _pause_loop_for(self, job: _Job) -> None:
        self._main_thread_jobs.append(job)
        self._loop.stop()

    def _serve_import(self, operation: str, number: int, fields: dict[str, Any]) -> None:
        reply = self._prepare(**fields) if operation == "prepare" else self._load(**fields)
        self._channel.post("reply", number, reply)

    def _prepare(self, references: list[str]) -> dict[str, Any]:
        if references:
            self._importer = Importer(references)
        return {}

    def _load(self, reference: str, role: link.Role, keywords: tuple[str, ...]) -> dict[str, Any]:
        link.loading = True
        try:
            given = self._callables.get(reference)
            found = self._importer.load(reference) if given is None else given
            function = Function(found, role, keywords)
            self._functions[reference, role] = function
            return {"takes": function.takes}
        except BaseException as error:
            return {"failure": failures.describe(error)}
        finally:
            link.loading = False
            os.chdir(self._home)
            self._imported_context = contextvars.copy_context()

    def _accept(self, number: int, fields: dict[str, Any], for_loop: list[Callable[[], object]]) -> None:
        if task := fields.get("task"):  # Sent once, with the first call that can read it.
            vars(self._tasks[task.id]).update(vars(task))
        if opening := fields.get("case"):
            task_id, nonce, seed, folder = opening
            case = Case(self._tasks[task_id], fields["attempt"], nonce, seed, folder and Path(folder))
            self._attempts[case.id] = _Attempt(case, reported_seed=seed)
        if not self._beat_due:
            self._beat_due = time.monotonic()
            for_loop.append(self._beat)
        function = self._functions[fields["reference"], fields["role"]]
        call = _Call(number, self._attempts[fields["attempt"]], function, fields, self._stalled)
        self._calls[number] = call
        context = self._imported_context.copy()
        caller = link.Caller(fields["attempt"], fields["role"], self._channel)
        context.run(link.caller.set, caller)
        context.run(current_trouble.set, call.trouble)
        if function.is_async:
            for_loop.append(lambda: context.run(self._start_on_loop, call, None))
        elif fields.get("main_thread"):
            for_loop.append(lambda: self._pause_loop_for(lambda: context.run(self._run_sync, call)))
        else:
            threading.Thread(target=context.run, args=(self._run_in_thread, call), daemon=True).start()

    def _invoke(self, call: _Call) -> Any:
        case = call.attempt.case
        fields = call.fields
        offered = {"input": fields.get("input"), "folder": case.folder, "case": case, "seed": case.seed}
        if fields["role"] == "check":
            offered["attempt"] = CheckContext(case.task, case.nonce, case.seed, *fields["observed"])
        if call.is_target:
            mcp.watch()
            mcp.failed_by_call.set({})
        call.began = time.monotonic()
        return call.function(offered, fields.get("keywords", {}))

    def _run_in_thread(self, call: _Call) -> None:
        call.trouble.thread = threading.get_ident()
        frameworks.share_loop(self._loop)
        self._run_sync(call)
        self._channel.flush()

    def _run_sync(self, call: _Call) -> None:
        try:
            returned = self._invoke(call)
            if call.is_target and inspect.isgenerator(returned):
                returned = "".join(map(str, returned))
            if inspect.isawaitable(returned) or (call.is_target and not _is_final(returned)):
                self._loop.call_soon_threadsafe(self._start_on_loop, call, returned)
                return
            self._finish(call, self._reply(call, returned))
        except BaseException as error:
            self._finish(call, {"failure": failures.describe(error)})

    def _start_on_loop(self, call: _Call, returned: Any) -> None:
        call.task = self._loop.create_task(self._run_on_loop(call, returned))

    async def _run_on_loop(self, call: _Call, returned: Any) -> None:
        try:
            if call.function.is_async:
                returned = self._invoke(call)
            if inspect.isawaitable(returned):
                returned = await returned
            if call.is_target and inspect.isasyncgen(returned):
                returned = "".join([str(piece) async for piece in returned])
            if call.is_target and not _is_final(returned):
                reply = await frameworks.answer(returned, call.fields["input"], self._conversation(call))
            else:
                reply = self._reply(call, returned)
            self._finish(call, reply)
        except BaseException as error:
            self._finish(call, {"failure": failures.describe(error)})
        if not self._flush_due:  # Calls that end in one pass of the loop share a write.
            self._flush_due = True
            self._loop.call_soon(self._flush)

    def _flush(self) -> None:
        self._flush_due = False
        self._channel.flush()

    def _conversation(self, call: _Call) -> frameworks.SessionState:
        if call.fields["new_session"] or not call.attempt.conversation:
            call.attempt.conversation = frameworks.SessionState()
        return call.attempt.conversation

    def _reply(self, call: _Call, returned: Any) -> dict[str, Any]:
        role = call.fields["role"]
        if role == "setup":
            call.attempt.case.seed = returned
        if role == "check":
            return {"value": check_outcome(returned, call.fields["name"])}
        return {"value": plain(returned) if role == "target" else None}

    def _finish(self, call: _Call, reply: dict[str, Any]) -> None:
        attempt = call.attempt
        case = attempt.case
        reply["seconds"] = time.monotonic() - call.began
        if call.trouble.calls_for_main_thread(reply["failure"]["traceback"] if "failure" in reply else ""):
            reply["needs_main_thread"] = True
        if case.seed is not None and call.fields["role"] in ("setup", "target") and "failure" not in reply:
            seed = plain_seed(case.seed, call.fields["placeholders"])  # A target may have changed it.
            if seed != attempt.reported_seed:
                attempt.reported_seed = seed
                reply["seed"] = seed, repr(seed) != repr(case.seed)
        self._channel.post("reply", call.number, reply)
        call.ended = True
        self._calls.pop(call.number, None)
        if not self._calls:  # The function may have changed the working directory.
            with suppress(OSError):
                os.chdir(self._home)

    def _beat(self) -> None:
        """Add up the time for which something held the loop, or the whole interpreter."""
        now = time.monotonic()
        late = now - self._beat_due
        if late > _HEARTBEAT_SECONDS:
            self._stalled += late
        self._beat_due = now + _HEARTBEAT_SECONDS
        self._loop.call_later(_HEARTBEAT_SECONDS, self._beat)

    async def _stop_call(self, number: int, call: _Call | None) -> None:
        """Cancel it and let its `finally` blocks run. A thread cannot be cancelled."""
        await asyncio.sleep(0.001)  # A heartbeat that is overdue goes first.
        if call and call.task:
            call.task.cancel()
            await asyncio.wait([call.task], timeout=SECONDS_TO_CLEAN_UP)
        # A call that is gone ended late, perhaps because this very request was held up.
        stalled = self._stalled - (call.stalled_before if call else 0)
        self._channel.post("reply", number, {"ended": not call or call.ended, "stalled": stalled})
        self._channel.flush()


def _is_final(returned: Any) -> bool:
    """Whether a target's answer is plainly no agent and no framework's result."""
    return (
        returned is None
        or isinstance(returned, str)
        or (type(returned) is dict and "messages" not in returned)
    )
