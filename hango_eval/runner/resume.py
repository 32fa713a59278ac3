"""Noticing that a server has been deployed again since the attempts that `--resume` would keep.

The journal's keys cover all that is on this machine. A new build behind the same address shows in the
server's version headers, in its having forgotten its runs, or at last in how it behaves.
"""

from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING

from hango_eval._util.log import log
from hango_eval._util.text import counted
from hango_eval.errors import AttemptError, NoVerdictError
from hango_eval.gate.pairing import outcomes
from hango_eval.records.journal import Journal
from hango_eval.records.logs import ConversationLog
from hango_eval.records.results import Attempt, TaskResult
from hango_eval.stats.constants import SUSPICIOUS
from hango_eval.stats.counts import Change, tally
from hango_eval.stats.tasks import Prior
from hango_eval.suite.task import Task

if TYPE_CHECKING:
    from hango_eval.targets.server.target import ServerTarget

_SHORT_PAUSE = timedelta(minutes=10)
"""A deployment in so short a pause is no likelier than one in the middle of a run that never stopped."""


class ResumedAttempts:
    """The attempts at remote agents that a run took from its journal. The runner has it drop stale ones."""

    def __init__(
        self,
        journal: Journal,
        conversations: ConversationLog,
        tasks: Sequence[Task],
        results: Mapping[str, TaskResult],
    ) -> None:
        self._journal = journal
        self._conversations = conversations
        self._tasks = {task.id: task for task in tasks if task.target.kind in ("hango", "http")}
        self._results = [results[task_id] for task_id in self._tasks]
        self._kept = {task_id: journal.resumed[task_id] for task_id in self._tasks.keys() & journal.resumed}

    async def drop_those_of_another_build(self, server: "ServerTarget") -> None:
        task_ids = [task_id for task_id in self._kept if self._tasks[task_id].target.kind == "hango"]
        attempts = [attempt for task_id in task_ids for attempt in self._kept[task_id]]
        if not attempts:
            return
        newest = max(attempts, key=lambda attempt: attempt.started_at or "")
        try:
            is_same = await server.is_same_build(self._journal.builds[newest.id], newest.run_id)
        except (AttemptError, NoVerdictError):
            return  # The first live attempt meets the same fault, and reports it.
        if not is_same:
            self._drop(task_ids, "the server has been deployed again")

    async def recheck_after_a_pause(self, run_round: Callable[[list[Task]], Awaitable[None]]) -> None:
        """Try each task once, and drop the kept attempts of those that fail.

        A task that had all its attempts would otherwise never meet a build that was deployed meanwhile.
        """
        newest = max(
            (attempt.started_at or "" for kept in self._kept.values() for attempt in kept), default=""
        )
        if not newest or datetime.now(UTC) - datetime.fromisoformat(newest) < _SHORT_PAUSE:
            return
        results = [result for result in self._replaceable() if not result.cleared]
        if not results:
            return
        earlier = {attempt.id for result in self._results for attempt in result.attempts}
        log.info("Trying %s once more, in case the server has changed.", counted(len(results), "task"))
        try:
            await run_round([self._tasks[result.id] for result in results])
        finally:
            # A trial decides which attempts count, so it would bias the pass rate if it counted too.
            trials = {
                attempt.id: (result.id, attempt.status)
                for result in self._replaceable()
                for attempt in result.attempts
                if attempt.id not in earlier
            }
            self._remove(trials.keys())
            if failed := list({task_id for task_id, status in trials.values() if status == "failed"}):
                self._drop(failed, "their tasks now failed, so the server may have been deployed again")

    def _replaceable(self) -> list[TaskResult]:
        """One failure of a critical task fails the run, so no mere suspicion may drop it."""
        return [
            result
            for result in self._results
            if result.id in self._kept and not (result.critical and result.passes < len(result.scored))
        ]

    def drop_if_contradicted(self) -> None:
        """Call it after each round. Old passes must not hide a build that fails."""
        if not self._kept:
            return
        before: list[Attempt] = []
        after: list[Attempt] = []
        for result in self._results:
            kept = self._kept.get(result.id, [])
            ids = {attempt.id for attempt in kept}
            new = [attempt for attempt in result.scored if attempt.origin == "live" and attempt.id not in ids]
            # Each task counts as often on both sides, or harder tasks that came later would look like a drop.
            pairs = min(len(kept), len(new))
            before += kept[:pairs]
            after += new[:pairs]
        if _is_worse(before, after) and (task_ids := [result.id for result in self._replaceable()]):
            self._drop(task_ids, "the server does worse, so it may have been deployed again")

    def _drop(self, task_ids: Sequence[str], why: str) -> None:
        ids = {attempt.id for task_id in task_ids for attempt in self._kept.pop(task_id)}
        self._remove(ids)
        log.info("Left out %s, because %s.", counted(len(ids), "resumed attempt"), why)

    def _remove(self, ids: Collection[str | None]) -> None:
        for result in self._results:
            result.attempts = [attempt for attempt in result.attempts if attempt.id not in ids]
        self._journal.forget(ids)
        self._conversations.forget(ids)


def _is_worse(before: Sequence[Attempt], after: Sequence[Attempt]) -> bool:
    """The bar is low, since being wrong costs attempts and never a verdict."""
    change = Change(tally(outcomes(before)), tally(outcomes(after)))
    if not change.after.scored or change.drop <= 0:
        return False
    return Prior([]).evidence(change) >= SUSPICIOUS
