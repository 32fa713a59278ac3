"""The workers of one run. Attempts share one where they can, so that an agent is imported once."""

import asyncio
import sys
from collections.abc import Awaitable, Callable, Iterable, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Self, TypeVar

from hango_eval._util import redaction
from hango_eval._util.coroutines import run_blocking
from hango_eval._util.log import log
from hango_eval.errors import MissingSettingError, NoVerdictError, UsageError
from hango_eval.worker.caching import ModelAnswers
from hango_eval.worker.client import Worker, WorkerProcess, WorkerThread
from hango_eval.worker.lease import DisturbedError, Lease, Placement, WorkerLostError
from hango_eval.worker.references import LiveReference, Use

if TYPE_CHECKING:
    from hango_eval.suite.task import Task
    from hango_eval.targets import AttemptContext

_SEPARATION: tuple[Placement, ...] = ("shared", "alone", "fresh")
"""The placements, from the least separate to the most."""
_MOST_SEPARATE_WORKERS = 4
"""Each worker holds a copy of the agent, which can take hundreds of megabytes."""
_LEAST_SECONDS_TO_IMPORT = 120
_SECONDS_TO_EXIT = 5

Result = TypeVar("Result")


def _more_separate(first: Placement, second: Placement) -> Placement:
    return max(first, second, key=_SEPARATION.index)


class Workers:
    """Starts the processes that run the tasks' Python, lends them to attempts, and closes them.

    Whoever makes or grades attempts enters it for the whole run, and makes each through `undisturbed`.
    """

    def __init__(
        self, tasks: Iterable["Task"], python: str | None, timeout: float, *, only_checks: bool = False
    ) -> None:
        self.python = python or sys.executable
        self.handlers: dict[str, Callable[[Any], Any]] = {"environment": redaction.register_environment}
        self.takes: dict[Use, list[str]] = {}
        """The values that each function asks for, once it is loaded."""
        self._placements: dict[str, Placement] = {}
        """The tasks whose attempts do not use the shared worker."""
        self.main_thread_functions: set[Use] = set()
        """The functions that have failed to run in any thread but the main one."""
        self.answers = ModelAnswers()
        self._seconds_to_import = max(timeout, _LEAST_SECONDS_TO_IMPORT)
        self._kinds: dict[str, type[Worker]] = {}
        self._functions: dict[type[Worker], dict[Use, Task]] = {}
        self._private = False
        for task in tasks:
            functions = [use for use in task.functions if use.role == "check" or not only_checks]
            if functions:
                is_live = any(isinstance(use.reference, LiveReference) for use in functions)
                kind = WorkerThread if is_live else WorkerProcess
                self._kinds[task.id] = kind
                self._functions.setdefault(kind, {}).update(dict.fromkeys(functions, task))
                self._private |= task.private
                if task.target.kind == "python" and task.needs_own_agent and not (is_live or only_checks):
                    self._placements[task.id] = "fresh"
        self._loading: dict[Worker, asyncio.Task[None]] = {}
        """For each worker that is not being closed, the task that loads its functions."""
        self._closing: set[asyncio.Task[None]] = set()
        self._shared: dict[type[Worker], Worker] = {}
        self._spare: dict[type[Worker], list[Worker]] = {kind: [] for kind in self._functions}
        self._separate_slots = asyncio.Semaphore(_MOST_SEPARATE_WORKERS)
        self._warned = False

    async def __aenter__(self) -> Self:
        """Start the shared workers. They import while the gate goes on, and `ready` waits for them."""
        try:
            for kind in self._functions:
                worker = self._start(kind)
                self._shared[kind] = worker
                await asyncio.wait([self._loading[worker], worker.launched], return_when="FIRST_COMPLETED")
        except BaseException:
            await self.__aexit__()
            raise
        return self

    async def ready(self) -> None:
        """Raises UsageError if any of the tasks' code cannot be loaded, so that this costs no attempt."""
        for loading in list(self._loading.values()):
            await asyncio.shield(loading)

    async def restart(self) -> None:
        """Make sure that no later attempt meets a process that an earlier attempt has used.

        New processes start when they are next needed. Callables that were given to the Python API live in
        the caller's process, which cannot be restarted.
        """
        for worker in list(self._loading):
            if isinstance(worker, WorkerProcess) and worker.was_used:
                worker.retired = True
                if not worker.leases:
                    self._close(worker)
        # The old processes may hold a port or a lock that the new ones need.
        await asyncio.gather(*self._closing)

    async def __aexit__(self, *_: object) -> None:
        for worker in list(self._loading):
            self._close(worker)
        await asyncio.gather(*self._closing)

    async def undisturbed(
        self,
        new_attempt: Callable[[], "AttemptContext"],
        run: Callable[["AttemptContext"], Awaitable[Result]],
    ) -> Result:
        """`run` a new attempt with its `current_lease` set, and another if that one is disturbed."""
        attempt = new_attempt()
        task = attempt.task
        if task.id not in self._kinds:
            return await run(attempt)
        placement = self._placements.get(task.id, "shared")
        if self.needs_main_thread(task):
            placement = _more_separate(placement, "alone")
        while True:
            try:
                with Lease(self, attempt, placement):
                    return await run(attempt)
            except DisturbedError as error:
                placement = _more_separate(placement, error.placement)
                log.debug(
                    "%s: retrying an attempt that was disturbed, in a worker that is %s", task.id, placement
                )
                if isinstance(error, WorkerLostError):
                    self._warn_of_a_lost_worker()
            attempt = new_attempt()

    def _warn_of_a_lost_worker(self) -> None:
        if not self._warned:
            self._warned = True
            log.warning(
                "a task's Python code crashed or blocked the process that attempts share; "
                "the attempts in flight are retried in separate processes"
            )

    def separate(self, task: "Task", placement: Placement) -> None:
        """Keep the task's later attempts at least this far from the others."""
        self._placements[task.id] = _more_separate(self._placements.get(task.id, "shared"), placement)

    def can_isolate(self, task: "Task") -> bool:
        """Callables that were given to the Python API have no process but the caller's."""
        return self._kinds[task.id] is WorkerProcess

    def needs_main_thread(self, task: "Task") -> bool:
        return not self.main_thread_functions.isdisjoint(task.functions)

    async def acquire(self, task: "Task", placement: Placement) -> Worker:
        """A worker that is ready for the task's functions. Give it back with `release`."""
        if placement != "shared":
            await self._separate_slots.acquire()
        worker = self._choose(self._kinds[task.id], placement)
        worker.leases += 1
        try:
            await asyncio.shield(self._loading[worker])
        except BaseException as error:
            self.release(worker, placement)
            if isinstance(error, UsageError):
                raise NoVerdictError(f"a new worker could not be started: {error}") from None
            raise
        return worker

    def _choose(self, kind: type[Worker], placement: Placement) -> Worker:
        shared = self._shared.get(kind)
        if placement == "shared":
            if not shared or not shared.is_usable:
                self._shared[kind] = self._start(kind)
            return self._shared[kind]
        if shared and shared.is_usable and not shared.was_used:
            return self._shared.pop(kind)  # This saves importing the agent once more.
        while placement == "alone" and self._spare[kind]:
            spare = self._spare[kind].pop()
            if spare.is_usable:
                return spare
        return self._start(kind)

    def release(self, worker: Worker, placement: Placement) -> None:
        worker.leases -= 1
        if placement == "fresh":
            worker.retired = True
        if not worker.leases and not worker.is_usable:
            self._close(worker)
        elif placement == "alone":
            self._spare[type(worker)].append(worker)
        if placement != "shared":
            self._separate_slots.release()

    def _start(self, kind: type[Worker]) -> Worker:
        functions = self._functions[kind]
        worker: Worker
        if kind is WorkerThread:
            worker = WorkerThread(self.handlers, [use.reference for use in functions])
        else:
            worker = WorkerProcess(self.handlers, self.python, private=self._private)
        self._loading[worker] = asyncio.create_task(self._load(worker, functions))
        return worker

    async def _load(self, worker: Worker, functions: Mapping[Use, "Task"]) -> None:
        try:
            await worker.start()
        except OSError as error:
            raise UsageError(f"--python: {self.python} cannot be started: {error.strerror}") from None
        ordered = sorted(functions, key=lambda use: use.role != "target")  # The agent's folder comes first.
        named = [use.reference for use in ordered if not isinstance(use.reference, LiveReference)]
        greeting = worker.request("prepare", {"references": named})[1]
        replies = {use: worker.request("load", use._asdict())[1] for use in ordered}
        await asyncio.wait([greeting, *replies.values()], timeout=self._seconds_to_import)
        ending = worker.ending or f"took more than {self._seconds_to_import:g}s"
        if not greeting.done() or greeting.result() is None:
            raise UsageError(f"--python: {self.python} {ending}; it should be Python 3.10 or later")
        faults = []
        kinds = set()
        for use, pending in replies.items():
            fault = f"{functions[use].source}: {use.reference} cannot be loaded"
            reply = pending.done() and pending.result()
            if not reply:
                raise UsageError(f"{fault}: the process {ending} while importing it")
            failure = reply.get("failure")
            if not failure:
                self.takes[use] = reply["takes"]
                continue
            log.debug("%s: %s", fault, redaction.redact_error(failure["traceback"]))
            fault += f": {redaction.redact_error(failure['summary'])}"
            if failure["summary"].startswith("ModuleNotFoundError"):
                fault += f". It runs under {self.python}; --python names another"
            faults.append(fault)
            kinds.add(failure["kind"])
        if faults:
            raise (MissingSettingError if kinds == {"no_key"} else UsageError)("\n".join(faults))

    def _close(self, worker: Worker) -> None:
        async def close(loading: asyncio.Task[None]) -> None:
            unready = loading.cancel()
            with suppress(asyncio.CancelledError, UsageError):
                await loading
            if unready:
                await worker.close(0)
            else:
                await worker.close(1 if worker.running else _SECONDS_TO_EXIT)

        if loading := self._loading.pop(worker, None):
            closing = asyncio.create_task(close(loading))
            self._closing.add(closing)
            closing.add_done_callback(self._closing.discard)


def try_importing(tasks: Iterable["Task"], python: str | None) -> None:
    """Raises UsageError if any of the tasks' Python code cannot be loaded."""

    async def start_and_stop() -> None:
        async with Workers(tasks, python, 0) as workers:
            await workers.ready()

    run_blocking(start_and_stop())
