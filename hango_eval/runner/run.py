"""A run: rounds of attempts as the policy asks for them, each stored as it ends.

A progress bar on a terminal; elsewhere, a line now and then.
"""

import asyncio
import os
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AsyncExitStack, contextmanager
from pathlib import Path

from hango_eval import usercode
from hango_eval._util.log import log
from hango_eval.checks.base import CheckContext
from hango_eval.llm.judge import open_judge
from hango_eval.records.journal import Journal, local_folder
from hango_eval.records.logs import ConversationLog
from hango_eval.records.privacy import make_public
from hango_eval.records.results import Attempt, Results, TaskResult
from hango_eval.records.store import results_path, write_results
from hango_eval.runner.attempt import run_attempt
from hango_eval.runner.plan import shares_memory
from hango_eval.runner.scheduler import Budget, ErrorStreak, Scheduler, Throttle
from hango_eval.settings import Settings
from hango_eval.suite.loading import import_functions
from hango_eval.suite.task import Task
from hango_eval.targets import open_targets
from hango_eval.targets.base import AttemptContext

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


Policy = Callable[[Sequence[TaskResult]], dict[str, int]]
"""Given the attempts so far, how many more to start per task; nothing when the run is done."""


def _keep_previous(path: Path) -> None:
    """A stopped run must replace the label's results, or they would pass for its own. They are not lost."""
    if path.is_file() and b'"complete": false' not in path.read_bytes():
        path.replace(local_folder(path.parent / "previous") / path.name)


class Runner:
    def __init__(self, tasks: Sequence[Task], settings: Settings) -> None:
        """Checks that everything the tasks need is configured. Makes no request."""
        self._settings, self._judge = settings, open_judge(tasks, settings)
        self._folder = settings.results_dir.absolute()  # A task's code may change directory.
        self.judge_model = self._judge.model if self._judge else None
        self._throttle, self._budget = Throttle(settings.concurrency), Budget(settings.budget)
        self._targets = open_targets(tasks, settings, self._throttle.ease_off)
        import_functions(tasks)
        self.memory_writers: list[str] = []

    def run(self, tasks: Sequence[Task], results: Results, policy: Policy) -> None:
        """Add attempts to `results`, starting `tasks` in their order, and write it however the run ends."""
        with showing_progress() as self._progress, usercode.captured_output():
            asyncio.run(self._run(tasks, results, policy))

    async def _run(self, tasks: Sequence[Task], results: Results, policy: Policy) -> None:
        results.timeout = self._settings.timeout
        self._by_id = {task.id: task for task in results.tasks}
        self._streak = ErrorStreak(len(tasks))
        scheduler = Scheduler(
            self._attempt, self._throttle, lambda: self._streak.refusal or self._budget.refusal
        )
        async with AsyncExitStack() as stack:
            stack.enter_context(scheduler.aborting_on_signals())
            for target in self._targets.values():
                stack.push_async_callback(target.close)
            if self._judge:
                stack.push_async_callback(self._judge.close)
            self._open_records(results, stack)
            finished = False
            try:
                while not scheduler.stop_reason and (wanted := policy(results.tasks)):
                    log.debug("starting a round of %d attempts", sum(wanted.values()))
                    self._progress.plan(sum(wanted.values()))
                    await scheduler.run(task for task in tasks for _ in range(wanted.get(task.id, 0)))
                finished = not scheduler.stop_reason
            finally:
                results.complete, results.stop_reason = finished, scheduler.stop_reason
                if not finished:
                    _keep_previous(results_path(self._folder, results.label))
                write_results(results, self._folder)

    def _open_records(self, results: Results, stack: AsyncExitStack) -> None:
        folder, label = self._folder, self._settings.label
        build = f"{results.git_commit} {results.judge_model}"
        self._journal = Journal(folder, label, results.tasks, build=build, resume=self._settings.resume)
        stack.callback(self._journal.close)
        for task_id, attempts in self._journal.resumed.items():
            self._by_id[task_id].attempts += attempts
        for attempt in (*results.attempts(), *self._journal.erred):
            self._budget.charge(attempt)
        self._conversations = ConversationLog(folder, label, self._journal.kept_ids)
        stack.callback(self._conversations.close)

    async def _attempt(self, task: Task) -> None:
        target = self._targets[task.target.kind]
        await run_attempt(AttemptContext(task), target, self._judge, self._settings.timeout, self._store)

    def _store(self, attempt: Attempt, context: CheckContext) -> None:
        task = context.task
        self._conversations.record(attempt, context)
        if attempt.status == "error":
            log.debug("%s: error: %s", task.id, attempt.reason)
        make_public(attempt, context)
        self._journal.record(task.id, attempt)
        self._by_id[task.id].attempts.append(attempt)
        self._budget.charge(attempt)
        self._streak.note(task.id, attempt)
        self._progress.note(attempt)
        if shares_memory(task, context.transcript) and task.id not in self.memory_writers:
            self.memory_writers.append(task.id)
