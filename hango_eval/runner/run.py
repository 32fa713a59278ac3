"""A run: rounds of attempts as the policy asks for them, each stored as it ends."""

import functools
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, AsyncExitStack, nullcontext, suppress
from typing import TYPE_CHECKING, cast

from hango_eval._util.coroutines import run_blocking
from hango_eval._util.log import log
from hango_eval.checks.base import GradingContext
from hango_eval.errors import RepeatAttemptError
from hango_eval.gate.policy import Policy
from hango_eval.gateway.gateway import Gateway
from hango_eval.llm.roles import open_judge, open_user
from hango_eval.records.journal import Journal
from hango_eval.records.logs import ConversationLog
from hango_eval.records.privacy import make_public
from hango_eval.records.results import Attempt, Results
from hango_eval.records.store import results_path, set_results_aside
from hango_eval.runner.attempt import run_attempt
from hango_eval.runner.grading import unscored
from hango_eval.runner.plan import resume_keys
from hango_eval.runner.resume import ResumedAttempts
from hango_eval.runner.scheduler import Budget, Cohort, ErrorStreak, Scheduler, Throttle, showing_progress
from hango_eval.settings import Settings
from hango_eval.suite.task import Task
from hango_eval.targets import AttemptContext, Target
from hango_eval.targets.opening import open_targets
from hango_eval.worker.lease import DisturbedError
from hango_eval.worker.pool import Workers

if TYPE_CHECKING:
    from hango_eval.runner.replay import Replay
    from hango_eval.targets.server.target import ServerTarget


class _StoppedError(Exception):
    """The scheduler has been stopped, so no more rounds are made. Its `stop_reason` says why."""


class Runner:
    """Makes the attempts of one run, and stores each as it ends. The pipeline makes it and calls `run`."""

    def __init__(self, tasks: Sequence[Task], settings: Settings, replay: "Replay | None" = None) -> None:
        """Checks that everything the tasks need is configured. Makes no request."""
        self._settings = settings
        self._judge = open_judge(tasks, settings)
        self._user = open_user(tasks, settings)
        self._folder = settings.results_dir.absolute()  # A task's code may change directory.
        self.judge_model = self._judge.model if self._judge else None
        self.user_model = self._user.model if self._user else None
        self._throttle = Throttle(settings.concurrency)
        self._budget = Budget(settings.budget)
        self._gateway = Gateway(settings)
        self._server: ServerTarget | None = None
        self._targets = open_targets(tasks, settings, self._throttle.ease_off, self._watched)
        self._workers = Workers(tasks, settings.python, settings.timeout)
        self._workers.handlers |= self._gateway.worker_entrance.topics
        self._replay = replay
        self._unstored: list[tuple[Attempt, GradingContext]] = []
        self._erring: set[str] = set()
        """Tasks whose latest round had an error, which a resumed run could make up for."""

    def _watched(self, kind: str, target: Target) -> Target:
        """A server is noted before anything wraps it, since only the bare target knows its build."""
        if kind == "hango":
            self._server = cast("ServerTarget", target)
        return self._gateway.around(kind, target)

    def run(
        self,
        tasks: Sequence[Task],
        results: Results,
        policy: Policy,
        forecast: Callable[[], str],
        save: Callable[[], None],
    ) -> None:
        """Add attempts to `results`, starting `tasks` in their order, and `save` it however the run ends.

        `forecast` is logged before the first live attempt, when replay has shown which tasks need any.
        """
        self._forecast = forecast
        self._save = save
        with showing_progress() as self._progress:
            run_blocking(self._run(tasks, results, policy))

    async def _run(self, tasks: Sequence[Task], results: Results, policy: Policy) -> None:
        results.timeout = results.timeout or self._settings.timeout
        self._by_id = {task.id: task for task in results.tasks}
        self._cohort = Cohort()
        self._streak = ErrorStreak(sum(task.gate for task in tasks))
        scheduler = Scheduler(self._attempt, self._throttle, self._refusal)
        self._scheduler = scheduler
        async with AsyncExitStack() as stack:
            stack.push_async_callback(self._gateway.close)
            await stack.enter_async_context(self._workers)
            await self._gateway.start()
            keys = resume_keys(tasks, results, self._settings)
            await self._workers.ready()
            stack.enter_context(scheduler.aborting_on_signals())
            for target in self._targets.values():
                stack.push_async_callback(target.close)
            for model in filter(None, (self._judge, self._user)):
                stack.push_async_callback(model.close)
            self._open_records(keys, results, stack)
            finished = False
            try:
                with suppress(_StoppedError), self._replay_records(tasks, results):
                    await self._make_attempts(tasks, policy)
                    finished = True
            finally:
                results.complete = finished
                results.stop_reason = scheduler.stop_reason
                if self._replay and self._gateway.router.lacked_a_key and not finished:
                    results.stop_reason = self._replay.want_of_keys
                for task in results.tasks:
                    task.model = task.model or self._gateway.models_of(task.id)
                results.other_calls = self._gateway.router.other_calls
                self._save()
                if finished and not self._erring:
                    self._journal.finish()

    def _replay_records(self, tasks: Sequence[Task], results: Results) -> AbstractContextManager[None]:
        if not self._replay:
            return nullcontext()
        return self._replay.open(tasks, results, self._gateway, self._journal.kept_ids, self._run_round)

    async def _make_attempts(self, tasks: Sequence[Task], policy: Policy) -> None:
        """Each round is decided once the one before has been made."""
        resumed = ResumedAttempts(self._journal, self._conversations, tasks, self._by_id)
        if self._server:
            await resumed.drop_those_of_another_build(self._server)
        if self._replay:
            await self._replay.clear_tasks(self._log_replay, self._workers.restart)
        await resumed.recheck_after_a_pause(self._run_announced_round)
        if wanted := policy():
            log.info("%s", self._forecast())
        while wanted:
            await self._run_announced_round([task for task in tasks for _ in range(wanted.get(task.id, 0))])
            resumed.drop_if_contradicted()
            wanted = policy()
        if self._replay:
            await self._replay.check_recording(self._workers.restart)

    async def _run_announced_round(self, attempts: list[Task]) -> None:
        """For live attempts, which the progress line counts before they start."""
        log.debug("starting a round of %d attempts", len(attempts))
        self._progress.plan(len(attempts))
        self._erring -= {task.id for task in attempts}
        await self._run_round(attempts)

    async def _run_round(self, attempts: list[Task]) -> None:
        await self._scheduler.run(self._gateway.in_order(attempts))
        if self._scheduler.stop_reason:
            raise _StoppedError

    def _refusal(self) -> str | None:
        """Why no more attempts may start. A replay costs nothing."""
        if self._replay and self._replay.replayer.has_waiting:
            return None
        return self._streak.refusal or self._budget.refusal

    def _open_records(self, keys: dict[str, str], results: Results, stack: AsyncExitStack) -> None:
        folder = self._folder
        label = self._settings.label
        set_results_aside(results_path(folder, label))
        self._journal = Journal(folder, label, keys, resume=self._settings.resume)
        stack.callback(self._journal.close)
        for task_id, attempts in self._journal.resumed.items():
            self._by_id[task_id].add_attempts(attempts)
        for attempt in (*results.attempts(), *self._journal.erred):
            if attempt.origin == "live":
                self._budget.charge(attempt)
        self._conversations = ConversationLog(folder, label, self._journal.kept_ids)
        stack.callback(self._conversations.close)

    async def _attempt(self, task: Task) -> None:
        new_attempt = functools.partial(AttemptContext, task, step_aside=self._scheduler.step_aside)
        while True:
            with suppress(RepeatAttemptError):
                return await self._workers.undisturbed(new_attempt, self._make)

    async def _make(self, attempt: AttemptContext) -> None:
        target = self._targets[attempt.task.target.kind]
        timeout = self._settings.timeout
        around = self._replay.around(attempt, self._store) if self._replay else nullcontext(self._store)
        try:
            async with around as store:
                await run_attempt(attempt, target, self._judge, self._user, timeout, store, self._cohort)
        except (DisturbedError, RepeatAttemptError):
            self._charge_lost(attempt)
            raise
        finally:
            # Replay keeps an attempt until its task is decided, and the handlers hold its model calls.
            attempt.handlers.clear()

    def _charge_lost(self, attempt: AttemptContext) -> None:
        """It is made again, and leaves no result. The journal keeps what it spent, for a resumed run."""
        self._store_all()  # It may have been disturbed in its teardown, when its result stands.
        is_stored = any(each.id == attempt.id for each in self._by_id[attempt.task.id].attempts)
        if not is_stored and not attempt.is_replayed:
            known = unscored(attempt.transcript)
            lost = Attempt(
                status="error", cost_micro_cents=known.cost_micro_cents, duration_ms=known.duration_ms
            )
            self._journal.record([(attempt.task.id, lost)])
            self._budget.charge(lost)

    def _log_replay(self, attempt: Attempt, context: GradingContext) -> None:
        self._conversations.record([(attempt, context)])
        self._progress.plan(1)  # Only now is it known to count.
        self._progress.note(attempt)

    def _store(self, attempt: Attempt, context: GradingContext) -> None:
        """Attempts that end in one pass of the loop are stored together, so each file is written once.

        That happens before the scheduler learns that they have ended, and so before it starts another.
        """
        if attempt.status == "error":
            self._erring.add(context.task.id)
            log.debug("%s: error: %s", context.task.id, attempt.reason)
        if not self._unstored:
            self._scheduler.call_soon(self._store_all)
        self._unstored.append((attempt, context))

    def _store_all(self) -> None:
        graded = self._unstored
        self._unstored = []
        self._conversations.record(graded)
        for attempt, context in graded:
            make_public(attempt, context)
        build = self._server.build if self._server else None
        self._journal.record(((context.task.id, attempt) for attempt, context in graded), build)
        for attempt, context in graded:
            self._by_id[context.task.id].attempts.append(attempt)
            self._progress.note(attempt)
            self._budget.charge(attempt)
            if context.task.gate:  # Erring may be just what it was quarantined for.
                self._streak.note(context.task.id, attempt)
