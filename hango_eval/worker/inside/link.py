"""How code in the worker talks to the gate, and learns which attempt it is running for.

Each message is `[topic, number, payload]`. A batch of them is one line of JSON.
"""

import itertools
import json
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextvars import ContextVar
from typing import Any, Literal, NamedTuple

Role = Literal["target", "setup", "teardown", "check"]


class Channel:
    """Messages to the gate, in order, from any thread."""

    def __init__(self, write: Callable[[bytes], object]) -> None:
        self._write = write
        self._lock = threading.RLock()
        self._gets_answers = True
        self._batch: list[str] = []
        self._numbers = itertools.count()
        self._questions: dict[int, Future[Any]] = {}

    def post(self, topic: str, number: int | None, payload: Any) -> None:
        """Add a message to the batch that `flush` sends."""
        message = json.dumps([topic, number, payload])
        with self._lock:
            self._batch.append(message)

    def flush(self) -> None:
        with self._lock:
            batch = self._batch
            self._batch = []
            if batch:
                self._write(f"[{','.join(batch)}]\n".encode())

    def ask(self, topic: str, payload: Any) -> Future[Any]:
        number = next(self._numbers)
        answer: Future[Any] = Future()
        answer.set_running_or_notify_cancel()  # Or a waiter's cancellation would make the answer an error.
        with self._lock:
            if self._gets_answers:
                self._questions[number] = answer
            else:
                answer.set_result(None)
        self.post(topic, number, payload)
        self.flush()
        return answer

    def answered(self, number: int, answer: Any) -> None:
        self._questions.pop(number).set_result(answer)

    def stop_waiting(self) -> None:
        """The gate will answer nothing more, but `atexit` handlers and other threads may still ask."""
        with self._lock:
            self._gets_answers = False
        for number in list(self._questions):
            self.answered(number, None)


class Caller(NamedTuple):
    """The attempt that the running code works for, and in which role."""

    attempt: str
    role: Role
    channel: Channel


caller: ContextVar[Caller | None] = ContextVar("caller", default=None)
"""None on import, and in a thread that was started without the context."""

channel: Channel | None = None
"""For what runs with no `caller`. None in a forked child, and in a caller's own process after its run."""

loading = False
"""True while the tasks' code is being imported, when no attempt is running in this process."""


def forked() -> None:
    """A child shares the pipe, but not the thread that reads the answers."""
    global channel
    channel = None
    caller.set(None)


def _current() -> Channel | None:
    current = caller.get()
    return current.channel if current else channel


def notify(topic: str, payload: Any) -> None:
    """Give `payload` to the gate's handler for `topic`. It arrives before the running function's result."""
    if current := _current():
        current.post(topic, None, payload)
        current.flush()


def ask(topic: str, payload: Any) -> Future[Any]:
    """What the gate's handler for `topic` returns, or None if there is no gate to ask."""
    if current := _current():
        return current.ask(topic, payload)
    nobody: Future[Any] = Future()
    nobody.set_result(None)
    return nobody
