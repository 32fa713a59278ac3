"""What the page shows beyond the results files: each task as it was written, and shared conversations.

Artifacts of a public repository are public. So nothing is taken from a private task, or from one that
reads a file which git ignores.
"""

from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from hango_eval._util.git import GitIgnore
from hango_eval.checks.base import GradingContext
from hango_eval.errors import UsageError
from hango_eval.records.logs import read_conversations
from hango_eval.records.privacy import masked
from hango_eval.report.conversation import transcript_blocks
from hango_eval.report.prose import clipped
from hango_eval.report.screen import as_text
from hango_eval.report.view import View
from hango_eval.suite.task import Task

_MAX_INPUT_LENGTH = 4000
_MAX_CONVERSATION_LENGTH = 200_000


class Details(NamedTuple):
    description: str
    inputs: list[str]
    conversation: str


def _conversations(
    view: View, tasks: Mapping[str, Task], git: GitIgnore, results_dir: Path
) -> dict[str, str]:
    """The failing attempt that the report quotes, for each task that got worse."""
    wanted = {
        task.example.id
        for task in view.tasks
        if task.fell and task.example and task.id in tasks
        if not any(map(git.ignores, tasks[task.id].input_files))
    }
    found = {}
    with suppress(UsageError):  # A job that merges shards does not have their logs.
        for logged in read_conversations(results_dir, view.comparison.candidate.label) if wanted else ():
            if logged.attempt.id in wanted and (task := tasks.get(logged.task)):
                context = GradingContext(task, logged.transcript, logged.nonce, logged.seed)
                blocks = transcript_blocks(logged.transcript, True, partial(masked, context=context))
                found[task.id] = clipped(as_text(blocks), _MAX_CONVERSATION_LENGTH)
    return found


def details(view: View) -> dict[str, Details]:
    git, private = GitIgnore(), {task.id for task in view.tasks if task.private}
    tasks = {
        task.id: task
        for task in view.context.tasks
        if not (task.private or task.id in private or any(map(git.ignores, task.source_files)))
    }
    results_dir = view.context.conversations_in
    conversations = _conversations(view, tasks, git, results_dir) if results_dir else {}
    return {
        task.id: Details(
            clipped(task.description or "", _MAX_INPUT_LENGTH),
            [clipped(text, _MAX_INPUT_LENGTH) for text in task.written_inputs],
            conversations.get(task.id, ""),
        )
        for task in tasks.values()
    }
