"""Noticing that a sync function cannot run in a thread.

Sync functions run in threads so that attempts can overlap, but plain Python runs them on the main thread,
and some code works only there. The gate then makes the attempt again with the function on the main thread.

Agents often catch a tool's exception and show it to the model, so the common cases are noticed where they
are raised. The rest are recognised by the exception that the function ends with.
"""

import asyncio
import functools
import re
import signal
import sys
import threading
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

_THREAD_ERROR = re.compile(
    r"main thread|same thread|different thread|no current event loop in thread|event loop is already running"
)


@dataclass
class ThreadTrouble:
    """What one call has tried that does not work off the main thread."""

    thread: int | None = None
    """The thread that the worker gave the call. Threads that the code starts itself are its own affair."""
    was_refused: bool = False
    lacks_loop: bool = False

    def calls_for_main_thread(self, exception: str) -> bool:
        """`exception` is the traceback of what the call raised, or empty."""
        return self.was_refused or self.lacks_loop or bool(self.thread and _THREAD_ERROR.search(exception))


current_trouble: ContextVar[ThreadTrouble | None] = ContextVar("current_trouble", default=None)


def _trouble_of_this_thread() -> ThreadTrouble | None:
    trouble = current_trouble.get()
    return trouble if trouble and trouble.thread == threading.get_ident() else None


def _watch_signals() -> None:
    set_handler = signal.signal

    @functools.wraps(set_handler)
    def watched(signalnum: Any, handler: Any) -> Any:
        if trouble := _trouble_of_this_thread():
            trouble.was_refused = True
        return set_handler(signalnum, handler)

    signal.signal = watched


def _watch_event_loops() -> None:
    """Code that finds no loop and then sets its own, as many libraries do, is content with its thread."""
    policy = asyncio.events.BaseDefaultEventLoopPolicy
    get_loop = policy.get_event_loop
    set_loop = policy.set_event_loop

    def watched_get(self: Any) -> Any:
        try:
            return get_loop(self)
        except RuntimeError:
            if trouble := _trouble_of_this_thread():
                trouble.lacks_loop = True
            raise

    def watched_set(self: Any, loop: Any) -> None:
        if trouble := _trouble_of_this_thread():
            trouble.lacks_loop = False
        set_loop(self, loop)

    policy.get_event_loop = watched_get  # type: ignore[method-assign]
    policy.set_event_loop = watched_set  # type: ignore[method-assign]


def _watch_sqlite() -> None:
    """Connections and cursors are written in C, so their exception is the one place to watch them from."""
    from _sqlite3 import ProgrammingError

    def watched(error: Exception, *arguments: object) -> None:
        Exception.__init__(error, *arguments)
        trouble = current_trouble.get()
        if trouble and "same thread" in str(error):
            trouble.was_refused = True

    ProgrammingError.__init__ = watched  # type: ignore[method-assign, assignment]


def watch() -> None:
    """Call this once in a worker process, before the tasks' code is imported."""
    _watch_signals()
    if sys.version_info < (3, 14):  # From then on, the main thread has no loop of its own either.
        _watch_event_loops()
    with suppress(ImportError):  # Python can be built without SQLite.
        _watch_sqlite()
