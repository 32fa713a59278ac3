"""`hango-eval doctor`."""

from typing import TYPE_CHECKING, Any

import click

from hango_eval._util.redaction import redact
from hango_eval._util.text import counted, printable
from hango_eval.cli import flags
from hango_eval.errors import NoVerdictError
from hango_eval.settings import Settings

if TYPE_CHECKING:
    from hango_eval.targets.server.doctor import Finding


def _agent(settings: Settings) -> dict[str, Any]:
    """The user's own agent is one that their server is known to have a model for."""
    from hango_eval.starter import starter_agent
    from hango_eval.suite.loading import load_tasks
    from hango_eval.suite.selection import select

    tasks = select(load_tasks(settings.tasks), (), settings.only) if settings.tasks.is_dir() else []
    return next((task.agent for task in tasks if task.target.kind == "hango"), starter_agent())


async def _walk(settings: Settings) -> list["Finding"]:
    from hango_eval.targets.server.doctor import Doctor
    from hango_eval.targets.server.target import connect

    findings, api = [], connect(settings)
    try:
        async for finding in Doctor(api, _agent(settings), settings.timeout).walk():
            findings.append(finding)
            line = f"{finding.status:<8} {finding.step:<18} {finding.detail}"
            click.echo(printable(redact(line.rstrip())))
    finally:
        await api.close()
    return findings


@click.command()
@flags.with_settings("base_url", "api_key", "api_profile", "tasks", "only", "timeout", "retry_for")
def doctor_command(**given: str | None) -> None:
    """Try every route of the server with one tiny run.

    The run uses the agent of the first task, or of the one that --only names.
    """
    import asyncio

    findings = asyncio.run(_walk(flags.settings_from(given)))
    if problems := sum(finding.status == "problem" for finding in findings):
        raise NoVerdictError(f"found {counted(problems, 'problem')}")
    unsure = sum(finding.status == "unsure" for finding in findings)
    click.echo(
        f"No problem found, but {counted(unsure, 'step')} could not be confirmed."
        if unsure
        else "The gate can use this server."
    )
