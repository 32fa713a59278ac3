"""The one retry policy, for every service.

A request that fails in a transient way is tried again after a growing, jittered pause, for `retry_for`
seconds. A pause that the server asks for is waited out even past that, the first few times. A server that
throttles one request while it serves our others is only busy, so the time runs from its last success.
"""

import email.utils
import time
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    from tenacity import RetryCallState

MAX_WAIT_SECONDS = 600.0
_FIRST_PAUSE = 0.05
_LONGEST_PAUSE = 2.0
_RETRY_AFTERS_HONOURED = 5

Result = TypeVar("Result")


class TransientError(Exception):
    """A failure that another try may not meet. The last one is raised when the policy gives up."""

    def __init__(self, cause: str, *, retry_after: float = 0, throttled: bool = False) -> None:
        super().__init__(cause)
        self.retry_after = retry_after
        self.throttled = throttled


Listener = Callable[[TransientError, float], None]
"""Told of each failure that will be retried, and of the seconds until then."""


def retry_after(headers: Mapping[str, str]) -> float:
    """The seconds that a reply asks us to wait."""
    asked = headers.get("retry-after", "")
    with suppress(ValueError):
        return max(0.0, float(asked))
    with suppress(ValueError, OverflowError):
        return max(0.0, email.utils.parsedate_to_datetime(asked).timestamp() - time.time())
    return 0.0


@dataclass
class RetryPolicy:
    """Retries the requests to one service. `Service` and the GitHub client each hold one."""

    retry_for: float
    max_wait: float = MAX_WAIT_SECONDS
    """The most that one request may take, with all its tries and pauses."""
    last_success: float = 0
    """By `time.monotonic()`. The caller keeps it up to date."""

    # The first try is made outside tenacity, since most requests succeed and its set-up is costly.
    async def call(self, one_try: Callable[[], Awaitable[Result]], listener: Listener) -> Result:
        began = time.monotonic()
        try:
            return await one_try()
        except TransientError as error:
            failed = [error]
        from tenacity import AsyncRetrying

        async def next_try() -> Result:
            if failed:
                raise failed.pop()
            return await one_try()

        return await AsyncRetrying(**self._rules(began, listener))(next_try)

    def call_blocking(self, one_try: Callable[[], Result], listener: Listener) -> Result:
        from tenacity import Retrying

        return Retrying(**self._rules(time.monotonic(), listener))(one_try)

    def _rules(self, began: float, listener: Listener) -> dict[str, Any]:
        from tenacity import retry_if_exception_type, wait_random_exponential

        longest = min(_LONGEST_PAUSE, self.retry_for / 4)
        backoff = wait_random_exponential(_FIRST_PAUSE, max=longest, min=min(_FIRST_PAUSE / 2, longest))
        deadline = 0.0

        def stop(state: "RetryCallState") -> bool:
            nonlocal deadline
            error = _failure(state)
            now = time.monotonic()
            deadline = deadline or now + self.retry_for
            if error.throttled:
                deadline = max(deadline, self.last_success + self.retry_for)
            if now + state.upcoming_sleep - began > self.max_wait:
                limit = f"waiting {state.upcoming_sleep:.0f}s more would pass the limit of {self.max_wait:g}s"
                error.args = (f"{error} ({limit})",)
                return True
            asked = error.retry_after and state.attempt_number <= _RETRY_AFTERS_HONOURED
            return now >= deadline and not asked

        return {
            "retry": retry_if_exception_type(TransientError),
            "wait": lambda state: max(backoff(state), _failure(state).retry_after),
            "stop": stop,
            "before_sleep": lambda state: listener(_failure(state), state.upcoming_sleep),
            "reraise": True,
        }


def _failure(state: "RetryCallState") -> TransientError:
    error = state.outcome and state.outcome.exception()
    assert isinstance(error, TransientError)
    return error
