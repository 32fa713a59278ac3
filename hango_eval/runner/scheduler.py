"""Running attempts side by side, and stopping them."""

import asyncio
import signal
from collections import deque
from collections.abc import Awaitable, Callable, Iterable, Iterator
from contextlib import contextmanager, suppress

from hango_eval.errors import NoVerdictError
from hango_eval.runner.limits import Throttle
from hango_eval.suite.task import Task

_SECONDS_BETWEEN_STARTS = 0.001


class Scheduler:
    def __init__(
        self,
        attempt: Callable[[Task], Awaitable[None]],
        throttle: Throttle,
        refusal: Callable[[], str | None],
    ) -> None:
        """`refusal` is asked before each start. When it gives a reason, the live attempts may still end."""
        self._attempt, self._throttle, self._refusal = attempt, throttle, refusal
        self._waiting: deque[Task] = deque()
        self._live: set[asyncio.Task[None]] = set()
        self._idle = asyncio.Event()
        self._aborted = False
        self._crash: BaseException | None = None
        self.stop_reason: str | None = None

    async def run(self, tasks: Iterable[Task]) -> None:
        """Make one attempt per item, in order, until all are done or the run is stopped."""
        self._waiting.extend(tasks)
        # One at a time: attempts that start together also end together, and then queue for the CPU.
        while self._start_one():
            await asyncio.sleep(_SECONDS_BETWEEN_STARTS)
        while self._live:
            self._idle.clear()
            await self._idle.wait()
        if self._crash:
            raise self._crash

    def abort(self, reason: str) -> None:
        """Cancel the live attempts and start no more."""
        if not self._aborted:  # Cancelling twice would cut their clean-up short.
            self._aborted, self.stop_reason = True, reason
            for live in self._live:
                live.cancel()

    def _start_one(self) -> bool:
        if not self._waiting or len(self._live) >= self._throttle.limit:
            return False
        if reason := self.stop_reason or self._refusal():
            self.stop_reason = reason
            return False
        live = asyncio.ensure_future(self._attempt(self._waiting.popleft()))
        self._live.add(live)
        live.add_done_callback(self._ended)
        return True

    def _ended(self, live: asyncio.Task[None]) -> None:
        self._live.remove(live)
        if live.cancelled():
            self.abort("an attempt was cancelled")
        elif isinstance(error := live.exception(), NoVerdictError):
            self.abort(str(error))
        elif error:
            self._crash = self._crash or error
            self.abort(f"{type(error).__name__} in hango-eval")
        self._throttle.recover()
        while self._start_one():
            pass
        if not self._live:
            self._idle.set()

    @contextmanager
    def aborting_on_signals(self) -> Iterator[None]:
        loop, previous = asyncio.get_running_loop(), {}
        # Not on Windows, nor off the main thread.
        with suppress(NotImplementedError, RuntimeError):
            for number in (signal.SIGINT, signal.SIGTERM):
                handler = signal.getsignal(number)
                loop.add_signal_handler(number, self.abort, f"it was interrupted by {number.name}")
                previous[number] = handler
        try:
            yield
        finally:
            for number, handler in previous.items():
                loop.remove_signal_handler(number)
                signal.signal(number, handler)
