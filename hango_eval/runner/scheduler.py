"""Running attempts side by side, showing how far they have come, and holding them back when they must wait
or stop: for a busy server, the budget, a streak of errors or a signal.
"""

import asyncio
import os
import signal
import sys
import time
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from fractions import Fraction

from hango_eval._util.log import log
from hango_eval._util.units import MICRO_CENTS_PER_DOLLAR, format_cost
from hango_eval.errors import NoVerdictError
from hango_eval.records.results import Attempt
from hango_eval.suite.task import Task

_ERRORS_IN_A_ROW = 16
_SECONDS_BETWEEN_STARTS = 0.002
_PASSES_TO_GATHER = 6

_SECONDS_BETWEEN_LINES = 30


class Throttle:
    """How many attempts may be in flight: halved on a 429, then one more per attempt that ends."""

    def __init__(self, concurrency: int) -> None:
        self._concurrency = concurrency
        self.limit = concurrency
        self._eased_at = 0.0

    def ease_off(self) -> None:
        # One burst of refusals is one signal.
        if time.monotonic() - self._eased_at > 1:
            self.limit = max(1, self.limit // 2)
            self._eased_at = time.monotonic()
            log.debug("the server answered 429; easing off to %d attempts at once", self.limit)

    def recover(self) -> None:
        self.limit = min(self.limit + 1, self._concurrency)


class Cohort:
    """Holds attempts for a few passes of the loop, so that those which end close together go on together.

    The CPU does one step for many attempts in a row much faster than many steps for one, because the step's
    code stays in its cache. When the loop is idle a pass takes microseconds, so nothing is held up.
    """

    def __init__(self) -> None:
        self._released = asyncio.Event()
        self._is_gathering = False

    async def join(self) -> None:
        if not self._is_gathering:
            self._release_after(_PASSES_TO_GATHER)
        await self._released.wait()

    def _release_after(self, passes: int) -> None:
        self._is_gathering = passes > 0
        if passes:
            asyncio.get_running_loop().call_soon(self._release_after, passes - 1)
        else:
            self._released.set()
            self._released.clear()


class Budget:
    """What the run has spent, against `--budget`. The runner charges it with each attempt that ends."""

    def __init__(self, dollars: Fraction | None) -> None:
        self._allowed = None if dollars is None else dollars * MICRO_CENTS_PER_DOLLAR
        self._spent = 0
        self._unpriced = 0
        """How many attempts reached the agent, and have no known cost."""
        self._dearest: int | None = None

    def charge(self, attempt: Attempt) -> None:
        if (cost := attempt.cost_micro_cents) is not None:
            self._spent += cost
            self._dearest = max(cost, self._dearest or 0)
        elif attempt.run_id or attempt.duration_ms is not None:
            self._unpriced += 1

    @property
    def refusal(self) -> str | None:
        """Why no more attempts may start. One of unknown cost counts as the dearest so far."""
        if self._allowed is None:
            return None
        if self._unpriced and self._dearest is None:
            return "the budget cannot be kept, because the agent's cost is unknown"
        spent = self._spent + self._unpriced * (self._dearest or 0)
        if spent < self._allowed:
            return None
        return f"the budget of {format_cost(float(self._allowed))} is spent ({format_cost(spent)} so far)"


class ErrorStreak:
    """Notices that every attempt errs, so that a big suite does not grind through them all."""

    def __init__(self, task_count: int) -> None:
        # One or two tasks that always err say nothing about the server.
        self._enough_tasks = min(task_count, 3)
        self._task_ids: set[str] = set()
        self._length = 0
        self.refusal: str | None = None

    def note(self, task_id: str, attempt: Attempt) -> None:
        if attempt.status != "error":
            self._task_ids.clear()
            self._length = 0
            return
        if attempt.owner == "check" and attempt.duration_ms is None:
            return  # It was turned away for its checks before it ran, which says nothing of other tasks.
        self._task_ids.add(task_id)
        self._length += 1
        if self._length >= _ERRORS_IN_A_ROW and len(self._task_ids) >= self._enough_tasks:
            cause = attempt.reason or attempt.exception or f"a fault of the {attempt.owner}"
            self.refusal = f"{self._length} attempts in a row ended in errors, the last with: {cause}"


class Scheduler:
    """Keeps as many attempts in flight as the throttle allows. The runner gives it one round at a time."""

    def __init__(
        self,
        attempt: Callable[[Task], Awaitable[None]],
        throttle: Throttle,
        refusal: Callable[[], str | None],
    ) -> None:
        """`refusal` is asked before each start. When it gives a reason, the live attempts may still end."""
        self._attempt = attempt
        self._throttle = throttle
        self._refusal = refusal
        self._waiting: deque[Task] = deque()
        self._live: set[asyncio.Task[None]] = set()
        self._aside: set[asyncio.Event] = set()
        """An event for each live attempt that has given up its place. It is set when it has one again."""
        self._returning: deque[asyncio.Event] = deque()
        self._idle = asyncio.Event()
        self._aborted = False
        self._crash: BaseException | None = None
        self.stop_reason: str | None = None

    async def run(self, tasks: Iterable[Task]) -> None:
        """Make one attempt per item, in order, until all are done or the run is stopped."""
        self._waiting.extend(tasks)
        try:
            # One at a time: attempts that start together also end together, and then queue for the CPU.
            while self._start_one():
                await asyncio.sleep(_SECONDS_BETWEEN_STARTS)
            await self._all_ended()
        except asyncio.CancelledError:
            self.abort("it was interrupted")
            await self._all_ended()
        if self._crash:
            raise self._crash

    async def _all_ended(self) -> None:
        while self._live:
            self._idle.clear()
            await self._idle.wait()

    def abort(self, reason: str) -> None:
        """Cancel the live attempts and start no more."""
        if not self._aborted:  # Cancelling twice would cut their clean-up short.
            self._aborted = True
            self.stop_reason = reason
            for live in self._live:
                live.cancel()

    @asynccontextmanager
    async def step_aside(self) -> AsyncIterator[None]:
        """Give the calling attempt's place to another. Afterwards it gets the next place that is free."""
        has_place = asyncio.Event()
        self._aside.add(has_place)
        try:
            self._fill_places()
            yield
            self._returning.append(has_place)
            self._fill_places()
            await has_place.wait()
        finally:
            self._aside.discard(has_place)

    def call_soon(self, work: Callable[[], None]) -> None:
        """Do `work` in the loop's next pass. If it raises, the run ends as when an attempt does."""

        def guarded() -> None:
            try:
                work()
            except Exception as error:
                self._crashed(error)

        asyncio.get_running_loop().call_soon(guarded)

    def _crashed(self, error: BaseException) -> None:
        self._crash = self._crash or error
        self.abort(f"{type(error).__name__} in hango-eval")

    @property
    def _has_room(self) -> bool:
        return len(self._live) - len(self._aside) < self._throttle.limit

    def _fill_places(self) -> None:
        while self._returning and self._has_room:
            has_place = self._returning.popleft()
            self._aside.discard(has_place)
            has_place.set()
        while self._start_one():
            pass

    def _start_one(self) -> bool:
        if not self._waiting or not self._has_room:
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
            self._crashed(error)
        self._throttle.recover()
        self._fill_places()
        if not self._live:
            self._idle.set()

    @contextmanager
    def aborting_on_signals(self) -> Iterator[None]:
        loop = asyncio.get_running_loop()
        previous = {}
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


class Progress:
    """Counts the attempts that have ended, and logs the count now and then. A terminal gets a bar instead."""

    def __init__(self) -> None:
        self.planned = 0
        self._counts = {"passed": 0, "failed": 0, "error": 0}
        self._shown_at = time.monotonic()

    @property
    def done(self) -> int:
        return sum(self._counts.values())

    @property
    def tally(self) -> str:
        return "{passed} passed, {failed} failed, {error} in error".format(**self._counts)

    def note(self, attempt: Attempt) -> None:
        self._counts[attempt.status] += 1
        self.show()

    def plan(self, more: int) -> None:
        self.planned += more
        self.show()

    def show(self) -> None:
        if time.monotonic() - self._shown_at > _SECONDS_BETWEEN_LINES:
            self._shown_at = time.monotonic()
            log.info("%d of %d attempts done: %s", self.done, self.planned, self.tally)


@contextmanager
def showing_progress() -> Iterator[Progress]:
    if not sys.stderr.isatty() or os.environ.get("TERM") == "dumb":
        yield Progress()
        return

    from rich import progress as bars
    from rich.console import Console

    columns = bars.BarColumn(), bars.MofNCompleteColumn(), bars.TimeElapsedColumn(), "{task.description}"
    with bars.Progress(*columns, console=Console(stderr=True), transient=True) as display:
        bar = display.add_task("", total=None)

        class Bar(Progress):
            def show(self) -> None:
                display.update(bar, completed=self.done, total=self.planned, description=self.tally)

        yield Bar()
