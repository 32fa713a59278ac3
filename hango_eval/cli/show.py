"""`hango-eval show`: read the local logs."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import click

from hango_eval._util.options import declared, parse_options, plain
from hango_eval._util.text import counted
from hango_eval.cli import flags
from hango_eval.errors import UsageError, did_you_mean
from hango_eval.settings import Settings

if TYPE_CHECKING:
    from hango_eval.report.screen import Block

_OPTIONS = {"results_dir": declared(Settings)["results_dir"]}


def _conversations(
    folder: Path, label: str, task: str, wanted: int | None, full: bool
) -> Iterator[Iterator["Block"]]:
    from hango_eval.records.logs import read_conversations
    from hango_eval.report.conversation import attempt_blocks

    number = 0
    for number, logged in enumerate(read_conversations(folder, label, task), 1):
        if wanted in (None, number):
            yield attempt_blocks(logged, number, full)
    if not number:
        hint = did_you_mean(task, {logged.task for logged in read_conversations(folder, label)})
        raise UsageError(f"the run {label!r} has no attempt at the task {task!r}.{hint}")
    if wanted and wanted > number:
        raise UsageError(f"--attempt: the task {task!r} has {counted(number, 'attempt')}")


def _differences(folder: Path, label: str, task_id: str) -> Iterator["Block"]:
    """How the task's replay went astray, if it did."""
    from hango_eval.records.logs import read_request_parts
    from hango_eval.records.store import read_results, results_path
    from hango_eval.report.replay import in_full

    with suppress(UsageError):  # The logs outlive their results file.
        for task in read_results(results_path(folder, label)).tasks:
            if task.id == task_id and task.replay and (differences := task.replay.differences):
                digests = {side for each in differences for side in (each.before, each.after) if side}
                yield from in_full(differences, read_request_parts(folder, digests))


def _refuse_other_than_label(folder: Path, label: str) -> None:
    """A results file and a task's id are both easily given in a label's place."""
    from hango_eval.records.logs import read_conversations, read_index

    try:
        next(read_conversations(folder, label), None)
    except UsageError as error:
        labels = [entry.label for entry in read_index(folder)]
        if label.endswith(".json"):
            hint = did_you_mean(Path(label).stem, labels)
            raise UsageError(f"{label}: `show` takes a run's label, not its file.{hint}") from None
        raise UsageError(
            f"{error}\n`hango-eval show` lists the labels; for a task, use `hango-eval show LABEL TASK`."
        ) from None


def _listing(folder: Path, label: str | None) -> "Block":
    from hango_eval.records.logs import read_conversations, read_index
    from hango_eval.report.conversation import list_runs, list_tasks

    if label is not None:
        return list_tasks(read_conversations(folder, plain(label)))
    runs = list(read_index(folder))
    return list_runs(runs) if runs else [f"No run has been logged in {folder}."]


@click.command()
@click.argument("label", required=False)
@click.argument("task", required=False)
@click.option(
    "--attempt", type=click.IntRange(1), metavar="N", help="Show only this attempt, counted from 1."
)
@click.option("--full", is_flag=True, help="Do not cut long tool output and files short.")
@flags.with_options(_OPTIONS)
def show_command(
    label: str | None, task: str | None, attempt: int | None, full: bool, **given: str | None
) -> None:
    """Print a task's conversations with their checks.

    With only LABEL, list that run's tasks. With nothing, list past runs.
    """
    from hango_eval.report.screen import show

    folder = parse_options(_OPTIONS, given, flags.spell).get("results_dir", Settings.results_dir)
    if label is not None:
        _refuse_other_than_label(folder, plain(label))
    if label is not None and task is not None:
        if differences := list(_differences(folder, plain(label), plain(task))):
            show(differences)
        for blocks in _conversations(folder, plain(label), plain(task), attempt, full):
            show(blocks)
    elif attempt:
        raise UsageError("--attempt needs a label and a task")
    else:
        show([_listing(folder, label)])
