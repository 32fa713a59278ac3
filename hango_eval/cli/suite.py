"""`list`, `add` and `schema`: the commands for writing tasks."""

import json
from typing import Any

import click

from hango_eval._util.log import log
from hango_eval._util.options import plain
from hango_eval._util.redaction import redact
from hango_eval._util.text import counted, printable, shorten
from hango_eval.cli import flags
from hango_eval.errors import AttemptError, NoVerdictError, UsageError
from hango_eval.settings import Settings


@click.command()
@click.argument("selectors", metavar="[SELECTOR]...", nargs=-1)
@flags.with_settings("tasks", "only", "python")
def list_command(selectors: tuple[str, ...], **given: str | None) -> None:
    """Validate the tasks and list them. Needs no server."""
    from hango_eval.suite.loading import load_tasks
    from hango_eval.suite.selection import select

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
            shorten(redact(task.description), 100) if task.description else "",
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


@click.command()
@click.argument("text", metavar="[INPUT]", required=False)
@click.option("--rubric", metavar="TEXT", help="What a good answer does. A judge model grades it.")
@click.option("--from-run", metavar="RUN_ID", help="Take the inputs and tool calls from a run on the server.")
@flags.with_settings("tasks", "base_url", "api_key", "api_profile", "retry_for")
def add_command(text: str | None, rubric: str | None, from_run: str | None, **given: str | None) -> None:
    """Write a new task from an input, or from a real run."""
    import asyncio

    from hango_eval.suite.writing import add_task

    settings = flags.settings_from(given)
    if (text is None) == (from_run is None):
        raise UsageError("give either an INPUT or --from-run RUN_ID")
    if from_run is not None:
        draft = asyncio.run(_draft_from_run(plain(from_run), settings))
    else:
        draft = {"input": plain(text or ""), "checks": [{"kind": "run_state", "value": "succeeded"}]}
    if rubric is not None:
        draft["checks"].append({"kind": "judge", "value": plain(rubric)})
    click.echo(printable(str(add_task(settings.tasks, draft))))
    if from_run:
        log.info("Its checks describe what that run did. Edit them to say what it should have done.")
    elif rubric is None:
        log.info("It only checks that the run succeeds. Add checks that say what a good answer is.")


@click.command()
def schema_command() -> None:
    """Print the JSON Schema of a task file."""
    from hango_eval.suite.writing import file_schema

    click.echo(json.dumps(file_schema(), indent=2, ensure_ascii=False))
