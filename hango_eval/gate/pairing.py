"""Each task of a run beside its own past: its results on the baseline, and any acceptance of a drop."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from functools import cached_property

from hango_eval.records.results import Acceptance, Attempt, Results, TaskResult
from hango_eval.stats.counts import Tally, tally
from hango_eval.stats.sequential import Sample


def outcomes(attempts: Iterable[Attempt]) -> list[bool]:
    return [attempt.status == "passed" for attempt in attempts if attempt.status != "error"]


def in_starting_order(task: TaskResult) -> list[Attempt]:
    """The task's scored attempts, in the order in which they began.

    They are stored as they end, and failures may end sooner or later than passes.
    """
    scored = task.scored
    if task.planned is None or len(scored) <= task.planned:
        return scored
    return sorted(scored, key=lambda attempt: attempt.started_at or "")


def planned_attempts(task: TaskResult) -> list[Attempt]:
    """The attempts that give an unbiased figure: the scored ones, without follow-ups."""
    return task.scored if task.planned is None or task.cleared else in_starting_order(task)[: task.planned]


def pooled(task: TaskResult) -> Tally:
    """A task's counts as a baseline: those of its history, or without one its own."""
    return Tally(*task.history.pool) if task.history else tally(outcomes(planned_attempts(task)))


def pooled_as_planned(task: TaskResult) -> Tally:
    """A task's counts as a baseline without its follow-ups, which would bias a total."""
    return Tally(*task.history.planned_pool) if task.history and task.history.planned_pool else pooled(task)


@dataclass
class Pair:
    """One task on the baseline and in the run. `pair_up` makes one for each task that either side has."""

    id: str
    base: TaskResult | None
    candidate: TaskResult | None
    accepted: Acceptance | None

    @cached_property
    def before(self) -> Tally:
        return pooled(self.base) if self.base else Tally(0, 0)

    @cached_property
    def before_as_planned(self) -> Tally:
        return pooled_as_planned(self.base) if self.base else Tally(0, 0)

    @property
    def edited(self) -> bool:
        return bool(self.base and self.candidate and self.candidate.is_edit_of(self.base))

    @property
    def decides(self) -> bool:
        """Whether its pass rate is held to the baseline's."""
        return bool(self.candidate and self.candidate.gate and self.before.scored and not self.accepted)

    def sample(self) -> Sample:
        assert self.candidate
        passed = outcomes(in_starting_order(self.candidate))
        return Sample(self.before, passed, self.candidate.planned or len(passed), self.before_as_planned)


def spent_acceptances(base: Results) -> set[str]:
    """An acceptance is spent, for good, once a run of the baseline branch has seen it."""
    spent = {acceptance.id for acceptance in base.acceptances}
    if base.history:
        spent.update(base.history.spent)
    return spent


def has_accepted_level(base: Results) -> bool:
    return any(each.all for each in base.acceptances) or bool(base.history and base.history.level_accepted)


def new_acceptances(base: Results | None, candidate: Results) -> list[Acceptance]:
    if base is None:
        return []
    spent = spent_acceptances(base)
    return [acceptance for acceptance in candidate.acceptances if acceptance.id not in spent]


def _unique(tasks: Iterable[TaskResult], key: Callable[[TaskResult], Hashable]) -> dict[Hashable, TaskResult]:
    """Index the tasks by `key`, leaving out any that share their key with another."""
    groups = defaultdict(list)
    for task in tasks:
        if task.fingerprint:
            groups[key(task)].append(task)
    return {shared: group[0] for shared, group in groups.items() if len(group) == 1}


def _renames(gone: dict[str, TaskResult], new: dict[str, TaskResult]) -> dict[str, TaskResult]:
    """For each new id, find the one task that has gone with the same inputs and checks.

    Each match is removed from both `gone` and `new`.
    """
    found = {}
    keys: list[Callable[[TaskResult], Hashable]] = [
        lambda task: (task.fingerprint, task.agent_fingerprint),
        lambda task: task.fingerprint,
        lambda task: task.logic_fingerprint or task.fingerprint,
    ]
    for key in keys:
        olds = _unique(gone.values(), key)
        for shared, task in _unique(new.values(), key).items():
            if shared in olds:
                found[new.pop(task.id).id] = gone.pop(olds[shared].id)
    return found


def pair_up(base: Results | None, candidate: Results) -> list[Pair]:
    """Every task that either side has, in order of id. A renamed task is one pair, under its new id."""
    unselected = set(candidate.unselected)
    # What neither run selected is no part of the comparison.
    old: dict[str, TaskResult] = {}
    if base:
        old |= {task.id: task for task in base.carried if task.id not in unselected}
        old |= {task.id: task for task in base.tasks}
    new = {task.id: task for task in candidate.tasks}
    gone = {key: old[key] for key in old.keys() - new.keys() - unselected}
    added = {key: new[key] for key in new.keys() - old.keys()}
    for task_id, task in _renames(gone, added).items():
        old[task_id] = old.pop(task.id)
    accepted = {task_id: each for each in new_acceptances(base, candidate) for task_id in each.tasks}

    def acceptance(task_id: str) -> Acceptance | None:
        was = old[task_id].id if task_id in old else task_id
        # The rows of a sheet that is gone can be named only by the id that they shared.
        family = "" if task_id in new else task_id.rpartition("/")[0]
        return accepted.get(task_id) or accepted.get(was) or accepted.get(family)

    return [Pair(key, old.get(key), new.get(key), acceptance(key)) for key in sorted(old | new)]
