"""The words for the gate's findings: one function for each class in `gate/findings.py`.

The text is plain, and may hold task ids and what a server said. Renderers escape it.
"""

from collections.abc import Collection, Iterable
from fractions import Fraction
from functools import singledispatch

from hango_eval._util.redaction import brief, short_commit
from hango_eval._util.text import counted
from hango_eval._util.units import format_cost
from hango_eval.gate import findings
from hango_eval.gate.findings import Finding
from hango_eval.records.results import Drift, EarlierOutcome, Shard

_REASON_LENGTH = 300
_SUITE_CHANGES: dict[findings.SuiteChangeKind, tuple[str, str]] = {
    "removed": ("task", "removed or quarantined"),
    "edited": ("task", "edited"),
    "new_failing": ("new task", "failing"),
    "not_compared": ("task", "not compared"),
    "not_selected": ("task", "not selected"),
}
_EARLIER_OUTCOMES: dict[EarlierOutcome, str] = {
    "pass": "the verdict has changed: an earlier run passed",
    "fail": "the verdict has changed: an earlier run failed",
    "inconclusive": "the verdict has changed: an earlier run was undecided",
    "lost": "this is a re-run, and the earlier run's attempts could not be found",
}
_MOST_EDITS_NAMED = 30
_MOST_DECIMALS = 12
_MOST_NAMED = 3


def number(value: Fraction, decimals: int = _MOST_DECIMALS) -> str:
    """Write a number in decimal notation, with no trailing zeros."""
    whole, part = divmod(round(value * 10**decimals), 10**decimals)
    return f"{whole}.{part:0{decimals}d}".rstrip("0").rstrip(".")


def decimals_apart(*values: Fraction, fewest: int) -> int:
    """Enough decimals that different values read differently."""
    distinct = set(values)
    choices = range(fewest, _MOST_DECIMALS)
    enough = (n for n in choices if len({round(value, n) for value in distinct}) == len(distinct))
    return next(enough, _MOST_DECIMALS)


def percents(*rates: Fraction) -> list[str]:
    """Write rates as percentages. Only a perfect rate reads as 100%, and only zero as 0%."""
    points = [rate * 100 for rate in rates]
    decimals = decimals_apart(*points, Fraction(0), Fraction(100), fewest=1)
    return [f"{number(value, decimals)}%" for value in points]


def named(task_ids: Iterable[str], most: int = _MOST_NAMED) -> str:
    """List tasks in a sentence, as in `a, b, c and 5 others`."""
    names = list(task_ids)
    if len(names) > most + 1:
        names[most:] = [f"{len(names) - most:,} others"]
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def _cause(reason: str | None) -> str:
    return f": {brief(reason, _REASON_LENGTH).rstrip('.')}" if reason else ""


def _level(confidence: Fraction) -> str:
    return f"{number(confidence * 100)}% confidence"


def movement(overall: findings.PassRate) -> str:
    """Say how the pass rate moved. "Rose" and "fell" are kept for a significant move, or a failed gate."""
    old, new = percents(overall.before, overall.after)
    if overall.before == overall.after:
        return f"pass rate held at {new}"
    verb = {"worse": "fell", "better": "rose", "same": "went"}[overall.trend]
    return f"pass rate {'fell' if overall.outcome == 'fail' else verb} from {old} to {new}"


def _against_allowance(overall: findings.PassRate) -> str:
    if overall.after >= overall.before:
        return movement(overall)
    points = "point" if overall.allowance == 1 else "points"
    return f"{movement(overall)} (allowed: {number(overall.allowance)} {points})"


def _tasks(task_ids: Collection[str]) -> str:
    return f"{'task' if len(task_ids) == 1 else 'tasks'} {named(task_ids)}"


def drifted(drift: Drift) -> str:
    return "drifted sharply down" if drift.collapse else "drifted down"


def _decline(drift: Drift) -> str:
    """Word a drift, as in `from 95% to 75%, between commits 4f1c09e and a41c7d2`."""
    old, new = percents(Fraction(drift.before), Fraction(drift.after))
    good = short_commit(drift.last_good)
    bad = short_commit(drift.first_bad)
    if good and good == bad:
        return f"from {old} to {new}, with no new commit after {good}"
    if good and bad:
        return f"from {old} to {new}, between commits {good} and {bad}"
    return f"from {old} to {new}, by commit {bad}" if bad else f"from {old} to {new}"


def _got_worse(tasks: findings.TaskChanges) -> str:
    if len(tasks) > 1:
        return f"tasks {named(tasks)} got worse"
    [(task_id, (before, after))] = tasks.items()
    return f"task {task_id} went from {before} to {after}"


def _error_count(errors: findings.Errors) -> str:
    ended = f"{counted(errors.count, 'attempt')} ended in {'an error' if errors.count == 1 else 'errors'}"
    scored = f"{errors.attempts - errors.count:,} of {errors.attempts:,} scored"
    return f"{scored}, {ended}{_cause(errors.commonest_reason)}"


def side(finding: findings.Unfit) -> str:
    """The opening words for trouble that is the baseline's and not this run's."""
    return "in the baseline, " if finding.in_baseline else ""


def how_many(change: findings.SuiteChange) -> str:
    """Count a change to the suite, as in `3 tasks edited`."""
    noun, what = _SUITE_CHANGES[change.kind]
    return f"{counted(len(change.task_ids), noun)} {what}"


def sentence(finding: Finding) -> str:
    text = clause(finding)
    return f"{text[0].upper()}{text[1:]}."


@singledispatch
def clause(finding: Finding) -> str:
    """Lower case with no full stop. It never opens with a task's id, so that it can start a sentence."""
    raise NotImplementedError(f"{type(finding).__name__} has no wording")


@clause.register
def _(errors: findings.Errors) -> str:
    return f"{_error_count(errors)}. Errors are left out of every rate"


@clause.register
def _(run: findings.Unfit) -> str:
    """Each sentence is made from the fields that its reason fills."""
    errors = _error_count(run.errors) if run.errors else ""
    tasks = _tasks(run.task_ids) if run.task_ids else ""
    match run:
        case findings.Unfit("incomplete"):
            return f"the {'baseline' if run.in_baseline else 'run'} is incomplete{_cause(run.cause)}"
        case findings.Unfit("unscored"):
            return f"{side(run)}no scored attempt for {named(run.task_ids)}{errors and f' ({errors})'}"
        case findings.Unfit("nothing_passed", in_baseline=True):
            return "nothing passed in the baseline, so nothing can be worse than it"
        case findings.Unfit(shard=Shard(index=index, count=count)):
            return f"this is only shard {index} of {count}: merge them first"
        case findings.Unfit(drift=Drift() as drift):
            return (
                f"the baseline branch has {drifted(drift)} {_decline(drift)}, and this run has not recovered"
            )
        case findings.Unfit("checks_skipped", checks=names):
            checks = f"the check {names[0]} has" if len(names) == 1 else f"the checks {named(names)} have"
            return f"{checks} stopped applying in {tasks}, so passes there prove nothing"
    [rate] = percents(Fraction(run.pass_rate))
    return {
        "no_tasks": "the run has no tasks",
        "nothing_passed": "nothing passed in it",
        "nothing_shared": "the baseline and this run share no task",
        "too_many_errors": f"{side(run)}only {errors}",
        "persistent_errors": f"errors kept coming in {tasks} ({errors})",
        "unexplained_errors": (
            f"the gate cannot tell whether the agent or its provider failed in {tasks} ({errors})"
        ),
        "always_crashes": f"the agent crashed in every attempt{_cause(run.cause)}",
        "low_baseline": (
            f"the baseline passes only {rate}, which may be an outage, and this run mostly fails too"
        ),
    }[run.reason]


@clause.register
def _(rerun: findings.Rerun) -> str:
    return _EARLIER_OUTCOMES[rerun.earlier]


@clause.register
def _(run: findings.NoBaseline) -> str:
    if run.pass_rate is None:
        return "this shard has no tasks"
    return f"pass rate is {percents(run.pass_rate)[0]}, with no baseline to compare with"


@clause.register
def _(overall: findings.PassRate) -> str:
    if overall.outcome != "pass" or overall.before == overall.after:
        return _against_allowance(overall)
    if overall.exceeds_allowance and overall.allowance:
        return f"{_against_allowance(overall)}, but the excess is not statistically significant"
    if overall.exceeds_allowance or (overall.trend == "same" and overall.after > overall.before):
        return "no significant change in pass rate ({} → {})".format(*percents(overall.before, overall.after))
    return _against_allowance(overall)


@clause.register
def _(flips: findings.TasksNowFailing) -> str:
    if len(flips.tasks) == 1:
        return f"{_got_worse(flips.tasks)}, from passing to failing"
    return f"{len(flips.tasks):,} tasks went from passing to failing: {named(flips.tasks)}"


@clause.register
def _(mean: findings.ScoreFloor) -> str:
    shown = number(mean.score, decimals_apart(mean.score, mean.floor, Fraction(1), fewest=2))
    relation = "is below" if mean.score < mean.floor else "meets"
    return f"mean score {shown} {relation} the floor of {number(mean.floor)}"


@clause.register
def _(cost: findings.CostRise) -> str:
    costs = f"from {format_cost(float(cost.before))} to {format_cost(float(cost.after))}"
    if cost.is_lower_bound:
        costs += " or more"
    if cost.before:
        rise = (cost.after / cost.before - 1) * 100
        costs = f"{number(rise, decimals_apart(rise, cost.allowed_percent, fewest=0))}%, {costs}"
    return f"the suite's cost rose {costs} (allowed: {number(cost.allowed_percent)}%)"


@clause.register
def _(cost: findings.CostUnknown) -> str:
    lack = "the baseline has no cost" if cost.in_baseline else "no cost"
    return f"the cost limit cannot be checked: {lack} for {named(cost.task_ids)}"


@clause.register
def _(drop: findings.Regression) -> str:
    if len(drop.tasks) > 1:
        return f"{_tasks(drop.tasks)} regressed"
    for task_id, (before, after) in drop.tasks.items():
        return f"task {task_id} regressed, from {before} to {after}"
    return f"{_against_allowance(drop.overall)}: the decline is broad, across many tasks"


@clause.register
def _(test: findings.Significance) -> str:
    drop = f"the drop in {named(test.task_ids)}" if test.task_ids else "the drop"
    if test.significant:
        return f"{drop} is statistically significant, at {_level(test.confidence)}"
    return f"{drop} is not statistically significant. With confidence set, the gate adds attempts to find out"


@clause.register
def _(decline: findings.ClearestTasks) -> str:
    return f"it is clearest in {named(decline.task_ids)}"


@clause.register
def _(drop: findings.ToleratedDrop) -> str:
    return f"{_got_worse(drop.tasks)}, which is statistically significant but breaks no rule"


@clause.register
def _(drop: findings.Undecided) -> str:
    suspicion = movement(drop.overall)
    if drop.tasks:
        suspicion = _got_worse(drop.tasks) if len(drop.tasks) == 1 else f"{_tasks(drop.tasks)} look worse"
    return f"{suspicion}, which is neither confirmed nor ruled out at {_level(drop.confidence)}"


@clause.register
def _(needed: findings.MoreAttemptsNeeded) -> str:
    if needed.in_baseline:
        return (
            "more attempts here are unlikely to settle it, because the baseline has too few. "
            f"Record it with {needed.per_task:,} attempts per task"
        )
    return f"if these rates hold, about {counted(needed.per_task, 'more attempt')} per task would settle it"


@clause.register
def _(doubt: findings.StillInDoubt) -> str:
    if len(doubt.tasks) > 1:
        return f"the gate looked closer at {_tasks(doubt.tasks)}, and found no significant drop"
    [(task_id, (before, after))] = doubt.tasks.items()
    return f"the gate looked closer at task {task_id} ({before} → {after}), and found no significant drop"


@clause.register
def _(baseline: findings.ShallowBaseline) -> str:
    where = f"under {baseline.depth_needed} attempts at {counted(baseline.tasks, 'task')}"
    return f"the baseline has {where}, where a partial drop can be missed"


@clause.register
def _(branch: findings.Drifted) -> str:
    return f"the baseline branch has {drifted(branch.drift)} {_decline(branch.drift)}"


@clause.register
def _(run: findings.NothingToCompare) -> str:
    return "no task is left to compare with the baseline"


@clause.register
def _(run: findings.AllReplayed) -> str:
    return "no change reaches the model"


@clause.register
def _(critical: findings.CriticalFailure) -> str:
    if len(critical.tasks) > 1:
        return f"critical {_tasks(critical.tasks)} failed"
    [(task_id, (passes, scored))] = critical.tasks.items()
    return f"critical task {task_id} failed {scored - passes:,} of {counted(scored, 'attempt')}"


@clause.register
def _(edit: findings.NeedsAcceptance) -> str:
    was = "was" if len(edit.task_ids) == 1 else "were"
    if edit.critical:
        return f"critical {_tasks(edit.task_ids)} {was} edited, removed or unmarked, with no acceptance"
    return f"passing {_tasks(edit.task_ids)} {was} removed or quarantined, with no acceptance"


@clause.register
def _(change: findings.SuiteChange) -> str:
    if acceptance := change.acceptance:
        tasks = "all tasks, as the new baseline" if acceptance.all else _tasks(change.task_ids)
        return f"accepted on purpose for {tasks}{_cause(acceptance.reason)}"
    # An edit can hide a drop, so the reviewer has to see each task that has one.
    if change.kind == "loosened":
        return f"checks were loosened or replaced in {named(change.task_ids, _MOST_EDITS_NAMED)}"
    most = _MOST_EDITS_NAMED if change.kind == "edited" else _MOST_NAMED
    return f"{how_many(change)}: {named(change.task_ids, most)}"


@clause.register
def _(tasks: findings.TasksRenamed) -> str:
    return f"renamed, and still compared: {named(f'{old} to {new}' for old, new in tasks.new_ids.items())}"


@clause.register
def _(setup: findings.SetupChanged) -> str:
    changes = []
    if setup.users:
        changes.append(f"the simulated user changed from {setup.users[0]} to {setup.users[1]}")
    if setup.timeouts:
        changes.append(f"the timeout changed from {setup.timeouts[0]:g} s to {setup.timeouts[1]:g} s")
    return f"{' and '.join(changes)}, which may be the cause"
