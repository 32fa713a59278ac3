"""`hango-eval doctor`."""

from collections.abc import AsyncIterator
from typing import TYPE_CHECKING, Any

import click

from hango_eval._util.redaction import redact, register_environment
from hango_eval._util.text import counted, printable
from hango_eval.cli import flags
from hango_eval.errors import NoVerdictError
from hango_eval.settings import Settings

if TYPE_CHECKING:
    from hango_eval.suite.task import Task
    from hango_eval.targets.server.doctor import Finding

_MOST_TARGETS = 5


def _by_target(settings: Settings) -> list[list["Task"]]:
    from hango_eval.suite.loading import load_tasks
    from hango_eval.suite.selection import select

    groups: dict[str, list[Task]] = {}
    for task in select(load_tasks(settings.tasks), (), settings.only) if settings.tasks.is_dir() else ():
        groups.setdefault(repr(task.target), []).append(task)
    return list(groups.values())


async def _walk_the_server(agent: dict[str, Any], settings: Settings) -> AsyncIterator["Finding"]:
    from hango_eval.targets.server.doctor import Doctor
    from hango_eval.targets.server.target import connect

    api = connect(settings)
    try:
        async for finding in Doctor(api, agent, settings.timeout).walk():
            yield finding
    finally:
        await api.close()


async def _examine(groups: list[list["Task"]], settings: Settings) -> list["Finding"]:
    from hango_eval.runner.doctor import examine
    from hango_eval.starter import starter_agent

    findings = []
    for tasks in groups or [[]]:
        if len(groups) > 1 or (tasks and tasks[0].target.kind != "hango"):
            click.echo(printable(f"The {tasks[0].target.kind} target of the task {tasks[0].id}:"))
        if tasks and tasks[0].target.kind != "hango":
            walk = examine(tasks, settings)
        else:  # The user's own agent is one that their server is known to have a model for.
            walk = _walk_the_server(tasks[0].agent if tasks else starter_agent(), settings)
        async for finding in walk:
            findings.append(finding)
            line = f"{finding.status:<8} {finding.step:<18} {finding.detail}"
            click.echo(printable(redact(line.rstrip())))
    return findings


@click.command()
@flags.with_settings(
    "base_url",
    "api_key",
    "api_profile",
    "python",
    "gateway",
    "price",
    "tasks",
    "only",
    "timeout",
    "retry_for",
)
def doctor_command(**given: str | None) -> None:
    """Try each target once, and say what can be observed of it.

    It uses the first task that has the target, or the one that --only names. On an agent server it
    tries every route, with one tiny run.
    """
    import asyncio

    settings = flags.settings_from(given)
    register_environment()
    groups = _by_target(settings)
    findings = asyncio.run(_examine(groups[:_MOST_TARGETS], settings))
    if untried := groups[_MOST_TARGETS:]:
        click.echo(
            printable(f"{counted(len(untried), 'more target')} untried; next: --only {untried[0][0].id}")
        )
    if problems := sum(finding.status == "problem" for finding in findings):
        raise NoVerdictError(f"found {counted(problems, 'problem')}")
    unsure = sum(finding.status == "unsure" for finding in findings)
    on_server = all(tasks[0].target.kind == "hango" for tasks in groups)
    click.echo(
        f"No problem found, but {counted(unsure, 'step')} could not be confirmed."
        if unsure
        else f"The gate can use this {'server' if on_server else 'agent'}."
    )
