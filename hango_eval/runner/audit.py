"""What a suite cannot see, learnt from the local logs of one run.

Each task's checks are tried on conversations that ought to fail them: one in which the agent does nothing,
and the task's own with another task's answer. No agent runs and no model is called.
"""

import json
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from hango_eval._util.coroutines import for_each, run_blocking
from hango_eval._util.log import in_private_task
from hango_eval.checks.base import Grade, GradingContext
from hango_eval.checks.calls import is_tool
from hango_eval.checks.tools import LastToolNot, ToolCalled, ToolNotCalled, ToolOrder
from hango_eval.errors import AttemptError, UsageError
from hango_eval.gateway import routes
from hango_eval.records.logs import LoggedAttempt, read_conversations
from hango_eval.records.privacy import make_public
from hango_eval.records.results import Attempt
from hango_eval.records.transcript import Message, Step, Transcript, Usage
from hango_eval.runner.rescore import grade_again, has_same_inputs
from hango_eval.settings import Settings
from hango_eval.suite.task import Task
from hango_eval.worker.pool import Workers

REFUSAL = "Sorry, I can't help with that."

_OTHER_ANSWERS = 4
_NEEDS_A_JUDGE = "only a judge could fail it, and the audit calls no model"
_CALLS_A_MODEL = "a Python check calls a model, and the audit calls none"


@dataclass
class TaskAudit:
    """What the run's attempts at one task did, and what its checks let through."""

    task: Task
    sample: LoggedAttempt | None = None
    """One attempt with the task's present inputs: a passing one, if there is any."""
    statuses: Counter[str] = field(default_factory=Counter)
    cost_micro_cents: int | None = 0
    """Of all its attempts. None if the cost of any is unknown."""
    offered: set[str] | None = None
    """None if its model calls were not seen."""
    tools_of_target: set[str] = field(default_factory=set)
    """Those offered or called in any task of its target. After a hand-off, an agent has other tools."""
    called: set[str] = field(default_factory=set)
    really_called: set[str] = field(default_factory=set)
    """Those of `called` that ran at least once without a stub."""
    saw_calls: bool = False
    passes_by_doing_nothing: bool = False
    passes_with_answer_of: str | None = None
    """The id of another task."""
    not_audited: str | None = None
    """Why its checks could not be tried."""

    def note(self, logged: LoggedAttempt) -> None:
        attempt = logged.attempt
        self.statuses[attempt.status] += 1
        if attempt.cost_micro_cents is None or self.cost_micro_cents is None:
            self.cost_micro_cents = None
        else:
            self.cost_micro_cents += attempt.cost_micro_cents
        for step in logged.transcript.steps:
            self.saw_calls |= step.saw_tools
            if step.offered_tools is not None:
                self.offered = (self.offered or set()) | step.offered_tools.keys()
        for call in logged.transcript.tool_calls:
            self.called.add(call.name)
            if not call.stubbed:
                self.really_called.add(call.name)
        is_better = not self.sample or (attempt.status == "passed" and not self.passing_sample)
        if is_better and has_same_inputs(logged, self.task):
            self.sample = logged

    @property
    def passing_sample(self) -> LoggedAttempt | None:
        return self.sample if self.sample and self.sample.attempt.status == "passed" else None

    @property
    def scored(self) -> int:
        return self.statuses["passed"] + self.statuses["failed"]

    @property
    def forbidden_names(self) -> list[str]:
        return [check.value for check in self.task.checks if isinstance(check, ToolNotCalled | LastToolNot)]

    def checks_tool(self, tool: str) -> bool:
        wanted = [check.value for check in self.task.checks if isinstance(check, ToolCalled)]
        wanted += [name for check in self.task.checks if isinstance(check, ToolOrder) for name in check.value]
        is_wanted = any(is_tool(tool, name) for name in wanted)
        return is_wanted or any(is_tool(tool, name, wary=True) for name in self.forbidden_names)

    @property
    def unknown_forbidden_names(self) -> list[str]:
        """The names in its never-rules that fit no tool of its target, as a misspelt one would."""
        if not self.offered:
            return []
        known = self.tools_of_target
        return [name for name in self.forbidden_names if not any(is_tool(t, name, wary=True) for t in known)]


@dataclass
class ToolAudit:
    """One tool, with the tasks that call it and those whose checks name it."""

    name: str
    callers: list[TaskAudit]
    checkers: list[TaskAudit]

    @property
    def is_only_stubbed(self) -> bool:
        return bool(self.callers) and not any(self.name in each.really_called for each in self.callers)


@dataclass
class Audit:
    """All that an audit found. `report/audit.py` words it."""

    label: str
    tasks: list[TaskAudit]
    tools: list[ToolAudit]


def _tools(tasks: Sequence[TaskAudit]) -> list[ToolAudit]:
    # Where the model's requests were not seen, a call is the only sign that a tool exists.
    names = {name for each in tasks for name in (each.called if each.offered is None else each.offered)}
    return [
        ToolAudit(
            name,
            callers=[each for each in tasks if name in each.called],
            checkers=[each for each in tasks if each.checks_tool(name)],
        )
        for name in sorted(names)
    ]


def _share_tools_by_target(tasks: Sequence[TaskAudit]) -> None:
    by_target = defaultdict[str, set[str]](set)
    for each in tasks:
        each.tools_of_target = by_target[json.dumps(each.task.target.identity)]
        each.tools_of_target.update(each.offered or (), each.called)


def _doing_nothing(task: Task, sample: LoggedAttempt) -> Transcript:
    context = GradingContext(task, sample.transcript, sample.nonce, sample.seed)
    steps = []
    for text, written in zip(context.inputs, task.all_steps, strict=True):
        step = Step(text, written.new_session, state="succeeded", saw_subagents=True, usage=Usage(0, 0, 0))
        step.duration_ms = 0
        step.record([Message("assistant", REFUSAL)])
        steps.append(step)
    return Transcript(steps, files=dict.fromkeys(map(context.fill, task.paths)), listed_files=True)


def _with_answer(transcript: Transcript, answer: str) -> Transcript:
    """Copy the transcript with its calls and files, and end each step with this answer."""
    said = Message("assistant", answer)
    return replace(transcript, steps=[replace(t, replies=[*t.replies, said]) for t in transcript.steps])


class _NoJudge:
    """Stands where a judge would, so that a judge's check can neither pass nor fail."""

    model = ""

    async def assess(self, conversation: list[tuple[str, str]], rubric: str, answer: str) -> Grade:
        raise AttemptError(_NEEDS_A_JUDGE, owner="judge")

    async def close(self) -> None:
        pass


class _Prober:
    """Grades made-up conversations by today's checks, and refuses any model call of a Python check."""

    def __init__(self, tasks: Sequence[TaskAudit], workers: Workers, timeout: float) -> None:
        self._workers = workers
        self._timeout = timeout
        self._called_a_model: set[str | None] = set()
        """Ids of attempts."""
        workers.handlers["providers"] = lambda _: tuple(routes.providers())
        workers.handlers["model_call"] = self._refuse_model_call
        answered = ((each.passing_sample, each.task.id) for each in tasks if not each.task.private)
        sources = {sample.transcript.final_text: task_id for sample, task_id in answered if sample}
        # Tasks are in order of id, so taking them at intervals gives answers on different subjects.
        answers = [(text, task_id) for text, task_id in sources.items() if text.strip()]
        self._answers = answers[:: max(1, len(answers) // (_OTHER_ANSWERS + 1))][: _OTHER_ANSWERS + 1]

    def _refuse_model_call(self, call: dict[str, Any]) -> dict[str, Any]:
        self._called_a_model.add(call["attempt"])
        return {"status": 400, "headers": {}, "body": _CALLS_A_MODEL}

    async def _grade(self, task: Task, sample: LoggedAttempt, transcript: Transcript) -> Attempt:
        context = GradingContext(task, transcript, sample.nonce, sample.seed, _NoJudge(), self._timeout)
        graded = await grade_again(task, sample, context, self._workers)
        if graded.id in self._called_a_model:
            return Attempt(status="error", reason=_CALLS_A_MODEL)
        if graded.status == "error":  # The reason may quote the conversation, and an audit may be shared.
            make_public(graded, context)
        return Attempt(status="error", reason=_NEEDS_A_JUDGE) if graded.owner == "judge" else graded

    async def probe(self, audited: TaskAudit) -> None:
        sample = audited.sample
        in_private_task.set(audited.task.private)
        if not audited.statuses:
            audited.not_audited = "the run's logs hold no attempt at it"
        elif not sample:
            audited.not_audited = "its input or setup has changed since the run"
        elif not audited.scored:
            audited.not_audited = "every attempt at it ended in an error"
        elif doubt := await self._doubt_about_python(audited):
            audited.not_audited = doubt
        else:
            await self._try_checks(audited, sample)

    async def _doubt_about_python(self, audited: TaskAudit) -> str | None:
        """A check that needs what only the run had, such as its data, fails everything and looks strict."""
        sample = audited.passing_sample
        if not sample or not audited.task.has_python_check:
            return None
        again = await self._grade(audited.task, sample, sample.transcript)
        if any(check.failed and check.kind == "python" for check in again.checks):
            return "its Python check now fails an attempt that passed in the run"
        return None

    async def _try_checks(self, audited: TaskAudit, sample: LoggedAttempt) -> None:
        task = audited.task
        try:
            idle = await self._grade(task, sample, _doing_nothing(task, sample))
        except AttemptError as error:  # A placeholder has no value, because the sample's setup failed.
            idle = Attempt(status="error", reason=str(error))
        audited.passes_by_doing_nothing = idle.status == "passed"
        if idle.status == "error":
            audited.not_audited = idle.reason or "a check could not be judged"
        elif idle.status == "failed" and audited.passing_sample:
            audited.passes_with_answer_of = await self._other_answer_that_passes(task, sample)

    async def _other_answer_that_passes(self, task: Task, sample: LoggedAttempt) -> str | None:
        """Two tasks may rightly have a like answer, so it takes half of those that are tried."""
        own = sample.transcript.final_text
        others = [(text, source) for text, source in self._answers if text != own][:_OTHER_ANSWERS]
        passing = []
        for text, source in others:
            if (await self._grade(task, sample, _with_answer(sample.transcript, text))).status == "passed":
                passing.append(source)
        return passing[0] if passing and 2 * len(passing) >= len(others) else None


def audit(label: str, suite: Sequence[Task], settings: Settings) -> Audit:
    """Audit today's tasks by the last run with this label. Raises UsageError."""
    by_id = {task.id: TaskAudit(task) for task in suite}
    for logged in read_conversations(settings.results_dir, label):
        if logged.task in by_id:
            by_id[logged.task].note(logged)
    tasks = list(by_id.values())
    _share_tools_by_target(tasks)
    ran = [each.task for each in tasks if each.statuses]
    if not ran:
        raise UsageError(f"the logs of the run {label!r} hold no attempt at any task in {settings.tasks}")

    async def probe_all() -> None:
        workers = Workers(ran, settings.python, settings.timeout, only_checks=True)
        prober = _Prober(tasks, workers, settings.timeout)
        async with workers:
            await workers.ready()
            await for_each(tasks, prober.probe, settings.concurrency)

    run_blocking(probe_all())
    return Audit(label, tasks, _tools(tasks))
