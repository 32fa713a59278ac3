"""Carrying a change's attempts from its earlier runs into this one.

Attempts belong to a behaviour, not to a run. Where replay shows that a task behaves as it did in an earlier
run, that run's attempts count here, the failures too. Without replay, only the same commit is taken to behave
the same, and only the tasks that kept it from passing are carried. Either way a re-run adds to the evidence
and cannot replace it.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from functools import cached_property

from hango_eval.gate import findings, health
from hango_eval.gate.findings import Outcome
from hango_eval.gate.verdict import Verdict, decide, rules_of
from hango_eval.records.replay import MAX_AGE_DAYS
from hango_eval.records.results import Attempt, EarlierOutcome, Results, TaskResult
from hango_eval.settings import Rules


def _blamed_by(verdict: Verdict) -> set[str]:
    every_task = [task.id for task in verdict.comparison.candidate.tasks if task.gate and not task.cleared]
    blamed = set[str]()
    for finding in verdict.findings:
        if finding.outcome not in ("fail", "inconclusive"):
            continue
        match finding:
            case findings.Regression(tasks=tasks) | findings.Undecided(tasks=tasks):
                blamed.update(tasks or every_task)
            case findings.ScoreFloor():
                blamed.update(every_task)
            case findings.Unfit("checks_skipped"):
                blamed.update(finding.task_ids)
            case findings.CriticalFailure() | findings.PassRate() | findings.TasksNowFailing():
                blamed.update(finding.blamed)
    return blamed


def _trusting_its_replays(run: Results) -> Results:
    """A task that repeated an older baseline's recording was unchanged by the change, and stays so."""
    return run.model_copy(
        update={"tasks": [task.model_copy(update={"cleared_by": None}) for task in run.tasks]}
    )


def blamed_tasks(base: Results | None, run: Results, rules: Rules) -> set[str]:
    """The tasks whose scored attempts keep a run from passing. For a broad decline, that is all of them.

    Errors and an early stop are left out of account, or cancelling a run would be a way to lose its failures.
    """
    tasks = [task.model_copy(update={"attempts": task.scored}) for task in run.tasks if task.scored]
    unscored = [task.id for task in run.tasks if not task.scored]
    scored = {"tasks": tasks, "unselected": [*run.unselected, *unscored], "complete": True, "shard": None}
    return _blamed_by(decide(base, _trusting_its_replays(run.model_copy(update=scored)), rules))


@dataclass(frozen=True, eq=False)
class EarlierRun:
    """An earlier run of the same change, whose attempts `Reuse` may take over."""

    results: Results
    recording: bytes | None = field(default=None, repr=False)
    """The file of model calls that came with it, unchecked."""
    counted_outcome: Outcome | None = None
    """The verdict of a run that is known only by its counts. Those cannot give it again."""
    is_of_this_change: bool = True
    """False for a label's last run if it was made on another branch."""


@dataclass(frozen=True)
class EarlierRuns:
    """What a search for a change's earlier runs found."""

    runs: Sequence[EarlierRun] = ()
    """Newest first."""
    notes: Sequence[str] = ()
    """A sentence on each that could not be read."""
    is_rerun: bool = False
    """Whether this commit is known to have been run before."""


@dataclass(frozen=True)
class Offer:
    """One earlier run's attempts at one task."""

    run: EarlierRun
    task: TaskResult
    attempts: list[Attempt]
    is_same_commit: bool
    """False also if the task or its agent has been edited, which needs no new commit on a laptop."""

    @property
    def ids(self) -> set[str | None]:
        return {attempt.id for attempt in self.attempts if attempt.id}

    def replaces(self, older: "Offer") -> bool:
        """Whether this run took over all of the older one's attempts, and so speaks for them."""
        return bool(older.ids) and older.ids <= self.ids and (self.is_same_commit or not older.is_same_commit)

    @property
    def failures(self) -> list[Attempt]:
        return [attempt for attempt in self.attempts if attempt.status == "failed"]


def _has_aged(attempts: Iterable[Attempt], earlier: Results, run: Results) -> bool:
    """A provider can change unseen, so attempts age as a recording does."""
    if not run.created_at:
        return False
    oldest_allowed = (datetime.fromisoformat(run.created_at) - timedelta(MAX_AGE_DAYS)).isoformat()
    return any((attempt.started_at or earlier.created_at or "") < oldest_allowed for attempt in attempts)


class Reuse:
    """Says which earlier attempts each task of a run could take over, and adds those that are chosen.

    Replay chooses among `offers` where it can. `carry_blamed` then settles the tasks that it could not.
    """

    def __init__(self, base: Results | None, run: Results, earlier: EarlierRuns, rules: Rules) -> None:
        self._base = base
        self._run = run
        self._rules = rules
        self._is_rerun = earlier.is_rerun
        self.notes = list(earlier.notes)
        # A baseline's own attempts would be compared with themselves.
        identity = (base.label, base.created_at) if base else None
        self.runs = [
            each for each in earlier.runs if (each.results.label, each.results.created_at) != identity
        ]
        self._blamed: dict[EarlierRun, set[str]] = {}

    def note(self, sentence: str) -> None:
        """For the report, on why attempts had to be made again."""
        if sentence not in self.notes:
            self.notes.append(sentence)

    def _is_same_commit(self, earlier: EarlierRun) -> bool:
        return self._run.checkout is not None and earlier.results.checkout == self._run.checkout

    def _is_measured_alike(self, task: TaskResult, old: TaskResult, earlier: Results) -> bool:
        run = self._run
        if (task.private and not old.private) or earlier.timeout != run.timeout:
            return False
        if old.judged and run.judge_model not in (None, earlier.judge_model):
            return False
        return earlier.user_model == run.user_model or not any(each.user_tokens for each in old.attempts)

    @cached_property
    def offers(self) -> dict[str, list[Offer]]:
        """By task id, newest first."""
        tasks = {task.id: task for task in self._run.tasks}
        offers = defaultdict[str, list[Offer]](list)
        has_aged = False
        for earlier in self.runs:
            for old in earlier.results.tasks:
                task = tasks.get(old.id)
                attempts = [attempt for attempt in old.scored if attempt.origin != "replayed"]
                if not task or not attempts or not self._is_measured_alike(task, old, earlier.results):
                    continue
                if _has_aged(attempts, earlier.results, self._run):
                    has_aged = True
                    continue
                is_same_agent = old.agent_fingerprint in (None, task.agent_fingerprint)
                is_same_commit = self._is_same_commit(earlier) and is_same_agent and not task.is_edit_of(old)
                offer = Offer(earlier, old, attempts, is_same_commit)
                if any(newer.replaces(offer) for newer in offers[task.id]):
                    continue
                # Errors are not carried, and the attempts that escaped them may be the ones that pass.
                is_biased = health.has_persistent_errors(old) or any(map(health.is_unexplained, old.attempts))
                if not is_biased or self.is_blamed(offer):
                    offers[task.id].append(offer)
        if has_aged:
            self.note(f"Earlier attempts that are over {MAX_AGE_DAYS} days old were not reused.")
        return dict(offers)

    def is_blamed(self, offer: Offer) -> bool:
        earlier = offer.run
        if earlier.counted_outcome:  # Counts are kept only for the blamed tasks.
            return True
        if earlier not in self._blamed:
            self._blamed[earlier] = blamed_tasks(self._base, earlier.results, self._rules)
        return offer.task.id in self._blamed[earlier]

    def carry(self, task: TaskResult, offer: Offer) -> None:
        attempts = [replace(attempt, reused=True) for attempt in offer.attempts]
        if offer.run.counted_outcome is None:
            task.add_attempts(attempts)
            task.model = task.model or offer.task.model
            task.planned = max(task.planned or 0, offer.task.planned or 0) or None
        elif len(attempts) > len(task.scored):
            # Bare counts cannot be matched with attempts, but they include all that their run had.
            task.attempts = attempts

    def carry_blamed(self, task: TaskResult, offers: Iterable[Offer]) -> None:
        """Add those of the offers that kept an earlier run of this commit from passing."""
        # Bare counts come last, since they serve only if the files are lost.
        for offer in sorted(offers, key=lambda offer: offer.run.counted_outcome is not None):
            if offer.is_same_commit and self.is_blamed(offer):
                self.carry(task, offer)

    def carry_without_replay(self) -> None:
        for task in self._run.tasks:
            self.carry_blamed(task, self.offers.get(task.id, ()))

    def carry_into_merge(self) -> None:
        """If only the merging job is run again, the shards' files lack the attempts that it added before."""
        for task in self._run.tasks:
            ids = {attempt.id for attempt in task.attempts}
            offers = [] if task.cleared else self.offers.get(task.id, [])
            for offer in offers:
                if offer.is_same_commit and offer.ids & ids:
                    self.carry(task, offer)
            self.carry_blamed(task, [offer for offer in offers if offer.run.counted_outcome])

    @cached_property
    def _last_run(self) -> EarlierRun | None:
        """The newest one that came to a verdict."""
        return next((each for each in self.runs if each.results.complete and not each.results.shard), None)

    def blamed_before(self) -> tuple[str, ...]:
        """The tasks that the last run was blamed for, and whose attempts this commit does not inherit."""
        last = self._last_run
        if not last or not last.is_of_this_change or self._is_same_commit(last):
            return ()
        carried = {task.id for task in self._run.tasks if any(each.reused for each in task.attempts)}
        return tuple(sorted(blamed_tasks(self._base, last.results, self._rules) - carried))

    def earlier_outcome(self) -> EarlierOutcome | None:
        """The verdict of the last run, if this one repeats it."""
        if self._is_rerun and not any(map(self._is_same_commit, self.runs)):
            return "lost"
        last = self._last_run
        if not last or not last.is_of_this_change:
            return None
        has_reused = any(attempt.reused for attempt in self._run.attempts())
        if not self._is_same_commit(last) and (not has_reused or self.blamed_before()):
            return None
        outcome = (
            last.counted_outcome
            or decide(self._base, _trusting_its_replays(last.results), rules_of(last.results, {})).outcome
        )
        return None if outcome == "no-baseline" else outcome
