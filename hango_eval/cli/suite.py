"""`list`, `add`, `schema` and `accept`: the commands for keeping a suite."""

import json
from pathlib import Path
from typing import Any

import click

from hango_eval._util.log import log
from hango_eval._util.options import any_text, names
from hango_eval._util.redaction import brief
from hango_eval._util.text import counted, printable
from hango_eval.cli import flags
from hango_eval.errors import AttemptError, NoVerdictError, UsageError, did_you_mean
from hango_eval.settings import Settings


@click.command()
@click.argument("selectors", metavar="[SELECTOR]...", nargs=-1)
@flags.with_settings("tasks", "only", "python")
def list_command(selectors: tuple[str, ...], **given: str | None) -> None:
    """Validate the tasks and list them. Needs no server."""
    from hango_eval.suite.loading import load_tasks, select

    settings = flags.settings_from(given, selectors)
    tasks = select(load_tasks(settings.tasks), settings.select, settings.only)
    if any(task.functions for task in tasks):
        from hango_eval.worker.pool import try_importing

        try_importing(tasks, settings.python)
    rows = [
        (
            task.id,
            counted(len(task.checks), "check"),
            " ".join(filter(None, [task.folder and f"{task.folder}/", *(f"#{tag}" for tag in task.tags)])),
            brief(task.description, 100) if task.description else "",
        )
        for task in tasks
    ]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    layout = "  ".join(f"{{{index}:<{width}}}" for index, width in enumerate(widths) if width)
    lines = (layout.format(*row).rstrip() for row in rows)
    click.echo(printable("\n".join(lines)))
    log.info("%s, all valid.", counted(len(tasks), "task"))


async def _draft_from_run(run_id: str, settings: Settings) -> dict[str, Any]:
    from hango_eval.suite.writing import draft_from
    from hango_eval.targets.server.target import connect

    api = connect(settings)
    try:
        conversation = await api.conversation(await api.find_run(run_id))
    except AttemptError as error:
        raise NoVerdictError(f"the run {run_id!r} cannot be read: {error}") from None
    finally:
        await api.close()
    return {"description": f"Drafted from the run {run_id}.", **draft_from(conversation.messages)}


def _add_from_file(
    source: Path, folder: Path, messages: str | None, target: str | None, rubrics: list[str]
) -> None:
    from hango_eval.importing.files import import_conversations

    outcome = import_conversations(source, folder, messages=messages, target=target, rubrics=rubrics)
    if not outcome.written and not outcome.known:
        raise UsageError(f"{source}: it has no conversation that can be made into a task")
    if outcome.written:
        click.echo(printable("\n".join(map(str, outcome.written))))
    summary = f"Wrote {counted(len(outcome.written), 'task')}."
    if outcome.known:
        summary += f" Skipped {counted(outcome.known, 'conversation')} that the folder has already."
    if outcome.unusable:
        summary += f" Could not use {counted(outcome.unusable, 'record')}."
    log.info("%s", summary)
    if outcome.written:
        log.info(
            "The files hold your users' words and your tools' results. Read them before you commit them."
        )
    if outcome.written and not rubrics:
        log.info("Their checks describe what the agent did. Edit them to say what it should have done.")


@click.command()
@click.argument("text", metavar="[INPUT]", required=False)
@click.option(
    "--rubric", metavar="TEXT", multiple=True, help="What a good answer does. A judge model grades it."
)
@click.option("--from", "source", metavar="FILE", help="Write a task for each conversation in this file.")
@click.option(
    "--messages", metavar="PATH", help="Where a record of that file keeps its messages, in JMESPath."
)
@click.option("--from-run", metavar="RUN_ID", help="Take the inputs and tool calls from a run on the server.")
@click.option(
    "--target",
    metavar="TARGET",
    help="The new task's target. By default it is that of the other tasks in the folder.",
)
@flags.with_settings("tasks", "base_url", "api_key", "api_profile", "retry_for")
def add_command(
    text: str | None,
    rubric: tuple[str, ...],
    source: str | None,
    messages: str | None,
    from_run: str | None,
    target: str | None,
    **given: str | None,
) -> None:
    """Write new tasks from an input, or from real conversations."""
    from hango_eval._util.coroutines import run_blocking
    from hango_eval.suite.writing import add_task

    settings = flags.settings_from(given)
    if sum(each is not None for each in (text, source, from_run)) != 1:
        raise UsageError("give either an INPUT or --from FILE or --from-run RUN_ID")
    rubrics = list(map(any_text, rubric))
    if source is not None:
        _add_from_file(Path(source), settings.tasks, messages, target, rubrics)
        return
    if messages is not None:
        raise UsageError("--messages goes with --from FILE")
    if from_run is not None:
        draft = run_blocking(_draft_from_run(any_text(from_run), settings))
    else:
        draft = {"input": any_text(text or ""), "checks": [{"kind": "run_state", "value": "succeeded"}]}
    draft["checks"] += [{"kind": "judge", "value": each} for each in rubrics]
    click.echo(printable(str(add_task(settings.tasks, draft, target))))
    if from_run:
        log.info("Its checks describe what that run did. Edit them to say what it should have done.")
    elif not rubrics:
        log.info("It only checks that the run succeeds. Add checks that say what a good answer is.")


@click.command()
def schema_command() -> None:
    """Print the JSON Schema of a task file."""
    from hango_eval.suite.writing import file_schema

    click.echo(json.dumps(file_schema(), indent=2, ensure_ascii=False))


@click.command()
@click.argument("task_ids", metavar="[TASK]...", nargs=-1)
@click.option(
    "--reason", metavar="TEXT", required=True, help="Why the drop is intended. The report shows it."
)
@click.option(
    "--all",
    "everything",
    is_flag=True,
    help="Accept every task, and take the branch's lower pass rate as normal from now on.",
)
@flags.with_settings("tasks")
def accept_command(task_ids: tuple[str, ...], reason: str, everything: bool, **given: str | None) -> None:
    """Accept a drop in these tasks, or their removal.

    Commit the file that it writes. It applies to this change, and stops applying once the change is merged
    and recorded.
    """
    from hango_eval.suite.acceptances import write_acceptance
    from hango_eval.suite.loading import load_tasks

    folder = flags.settings_from(given).tasks
    named = [task_id for text in task_ids if text.strip(", \n") for task_id in names(text)]
    if not named and not everything:
        raise UsageError("name the tasks to accept, or give --all")
    # The report's command ends in an ellipsis, which is easily pasted with the rest.
    if not any(map(str.isalnum, any_text(reason))):
        raise UsageError("--reason: say why the drop is on purpose, in words")
    suite: dict[str, set[str]] = {}
    for task in load_tasks(folder, may_be_empty=True):
        for name in (task.id, task.family):
            suite.setdefault(name, set()).add(task.id)
    for name in named:
        if name not in suite:
            log.warning(
                "%r is not in %s, so this accepts its removal.%s", name, folder, did_you_mean(name, suite)
            )
    chosen = [*named, *suite] if everything else named
    accepted = {key for name in chosen for key in suite.get(name, [name])}
    # A sheet's own id stays, for the rows that the change has taken out of it.
    path = write_acceptance(
        folder, sorted(accepted.union(named)), any_text(reason).strip(), everything=everything
    )
    click.echo(printable(str(path)))
    log.info("Accepted %s. Commit this file with the change.", counted(len(accepted), "task"))
