"""What holds a run back: a busy server, the budget, and errors that keep coming."""

import time
from fractions import Fraction

from hango_eval.log import log
from hango_eval.results.model import Attempt
from hango_eval.units import MICRO_CENTS_PER_DOLLAR, format_cost

_ERRORS_IN_A_ROW = 16


class Throttle:
    """How many attempts may be in flight: halved on a 429, then one more per attempt that ends."""

    def __init__(self, concurrency: int) -> None:
        self.limit = self._concurrency = concurrency
        self._eased_at = 0.0

    def ease_off(self) -> None:
        # One burst of refusals is one signal.
        if time.monotonic() - self._eased_at > 1:
            self.limit, self._eased_at = max(1, self.limit // 2), time.monotonic()
            log.debug("the server answered 429; easing off to %d attempts at once", self.limit)

    def recover(self) -> None:
        self.limit = min(self.limit + 1, self._concurrency)


class Budget:
    def __init__(self, dollars: Fraction | None) -> None:
        self._allowed = None if dollars is None else dollars * MICRO_CENTS_PER_DOLLAR
        self._spent = self._unpriced = 0
        self._dearest: int | None = None

    def charge(self, attempt: Attempt) -> None:
        if (cost := attempt.cost_micro_cents) is not None:
            self._spent, self._dearest = self._spent + cost, max(cost, self._dearest or 0)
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
            self._task_ids, self._length = set(), 0
            return
        self._task_ids.add(task_id)
        self._length += 1
        if self._length >= _ERRORS_IN_A_ROW and len(self._task_ids) >= self._enough_tasks:
            self.refusal = (
                f"{self._length} attempts in a row ended in errors, the last with: {attempt.reason}"
            )
