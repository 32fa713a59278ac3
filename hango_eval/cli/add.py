"""`hango-eval add`."""

from typing import Any

import click

from hango_eval._util.log import log
from hango_eval._util.text import printable
from hango_eval.cli import flags
from hango_eval.errors import AttemptError, NoVerdictError, UsageError
from hango_eval.settings import Settings, plain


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
def command(text: str | None, rubric: str | None, from_run: str | None, **given: str | None) -> None:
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
