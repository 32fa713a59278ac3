"""`show`: reading a run's attempts, from the local logs or else from its results file."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import click

from hango_eval._util.options import any_text, declared, parse_options
from hango_eval._util.text import composed, counted
from hango_eval.cli import flags
from hango_eval.errors import UsageError, did_you_mean
from hango_eval.settings import Settings

if TYPE_CHECKING:
    from hango_eval.records.results import Results
    from hango_eval.report.conversation import ShownAttempt
    from hango_eval.report.screen import Block

_NO_LOGS = (
    "This run's conversations are not on this machine, so only its answers, tool names and checks are shown."
)


class _Run:
    """The run that a label or a file names.

    A run that was made here has left its conversations in the logs. One that was fetched has only its
    results file, and any logs under its label belong to another run.
    """

    def __init__(self, folder: Path, label_or_file: str) -> None:
        from hango_eval.records.store import read_results, results_path

        self.folder = folder
        self.label = label_or_file
        self._path = results_path(folder, label_or_file)
        self.results: Results | None = None
        if label_or_file.endswith(".json") and not self._path.exists():
            self._path = Path(label_or_file)
            self.results = read_results(self._path)
            self.folder = self._path.parent
            self.label = self.results.label
        else:
            with suppress(UsageError):  # The logs outlive their results file.
                self.results = read_results(self._path)
        self.has_logs = self._has_logs(is_named_by_file=self.label != label_or_file)

    def _has_logs(self, *, is_named_by_file: bool) -> bool:
        from hango_eval.records.journal import conversations_path
        from hango_eval.records.logs import read_conversations
        from hango_eval.records.store import read_results

        try:
            first = next(read_conversations(self.folder, self.label), None)
        except UsageError as error:
            if self._path.exists():
                self.results = self.results or read_results(
                    self._path
                )  # It says what is wrong with the file.
                return False
            hint = "`hango-eval show` lists the labels; for a task, use `hango-eval show LABEL TASK`."
            raise UsageError(f"{error}\n{hint}") from None
        if not self.results or (
            first and any(each.id == first.attempt.id for each in self.results.attempts())
        ):
            return True
        # A run that is still going, or was killed, has newer logs than results.
        logged_at = conversations_path(self.folder, self.label).stat().st_mtime
        return not is_named_by_file and logged_at > self._path.stat().st_mtime

    def attempts(self, task_id: str | None = None) -> Iterator["ShownAttempt"]:
        from hango_eval.records.logs import read_conversations
        from hango_eval.report.conversation import ShownAttempt

        if self.has_logs:
            for logged in read_conversations(self.folder, self.label, task_id):
                yield ShownAttempt(logged.task, logged.attempt, logged.transcript)
        elif self.results:
            for task in self.results.known_tasks:
                if task_id is None or task.id == composed(task_id):
                    yield from (ShownAttempt(task.id, attempt, None) for attempt in task.attempts)

    def replay_differences(self, task_id: str) -> Iterator["Block"]:
        """How the task's replay differed from the recording, if it did."""
        from hango_eval.records.logs import read_request_parts
        from hango_eval.report.replay import in_full

        for task in self.results.tasks if self.results else ():
            if task.id == task_id and task.replay and (differences := task.replay.differences):
                digests = {side for each in differences for side in (each.before, each.after) if side}
                yield from in_full(differences, read_request_parts(self.folder, digests))


def _no_such_task(run: _Run, task: str) -> UsageError:
    tasks = {shown.task for shown in run.attempts()}
    row = min((each for each in tasks if each.startswith(f"{task}/")), default=None)
    if row:
        return UsageError(f"{task!r} is a sheet of cases: name one of its rows, such as {row!r}")
    return UsageError(
        f"the run {run.label!r} has no attempt at the task {task!r}.{did_you_mean(task, tasks)}"
    )


def _show_task(run: _Run, task: str, wanted: int | None, full: bool) -> None:
    from hango_eval.report.conversation import attempt_blocks
    from hango_eval.report.prose import Span
    from hango_eval.report.screen import show

    if differences := list(run.replay_differences(task)):
        show(differences)
    count = 0
    for count, shown in enumerate(run.attempts(task), 1):
        if wanted in (None, count):
            show(attempt_blocks(shown, count, full))
    if not count:
        raise _no_such_task(run, task)
    if wanted and wanted > count:
        raise UsageError(f"--attempt: the task {task!r} has {counted(count, 'attempt')}")
    if not run.has_logs:
        show([[Span(_NO_LOGS, "quiet")]])


def _past_runs(folder: Path) -> Iterator["Block"]:
    from hango_eval.records.logs import read_index
    from hango_eval.report.conversation import list_runs

    runs = list(read_index(folder))
    yield list_runs(runs) if runs else [f"No run has been logged in {folder}."]
    logged = {Path(run.results_file).name for run in runs}
    others = sorted(path.stem for path in folder.glob("*.json") if path.name not in logged)
    if others:
        yield [f"Other files here, such as fetched runs: {', '.join(others)}"]


@click.command()
@click.argument("label", required=False)
@click.argument("task", required=False)
@click.option(
    "--attempt", type=click.IntRange(1), metavar="N", help="Show only this attempt, counted from 1."
)
@click.option("--full", is_flag=True, help="Do not cut long tool output and files short.")
@flags.with_settings("results_dir")
def show_command(
    label: str | None, task: str | None, attempt: int | None, full: bool, **given: str | None
) -> None:
    """Print a task's conversations with their checks.

    LABEL names a run, or is the path of its results file. With only LABEL, list that run's tasks. With
    nothing, list past runs.
    """
    from hango_eval.report.conversation import list_tasks
    from hango_eval.report.screen import show

    options = parse_options({"results_dir": declared(Settings)["results_dir"]}, given, flags.spell)
    folder = options.get("results_dir", Settings.results_dir)
    if attempt and task is None:
        raise UsageError("--attempt needs a label and a task")
    if label is None:
        show(_past_runs(folder))
    elif task is None:
        show([list_tasks(_Run(folder, any_text(label)).attempts())])
    else:
        _show_task(_Run(folder, any_text(label)), any_text(task), attempt, full)
