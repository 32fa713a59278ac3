"""How far a run has come: a bar on a terminal; elsewhere, a line now and then."""

import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from hango_eval._util.log import log
from hango_eval.records.results import Attempt

_SECONDS_BETWEEN_LINES = 30


class Progress:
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
