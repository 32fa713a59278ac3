"""One attempt's calls to a worker, and what to do when sharing that worker may have changed the attempt.

If a shared worker dies or is stuck, nobody can tell which attempt was the cause. Each is then made again
in a separate worker, and only what goes wrong there counts against it. The same is done for code that needs
the main thread, and for an agent that answers from a cache that an earlier attempt filled.
"""

import asyncio
import math
import time
from contextvars import ContextVar
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, Literal

from hango_eval._util import children
from hango_eval._util.log import log
from hango_eval._util.redaction import redact_error
from hango_eval.errors import AttemptError
from hango_eval.worker.errors import UserCodeError as UserCodeError
from hango_eval.worker.references import Use

if TYPE_CHECKING:
    from hango_eval.suite.task import Task
    from hango_eval.targets import AttemptContext
    from hango_eval.worker.client import Worker
    from hango_eval.worker.pool import Workers

_SECONDS_TO_ANSWER_A_STOP = 2.5
_HARMLESS_STALL = 0.1
"""If other attempts held up more than this share of a call's time, its timeout may not be its own fault."""

Placement = Literal["shared", "alone", "fresh"]
"""
Where an attempt's Python runs.
shared: in the worker that all attempts use at once.
alone: in a worker that serves one attempt at a time.
fresh: in a worker that serves no other attempt, before or after.
"""

current_lease: ContextVar["Lease"] = ContextVar("current_lease")
"""The running attempt's lease. Its target, setup and checks call their functions through it."""


class DisturbedError(BaseException):
    """Sharing a worker may have changed how the attempt went, so it is to be made again.

    Like a cancellation, it must pass through all that handles an attempt's errors. Whoever raises it must
    make sure that the next try cannot raise it for the same reason, as by asking `Lease.is_shared` first.
    """

    def __init__(self, placement: Placement = "alone") -> None:
        super().__init__()
        self.placement = placement


class WorkerLostError(DisturbedError):
    """The shared worker died or was blocked, perhaps by another attempt."""


def _description(task: "Task") -> SimpleNamespace:
    """The task as its own code sees it, in types that need nothing of ours."""
    keys = task.model_dump(by_alias=True, mode="json", fallback=str, warnings=False)
    for name in ("steps", "checks"):
        keys[name] = keys[name] and [SimpleNamespace(**item) for item in keys[name]]
    return SimpleNamespace(**keys, file=task.file and str(task.file), folder=task.folder, model=task.model)


def _expire(pending: "asyncio.Future[Any]") -> None:
    if not pending.done():
        pending.set_exception(TimeoutError())


class Lease:
    """One attempt's place in a worker, which it takes at its first call and keeps to its end.

    The attempt's seed and its conversation live in that worker. The runner, the Python target and Python
    checks all call the task's functions through this.
    """

    def __init__(self, workers: "Workers", attempt: "AttemptContext", placement: Placement) -> None:
        self._workers = workers
        self._attempt = attempt
        self.placement = placement
        self._worker: Worker | None = None
        self._on_main_thread = workers.needs_main_thread(attempt.task)
        self._is_known = False
        """Whether the worker has been told of this attempt."""
        self._holds_state = False
        """Whether the worker has something of this attempt's that another worker would lack."""
        self.seconds = 0.0
        """What the last call took, without any wait for a worker."""

    def __enter__(self) -> None:
        self._token = current_lease.set(self)

    def __exit__(self, *_: object) -> None:
        current_lease.reset(self._token)
        self._leave()

    @property
    def is_shared(self) -> bool:
        """Whether other attempts may be running in the same process."""
        return self.placement == "shared"

    def takes(self, function: Use) -> list[str]:
        """The names of the arguments that the function asks for, among those that its role offers."""
        return self._workers.takes[function]

    async def call(self, function: Use, seconds: float | None, **fields: Any) -> dict[str, Any]:
        """The worker's reply. Raises UserCodeError, TimeoutError after `seconds`, or DisturbedError."""
        attempt = self._attempt
        task = attempt.task
        worker = await self._enter(function)
        fields.update(attempt=attempt.id, reference=function.reference, role=function.role)
        if task.id not in worker.described and not {"case", "attempt"}.isdisjoint(self.takes(function)):
            worker.described.add(task.id)
            fields["task"] = _description(task)
        if not self._is_known:
            self._is_known = True
            seed = None if attempt.seed_converted else attempt.seed
            fields["case"] = task.id, attempt.nonce, seed, attempt.folder and str(attempt.folder)
        if task.setup:
            fields["placeholders"] = task.placeholders
        if self._on_main_thread:
            fields["main_thread"] = True
        self._holds_state |= function.role != "check"
        reply = await self._exchange(worker, fields, seconds)
        if "needs_main_thread" in reply and not self._on_main_thread:
            self._workers.main_thread_functions.add(function)
            if function.role != "teardown":  # By then the attempt has been stored.
                raise DisturbedError
        if failure := reply.get("failure"):
            if not children.muted.is_set():
                log.debug("%s raised: %s", function.reference, redact_error(failure["traceback"]))
            raise UserCodeError(redact_error(failure["summary"]), failure["kind"])
        if "seed" in reply:
            attempt.seed, attempt.seed_converted = reply["seed"]
        return reply

    def refuse_cached_answers(self) -> None:
        """Call this when the conversation is over. One reply that is served again is no new evidence.

        Raises DisturbedError if a new process may empty the agent's cache, and AttemptError if it did not.
        """
        attempt = self._attempt
        if attempt.task.target.kind != "python" or not (repeat := self._workers.answers.find_repeat(attempt)):
            return
        if attempt.is_replayed and repeat == "other answer":
            return  # The replay has gone another way, and a second try in a new process could hide that.
        if self.placement != "fresh" and self._workers.can_isolate(attempt.task):
            self._workers.separate(attempt.task, "fresh")
            raise DisturbedError("fresh")
        if repeat == "same answer":
            raise AttemptError(
                "the agent repeated an earlier attempt's answer without calling its model. "
                "Turn its cache off, or put {{nonce}} in the task's input",
                owner="unknown",
            )

    async def _enter(self, function: Use) -> "Worker":
        if self._worker and self._worker.ending:
            if self._holds_state and function.role != "teardown":
                raise self._error_for_dead_worker(self._worker, alone=False)
            self._leave()
        self._worker = self._worker or await self._workers.acquire(self._attempt.task, self.placement)
        return self._worker

    def _leave(self) -> None:
        if worker := self._worker:
            worker.tell("forget", {"attempt": self._attempt.id})
            self._worker = None
            self._is_known = False
            self._holds_state = False
            self._workers.release(worker, self.placement)

    async def _exchange(
        self, worker: "Worker", fields: dict[str, Any], seconds: float | None
    ) -> dict[str, Any]:
        others_were_running = worker.running > 0
        began = time.monotonic()
        worker.running += 1
        worker.started += 1
        place = worker.started
        number, pending = worker.request("call", fields)
        # A plain timer is cheaper than `asyncio.timeout`, and every call needs one.
        timer = pending.get_loop().call_later(math.inf if seconds is None else seconds, _expire, pending)
        try:
            reply: dict[str, Any] | None = await pending
        except asyncio.CancelledError:
            await self._stop(worker, number, 1)
            raise
        except TimeoutError:
            self.seconds = time.monotonic() - began
            stalled = await self._stop(worker, number, _SECONDS_TO_ANSWER_A_STOP)
            if stalled is None:
                worker.abandon()
            if stalled is None or stalled > max(_HARMLESS_STALL * self.seconds, 0.25):
                self._blame_this_attempt(alone=not others_were_running and worker.started == place)
            raise
        finally:
            timer.cancel()
        self.seconds = time.monotonic() - began
        if reply is None:
            raise self._error_for_dead_worker(worker, alone=worker.running == 1)
        worker.running -= 1
        self.seconds = reply["seconds"]  # By the worker's clock, which a busy gate does not hold up.
        return reply

    async def _stop(self, worker: "Worker", number: int, patience: float) -> float | None:
        """Stop a call, and return for how long the worker was held up during it. None if it still is."""
        answer = worker.request("stop", {"call": number})[1]
        await asyncio.wait([answer], timeout=patience)
        stopped = answer.result() if answer.done() else None
        if stopped and stopped["ended"]:
            worker.running -= 1
        else:
            worker.retired = True  # A thread can be stopped only by ending its process.
        return float(stopped["stalled"]) if stopped else None

    def _error_for_dead_worker(self, worker: "Worker", *, alone: bool) -> UserCodeError:
        """The error for a worker that died. Raises DisturbedError if another attempt may be the cause."""
        self._blame_this_attempt(alone=alone)
        return UserCodeError(f"the process {worker.ending}", None)

    def _blame_this_attempt(self, *, alone: bool) -> None:
        """Raises DisturbedError if another attempt may have been the cause."""
        if not alone and self.is_shared:
            raise WorkerLostError
        self._holds_state = False
        self._workers.separate(self._attempt.task, "alone")
