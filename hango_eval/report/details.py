"""What the page shows beyond the results files: each task as it was written, and shared conversations.

Artifacts of a public repository are public. So nothing is taken from a private task, or from one that
reads a file which git ignores.
"""

from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from typing import Any

from hango_eval._util.git import GitIgnore
from hango_eval._util.redaction import inert
from hango_eval.checks.base import GradingContext
from hango_eval.errors import UsageError
from hango_eval.records.logs import LoggedAttempt, read_conversations
from hango_eval.records.privacy import masked
from hango_eval.records.results import Attempt
from hango_eval.report.causes import failed_step
from hango_eval.report.prose import Line, clipped, listed, name
from hango_eval.report.tasks import TaskView
from hango_eval.report.view import View
from hango_eval.suite.task import Task

_MAX_INPUT_LENGTH = 4000
_MAX_CONVERSATION_LENGTH = 200_000
_MOST_EXAMPLES = 5
"""Conversations of tasks that fail, but that the report does not explain one by one."""

Entry = tuple[str, str, str]
"""A part of a conversation: its style on the page, its title and its text."""


def _entries(logged: LoggedAttempt, index: int) -> Iterator[Entry]:
    """What was said and called in one step."""
    step = logged.transcript.steps[index]
    yield "user", "User, in a new session" if step.new_session and index else "User", step.input
    for message in step.replies:
        if message.content.strip():
            yield message.role, "Subagent" if message.subagent else message.role.title(), message.content
        for call in message.tool_calls:
            title = f"Calls {call.name} [stubbed]" if call.stubbed else f"Calls {call.name}"
            yield "call", title, call.readable_arguments if call.arguments else ""
            if call.outcome == "error":
                yield "call failed", "Gets an error", call.output or ""
            else:
                yield "call", "Gets no reply" if call.output is None else "Gets", call.output or ""
    if step.failure:
        yield "failed", "The agent failed", step.failure


def _failures(attempt: Attempt, number: int, is_last: bool) -> list[str]:
    """The checks that failed at this step. Those that read the whole conversation go with its last step."""
    lines = [
        f"{check.title}: {check.reason}" if check.reason else check.title
        for check in attempt.checks
        if check.failed and (failed_step(check) == number or (is_last and not failed_step(check)))
    ]
    return [attempt.reason, *lines] if is_last and attempt.reason else lines


def _conversation(logged: LoggedAttempt, public: Attempt, task: Task) -> list[dict[str, Any]]:
    """Step by step. The reasons are those of `public`, which have been through the privacy filter."""
    context = GradingContext(task, logged.transcript, logged.nonce, logged.seed)
    room = _MAX_CONVERSATION_LENGTH
    steps = []
    for index in range(len(logged.transcript.steps)):
        entries = []
        for style, title, text in _entries(logged, index):
            if room <= 0:
                break
            entry = style, inert(masked(title, context)), clipped(masked(text, context), room)
            entries.append(entry)
            room -= sum(map(len, entry))
        failures = _failures(public, index + 1, is_last=index + 1 == len(logged.transcript.steps))
        steps.append({"entries": entries, "failures": list(map(inert, failures)), "cut": room <= 0})
    return steps


class Details:
    """Reads the task files and the local logs for one page."""

    def __init__(self, view: View) -> None:
        self._view = view
        self._git = GitIgnore()
        private = {task.id for task in view.tasks if task.private}
        self._tasks = {
            task.id: task
            for task in view.context.tasks
            if not (task.private or task.id in private or any(map(self._git.ignores, task.source_files)))
        }

    def _may_share(self, task: TaskView) -> bool:
        return task.id in self._tasks and not any(map(self._git.ignores, self._tasks[task.id].input_files))

    def _chosen(self) -> list[TaskView]:
        """Each task that fell or broke a rule. Then a few of the others that failed, the worst first."""
        failing = [task for task in self._view.tasks if task.failed and self._may_share(task)]
        blamed = [task for task in failing if task.fell or task.accused]
        others = [task for task in failing if not (task.fell or task.accused)]
        if self._view.verdict.outcome == "pass":
            others = [task for task in others if task.trend == "failing"]
        elif blamed and self._view.verdict.blamed:
            others = []
        others.sort(key=lambda task: (task.row.change or 0, task.counts.rate))
        return blamed + others[:_MOST_EXAMPLES]

    @cached_property
    def _conversations(self) -> dict[str, list[dict[str, Any]]]:
        """By task id, the conversation of the failing attempt that the report quotes."""
        folder = self._view.context.conversations_in
        if not folder:
            return {}
        wanted = {task.example.id: task.example for task in self._chosen() if task.example}
        found = {}
        with suppress(UsageError):  # A job that merges shards does not have their logs.
            for logged in read_conversations(folder, self._view.run.label) if wanted else ():
                if logged.attempt.id in wanted and logged.task in self._tasks:
                    public = wanted[logged.attempt.id]
                    found[logged.task] = _conversation(logged, public, self._tasks[logged.task])
        return found

    @property
    def summary(self) -> Line:
        """Which conversations the page has, or why it has none though they were asked for."""
        view = self._view
        if not view.context.conversations_in:
            return []
        shared = [task.id for task in view.tasks if task.id in self._conversations]
        if shared:
            names = listed(([name(task_id)] for task_id in shared[:_MOST_EXAMPLES]), len(shared))
            return ["Read a failing conversation: ", *names]
        if self._chosen():
            reason = "the failing attempts were made by another job or an earlier run, which has their logs"
        elif view.verdict.outcome == "pass" and not view.failures:
            reason = "no task got worse"
        elif any(task.failed for task in view.tasks):
            reason = "the failing tasks are private, or read files that git ignores"
        else:
            reason = "no attempt failed"
        return [f"No conversation is shown, because {reason}."]

    def of(self, task_id: str) -> dict[str, Any] | None:
        """The details of one task, as data for the page's script."""
        task = self._tasks.get(task_id)
        if not task:
            return None
        return {
            "description": clipped(task.description or "", _MAX_INPUT_LENGTH),
            "inputs": [clipped(text, _MAX_INPUT_LENGTH) for text in task.written_inputs],
            "conversation": self._conversations.get(task_id),
        }
