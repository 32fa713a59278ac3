"""Where a task's code runs: daemon threads, which can neither stall the gate nor keep it from ending."""

import asyncio
import concurrent.futures.thread
import functools
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from contextvars import ContextVar
from typing import Any
from weakref import WeakKeyDictionary

_SECONDS_TO_CLEAN_UP = 1.0
_SECONDS_UNTIL_BLOCKED = 0.1

# Which call each task on the shared loop descends from.
_caller: ContextVar[object] = ContextVar("caller", default=None)
_callers: WeakKeyDictionary[asyncio.Task[Any], object] = WeakKeyDictionary()


def in_thread(function: Callable[[], Any]) -> Future[Any]:
    outcome: Future[Any] = Future()
    outcome.set_running_or_notify_cancel()

    def work() -> None:
        try:
            outcome.set_result(function())
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=work, daemon=True).start()
    return outcome


def abandon_pools() -> None:
    """Python waits at exit for every pool's threads, even those that a function left hanging."""
    awaited = getattr(concurrent.futures.thread, "_threads_queues", {})  # No public call does this.
    for thread in threading.enumerate():
        if thread.daemon:  # Inherited from the thread that the function ran in.
            awaited.pop(thread, None)


class _DaemonExecutor(ThreadPoolExecutor):
    """Serves `asyncio.to_thread`. In a pool of fixed size, calls would queue behind ones that hang."""

    def submit(self, function: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Future[Any]:
        return in_thread(functools.partial(function, *arguments, **keywords))


def _new_task(loop: asyncio.AbstractEventLoop, coroutine: Any, **options: Any) -> asyncio.Task[Any]:
    task = asyncio.Task(coroutine, loop=loop, **options)
    _callers[task] = _caller.get()
    return task


@functools.cache
def _shared_loop() -> asyncio.AbstractEventLoop:
    """One for all calls, because an async client made on import works on only one loop."""
    loop = asyncio.new_event_loop()
    loop.set_default_executor(_DaemonExecutor())
    loop.set_task_factory(_new_task)

    def serve() -> None:
        while True:
            with suppress(SystemExit, KeyboardInterrupt):  # A task that raises these stops its loop.
                loop.run_forever()

    in_thread(serve)
    return loop


class LoopCall:
    """An awaitable, started on the shared loop."""

    def __init__(self, awaitable: Awaitable[Any]) -> None:
        self._loop = _shared_loop()
        self.outcome: Future[Any] = Future()
        self.outcome.set_running_or_notify_cancel()
        self._loop.call_soon_threadsafe(self._start, awaitable)

    def _start(self, awaitable: Awaitable[Any]) -> None:
        _caller.set(self.outcome)
        self._task = asyncio.ensure_future(awaitable)
        self._task.add_done_callback(self._finish)

    def _finish(self, task: asyncio.Future[Any]) -> None:
        try:
            self.outcome.set_result(task.result())
        except BaseException as error:
            self.outcome.set_exception(error)

    async def is_blocked_by_another(self) -> bool:
        running = asyncio.current_task(self._loop)
        if running is None or _callers.get(running, self.outcome) is self.outcome:
            return False
        answer: Future[None] = Future()
        self._loop.call_soon_threadsafe(answer.set_result, None)
        return not await ends_within(answer, _SECONDS_UNTIL_BLOCKED)

    async def cancel(self) -> None:
        """Gives its `finally` blocks a moment to run."""
        self._loop.call_soon_threadsafe(lambda: self._task.cancel())
        await ends_within(self.outcome, _SECONDS_TO_CLEAN_UP)


async def ends_within(outcome: Future[Any], seconds: float | None) -> bool:
    """Waits without raising what `outcome` holds, which may be SystemExit or CancelledError."""
    loop, ended = asyncio.get_running_loop(), asyncio.Event()

    def wake(_: object) -> None:
        with suppress(RuntimeError):  # The run is over, and its loop closed.
            loop.call_soon_threadsafe(ended.set)

    outcome.add_done_callback(wake)
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await ended.wait()
    return ended.is_set()
