"""`compare`, `history`, `merge`, `push` and `show`: the commands that read what runs have left."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import click

from hango_eval._util.options import any_text, declared, parse_options
from hango_eval._util.text import counted, printable
from hango_eval.cli import flags
from hango_eval.errors import NoVerdictError, UsageError, did_you_mean
from hango_eval.export import accounts
from hango_eval.settings import REPORT_FORMATS, Rules, Settings

if TYPE_CHECKING:
    from hango_eval.report.screen import Block

_OPTIONS = {**declared(Rules), "trace_url": declared(Settings)["trace_url"]}


@click.command()
@click.argument("base", type=Path)
@click.argument("candidate", type=Path)
@flags.with_options(_OPTIONS)
@click.option("--format", type=click.Choice(REPORT_FORMATS), default="text", show_default=True)
def compare_command(base: Path, candidate: Path, format: str, **given: str | None) -> int:
    """Compare two results files and exit by the verdict.

    The rules that CANDIDATE was gated by are the defaults. Without any, --confidence is off.
    """
    from hango_eval.baselines import compare_runs
    from hango_eval.report import render
    from hango_eval.report.screen import emit
    from hango_eval.report.terminal import print_report

    values = parse_options(_OPTIONS, given, flags.spell)
    trace_url = values.pop("trace_url", None)
    judged = compare_runs(base, candidate, values, trace_url=trace_url)
    if format == "text":
        print_report(judged.verdict, judged.context)
    else:
        emit(render(judged.verdict, judged.context, format))
    return judged.exit_code


@click.command()
@click.argument("file", required=False, type=Path)
@flags.with_settings("baseline", "results_dir")
def history_command(file: Path | None, **given: str | None) -> None:
    """Print a baseline's trend, with its flakiest and most expensive tasks.

    FILE is a results file. The default is --baseline, else the newest recorded run in the results folder.
    """
    from hango_eval.records.store import read_results
    from hango_eval.report.history import history_blocks
    from hango_eval.report.screen import show

    settings = flags.settings_from(given)
    if file := file or settings.baseline:
        show(history_blocks(read_results(file)))
        return
    for path in sorted(settings.results_dir.glob("*.json"), key=lambda path: -path.stat().st_mtime):
        with suppress(UsageError):  # Reports and shards' leftovers lie there too.
            if (results := read_results(path)).history:
                show(history_blocks(results))
                return
    raise UsageError(
        f"{settings.results_dir} has no recorded run: name a results file, or use `run --record`"
    )


@click.command()
@click.argument("files", metavar="FILE...", nargs=-1, required=True, type=click.Path(path_type=Path))
@flags.with_settings("label", "results_dir")
def merge_command(files: tuple[Path, ...], **given: str | None) -> None:
    """Join the results files of a run's shards into one."""
    from hango_eval.pipeline import merge

    merged, path = merge(files, flags.settings_from(given))
    click.echo(printable(str(path)))
    if not merged.complete:
        raise NoVerdictError(f"the merged results are incomplete: {merged.stop_reason}")


@click.command()
@click.argument("file", type=click.Path(path_type=Path))
@click.option(
    "--to",
    "services",
    type=click.Choice(["langfuse", "braintrust"], case_sensitive=False),
    multiple=True,
    required=True,
    help="Where to send it. Repeat the option for both.",
)
@click.option(
    "--baseline",
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="Results whose experiment Braintrust compares this one with.",
)
def push_command(file: Path, services: tuple[str, ...], baseline: Path | None) -> None:
    """Send a results file to Langfuse or Braintrust. Sending it twice duplicates nothing."""
    from hango_eval.export.delivery import deliver
    from hango_eval.records.store import read_results

    results, base = read_results(file), read_results(baseline) if baseline else None
    published = deliver(results, base, accounts(Settings(), services))
    for title, url in published.links:
        click.echo(printable(f"{title}: {url}"))
    if published.faults:
        raise NoVerdictError("\n".join(published.faults))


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
        tasks = {logged.task for logged in read_conversations(folder, label)}
        if row := min((each for each in tasks if each.startswith(f"{task}/")), default=None):
            raise UsageError(f"{task!r} is a sheet of cases: name one of its rows, such as {row!r}")
        hint = did_you_mean(task, tasks)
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
        return list_tasks(read_conversations(folder, any_text(label)))
    runs = list(read_index(folder))
    return list_runs(runs) if runs else [f"No run has been logged in {folder}."]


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

    With only LABEL, list that run's tasks. With nothing, list past runs.
    """
    from hango_eval.report.screen import show

    folder = parse_options({"results_dir": declared(Settings)["results_dir"]}, given, flags.spell).get(
        "results_dir", Settings.results_dir
    )
    if label is not None:
        _refuse_other_than_label(folder, any_text(label))
    if label is not None and task is not None:
        if differences := list(_differences(folder, any_text(label), any_text(task))):
            show(differences)
        for blocks in _conversations(folder, any_text(label), any_text(task), attempt, full):
            show(blocks)
    elif attempt:
        raise UsageError("--attempt needs a label and a task")
    else:
        show([_listing(folder, label)])
