"""What a reader should do about a verdict that is not green."""

import shlex
from collections import Counter
from collections.abc import Sequence

from hango_eval._util.redaction import short_commit
from hango_eval.gate import findings
from hango_eval.gate.findings import Finding
from hango_eval.gate.verdict import Verdict
from hango_eval.records.results import Drift
from hango_eval.report.explanations import rerun
from hango_eval.report.prose import Context, Line, Span, command
from hango_eval.report.tasks import TaskView

NOT_ABOUT_THE_CHANGE = "This says nothing about the change."

_MOST_ACCEPTED_BY_NAME = 20
_MOST_REMOVED_BY_NAME = 100
_WHEN_MENDED = {
    "provider": "Run it again when the provider is back.",
    "judge": "Run it again when the judge's model answers.",
    "check": "Fix the check that cannot run, then run it again.",
}


def _typed(*arguments: str) -> Span:
    return Span(command(*arguments), "command")


def _accept(task_ids: Sequence[str], context: Context, most: int = _MOST_ACCEPTED_BY_NAME) -> Line:
    """With no tasks, or too many to type, it accepts the whole suite's new level."""
    which = task_ids if 0 < len(task_ids) <= most else ["--all"]
    options = context.rerun_options
    folder = options[options.index("--tasks") :][:2] if "--tasks" in options else ()
    return ["On purpose? ", Span(f"{command('accept', *which, *folder)} --reason …", "command")]


def _after_errors(tasks: Sequence[TaskView], otherwise: str) -> Line:
    owners = Counter(attempt.owner or "" for task in tasks for attempt in task.errors)
    owner = max(owners, key=owners.__getitem__, default="")
    return [f"{NOT_ABOUT_THE_CHANGE} {_WHEN_MENDED.get(owner, otherwise)}"]


def _after_drift(drift: Drift, context: Context) -> Line:
    good, bad = short_commit(drift.last_good), short_commit(drift.first_bad)
    if not good or not bad or good == bad:
        return ["Look for the cause in the recent commits, and at the provider. ", *_accept([], context)]
    commits = Span(shlex.join(["git", "log", f"{good}..{bad}"]), "command")
    return ["Look for its cause: ", commits, " · ", *_accept([], context)]


def _when_unfit(trouble: findings.Unfit, tasks: Sequence[TaskView], context: Context) -> Line:
    record: Line = ["Record the baseline again: ", _typed("run", "--record", *context.rerun_options)]
    match trouble:
        case findings.Collapsed():
            remedy = (
                f"{NOT_ABOUT_THE_CHANGE} Run it again once {context.branch or 'the baseline'} has recovered. "
            )
            return [remedy, *_accept([], context)]
        case findings.LowBaseline():
            return [*record, " · ", *_accept([], context)]
        case findings.Unfit(in_baseline=True) | findings.NothingShared():
            return [f"{NOT_ABOUT_THE_CHANGE} ", *record]
        case findings.Incomplete():
            return _after_errors(tasks, "Fix what stopped the run, then run it again.")
        case findings.AlwaysCrashes():
            return ["Fix the crash. To test the set-up: ", _typed("doctor", *context.rerun_options)]
        case findings.ChecksSkipped(checks=checks):
            return [
                "Find out why the checks stopped applying. ",
                *rerun([t for t in tasks if t.id in checks]),
            ]
        case findings.OneShard():
            return ["Join the shards with ", _typed("merge"), ", then compare the whole."]
        case findings.NoTasks():
            return ["Add a task: ", _typed("add", "--help")]
    return _after_errors(tasks, "Run it again when the cause of the errors is gone.")


def _step(finding: Finding, tasks: Sequence[TaskView], selectors: Sequence[str], context: Context) -> Line:
    named = {*finding.blamed, *(finding.tasks if isinstance(finding, findings.Undecided) else ())}
    accused = [task for task in tasks if task.id in named]
    again = rerun(accused) if accused else ["Rerun: ", _typed("run", *selectors, *context.rerun_options)]
    accept = _accept([task.id for task in accused], context)
    match finding:
        case findings.Unfit():
            return _when_unfit(finding, tasks, context)
        case findings.CriticalFailure():
            return ["A critical task must pass every attempt. ", *again]
        case findings.NeedsAcceptance(task_ids=task_ids):
            # `--all` would not cover a task that is gone.
            named_ids = _accept(task_ids[:_MOST_REMOVED_BY_NAME], context, _MOST_REMOVED_BY_NAME)
            return ["Undo that change to the suite. ", *named_ids]
        case findings.Undecided():
            return ["Run it again with a higher ", Span("--repeat", "code"), " to settle it. ", *accept]
        case findings.ScoreFloor():
            return ["Fix the failing tasks, or lower ", Span("--fail-under", "code"), "."]
        case findings.CostRise():
            return ["Cut the cost, or raise ", Span("--max-cost-increase", "code"), " if it is on purpose."]
        case findings.CostUnknown():
            return ["Have the agent's cost reported, or leave out ", Span("--max-cost-increase", "code"), "."]
        case findings.Drifted(drift=drift):
            return _after_drift(drift, context)
    return [*again, " · ", *accept]


def next_steps(
    verdict: Verdict, tasks: Sequence[TaskView], selectors: Sequence[str], context: Context
) -> list[Line]:
    """One for each rule that gave the outcome. `selectors` name the groups that a broad decline is in."""
    if verdict.outcome in ("fail", "inconclusive"):
        deciding = [finding for finding in verdict.findings if finding.outcome == verdict.outcome]
        return list(dict.fromkeys(tuple(_step(finding, tasks, selectors, context)) for finding in deciding))
    if verdict.drift:
        innocent = [] if verdict.comparison.candidate.history else ["The drift came before this change. "]
        return [[*innocent, *_after_drift(verdict.drift, context)]]
    return []
