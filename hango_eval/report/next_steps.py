"""What a reader should do about a verdict that is not green."""

import re
import shlex
from collections import Counter
from collections.abc import Sequence

from hango_eval._util.redaction import short_commit
from hango_eval.gate import findings
from hango_eval.gate.findings import Finding
from hango_eval.gate.verdict import Verdict
from hango_eval.llm.faults import NO_KEY
from hango_eval.records.results import Drift
from hango_eval.report.commands import MOST_TASKS_BY_NAME, Commands, command, typed
from hango_eval.report.prose import Context, Line, Span, code
from hango_eval.report.tasks import TaskView

NOT_ABOUT_THE_CHANGE = "This says nothing about the change."

_MOST_REMOVED_BY_NAME = 100
_WHEN_MENDED = {
    "provider": "Run it again when the provider is back.",
    "judge": "Run it again when the judge's model answers.",
    "check": "Fix the check that cannot run, then run it again.",
}
_WHEN_A_KEY_IS_MISSING = {
    "provider": "Set a valid API key for the agent's model, then run it again.",
    "judge": "Set a valid API key for the judge's model, then run it again.",
}
_WHEN_THE_CAUSE_IS_UNKNOWN = (
    "These errors may come from an outage or from the agent itself. Find their cause, then run it again."
)


class NextSteps:
    """Writes the advice for each finding that decided the verdict. `View` asks it for its `lines`."""

    def __init__(
        self, verdict: Verdict, tasks: Sequence[TaskView], commands: Commands, context: Context
    ) -> None:
        self._verdict = verdict
        self._tasks = tasks
        self._commands = commands
        self._branch = context.branch or "the baseline"

    def lines(self) -> list[Line]:
        verdict = self._verdict
        lines: list[Line] = []
        if verdict.outcome in ("fail", "inconclusive"):
            for finding in verdict.findings:
                if finding.outcome == verdict.outcome:
                    lines += self._advice(finding)
        elif verdict.drift:
            is_recording = verdict.comparison.candidate.history is not None
            lines = self._after_drift(
                verdict.drift, "" if is_recording else "The drift came before this change. "
            )
        has_commands = any(
            isinstance(part, Span) and part.style == "command" for line in lines for part in line
        )
        if has_commands and self._commands.where_to_run:
            lines.insert(0, self._commands.where_to_run)
        # Two rules may call for the same step.
        return list(dict.fromkeys(map(tuple, lines)))

    def _advice(self, finding: Finding) -> list[Line]:
        commands = self._commands
        match finding:
            case findings.Unfit():
                return self._when_unfit(finding)
            case findings.CriticalFailure():
                rerun = commands.for_tasks(self._named(finding.blamed))
                return [["A critical task must pass every attempt."], *rerun.lines]
            case findings.NeedsAcceptance(task_ids=task_ids):
                # `--all` would not cover a task that is gone, so each one is named.
                accept = self._accept(task_ids[:_MOST_REMOVED_BY_NAME], most=_MOST_REMOVED_BY_NAME)
                return [["Undo that change to the suite. ", *accept]]
            case findings.Undecided(tasks=tasks):
                settle: Line = ["Run it again with a higher ", code("--repeat"), " to settle it. "]
                return [[*settle, *self._accept(list(tasks))]]
            case findings.ScoreFloor(floor=floor):
                advice: Line = ["Fix the failing tasks, or lower ", code("--fail-under"), "."]
                return [advice, *commands.for_score_floor(floor).lines]
            case findings.CostRise(allowed_percent=percent):
                advice = ["Cut the cost, or raise ", code("--max-cost-increase"), " if it is on purpose."]
                test = commands.for_cost_limit(percent)
                return [advice, *(test.lines if test else [])]
            case findings.CostUnknown():
                return [["Have the agent's cost reported, or leave out ", code("--max-cost-increase"), "."]]
            case findings.Drifted(drift=drift):
                return self._after_drift(drift)
        blamed = self._named(finding.blamed)
        rerun = commands.for_tasks(blamed) if blamed else commands.for_decline(self._tasks)
        return [*rerun.lines, self._accept([task.id for task in blamed])]

    def _named(self, task_ids: Sequence[str]) -> list[TaskView]:
        wanted = set(task_ids)
        return [task for task in self._tasks if task.id in wanted]

    def _accept(self, task_ids: Sequence[str] = (), most: int = MOST_TASKS_BY_NAME) -> Line:
        """Suggest the `accept` command. With no tasks, or too many to type, it has `--all`."""
        which = task_ids if 0 < len(task_ids) <= most else ["--all"]
        accept = command("accept", *which, *self._commands.tasks_folder)
        return ["On purpose? ", Span(f"{accept} --reason …", "command")]

    def _after_errors(self, otherwise: str) -> Line:
        errors = [attempt for task in self._tasks for attempt in task.errors]
        owners = Counter(attempt.owner or "" for attempt in errors)
        commonest: str = max(owners, key=owners.__getitem__, default="")
        if commonest == "unknown":
            return [_WHEN_THE_CAUSE_IS_UNKNOWN]
        reasons = {attempt.reason or "" for attempt in errors if attempt.owner == commonest}
        if commonest in _WHEN_A_KEY_IS_MISSING and any(re.search(NO_KEY, reason) for reason in reasons):
            return [_WHEN_A_KEY_IS_MISSING[commonest]]
        return [f"{NOT_ABOUT_THE_CHANGE} {_WHEN_MENDED.get(commonest, otherwise)}"]

    def _after_drift(self, drift: Drift, lead: str = "") -> list[Line]:
        good = short_commit(drift.last_good)
        bad = short_commit(drift.first_bad)
        if not good or not bad or good == bad:
            return [[lead, "Look for the cause in the recent commits, and at the provider."], self._accept()]
        commits = Span(shlex.join(["git", "log", f"{good}..{bad}"]), "command")
        return [[lead, "Look for its cause: ", commits], self._accept()]

    def _when_unfit(self, trouble: findings.Unfit) -> list[Line]:
        commands = self._commands
        record: Line = ["Record the baseline again: ", typed("run", "--record", *commands.agent_options)]
        match trouble:
            case findings.Unfit("collapsed"):
                return [
                    [f"{NOT_ABOUT_THE_CHANGE} Run it again once {self._branch} has recovered."],
                    self._accept(),
                ]
            case findings.Unfit("low_baseline"):
                return [record, self._accept()]
            case findings.Unfit(in_baseline=True) | findings.Unfit("nothing_shared"):
                return [[f"{NOT_ABOUT_THE_CHANGE} ", *record]]
            case findings.Unfit("incomplete"):
                return [self._after_errors("Fix what stopped the run, then run it again.")]
            case findings.Unfit("unexplained_errors"):
                return [[_WHEN_THE_CAUSE_IS_UNKNOWN]]
            case findings.Unfit("always_crashes"):
                return [["Fix the crash. To test the set-up: ", typed("doctor", *commands.agent_options)]]
            case findings.Unfit("checks_skipped"):
                rerun = commands.for_skipped_checks(list(trouble.task_ids))
                return [["Find out why the checks stopped applying."], *(rerun.lines if rerun else [])]
            case findings.Unfit("one_shard"):
                return [["Join the shards with ", typed("merge"), ", then compare the whole."]]
            case findings.Unfit("no_tasks"):
                return [["Add a task: ", typed("add", "--help")]]
        return [self._after_errors("Run it again when the cause of the errors is gone.")]
