"""`init` and `doctor`: the commands that set a repository up for its agent, and try that set-up."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import click

from hango_eval._util.redaction import inert
from hango_eval._util.text import counted, printable
from hango_eval.cli import flags
from hango_eval.errors import NoVerdictError, UsageError
from hango_eval.settings import Settings
from hango_eval.starter import FORMS, LOCAL_ACTION, Agent, set_up

if TYPE_CHECKING:
    from hango_eval.runner.diagnosis import Diagnosis
    from hango_eval.suite.task import Task

_PLACE_THE_ACTION = """\
The workflow expects the action in {folder}. Copy it there from a clone of hango-eval:
       mkdir -p {folder}
       git -C PATH/TO/hango-eval archive HEAD action.yml host Dockerfile .dockerignore entrypoint.py \\
         pyproject.toml README.md hango_eval requirements evals/tasks | tar -x -C {folder}
     Or keep it in a repository of its own, and name that in `uses:`."""

_MOST_TARGETS = 5


@click.command()
@click.option(
    "--target",
    metavar="AGENT",
    help="The agent: MODULE:NAME, a command, a URL, chat, hango or langgraph. "
    "Without it, init asks, or takes hango if there is no terminal.",
)
@click.option("--action", metavar="USES", help="Where the action is, such as OWNER/hango-eval@v1.")
def init_command(target: str | None, action: str | None) -> None:
    """Set up a repository: a first task, settings and workflows. Overwrites nothing."""
    if action is not None and not re.fullmatch(
        r"\./[\w./-]*|[\w.-]+/[\w./-]+@[\w./-]+|docker://[\w./:@-]*\w", action
    ):
        raise UsageError(f"--action: {action!r} is not OWNER/REPOSITORY@REF, ./FOLDER or docker://IMAGE")
    agent = _ask() if target is None and sys.stdin.isatty() else Agent.parse(target or "hango")
    for line in set_up(agent, action or LOCAL_ACTION):
        click.echo(line)
    steps = list(_next_steps(agent))
    if action is None:
        steps.append(_PLACE_THE_ACTION.format(folder=LOCAL_ACTION.removeprefix("./")))
    click.echo("\nNext:" + "".join(f"\n  {number}. {step}" for number, step in enumerate(steps, 1)))


def _ask() -> Agent:
    click.echo(f"Which agent should be tested? Name yours as in one of these:\n{FORMS}")
    while True:
        try:
            return Agent.parse(click.prompt("Agent"))
        except UsageError as error:
            click.echo(str(error).partition("\n")[0].replace("these:", "those above."))


def _next_steps(agent: Agent) -> Iterator[str]:
    env_file = "Copy .env.example to .env and fill in"
    if agent.kind == "http":
        yield "In evals/tasks/hello.json, fit `body` and `answer` to what your endpoint takes and returns."
        yield f"Start the server. Then: hango-eval run --base-url {agent.base_url}"
    elif agent.is_server:
        profile = " --api-profile langgraph" if agent.kind == "langgraph" else ""
        yield f"{env_file} the server's address and key. Then: hango-eval run{profile}"
    elif agent.kind == "chat":
        yield "Name your model and prompt in evals/tasks/hello.json."
        yield f"{env_file} HANGO_EVAL_CHAT_BASE_URL and HANGO_EVAL_CHAT_API_KEY. Then: hango-eval run"
    else:
        environment = ".venv" if Path(".venv").is_dir() else "PATH/TO/YOUR/python"
        python = f" --python {environment}" if agent.kind == "python" else ""
        yield f"With your agent's keys in the environment or in .env: hango-eval doctor{python}"
        yield f"Write your own tasks in evals/tasks. Then: hango-eval run{python}"
    if agent.kind in ("python", "command") or agent.local_url:
        yield "Check that the steps in .github/workflows/evals.yml install and start what your agent needs."
    yield "On GitHub, set the variables and secrets that .github/workflows/evals.yml names."


def _by_target(settings: Settings) -> list[list["Task"]]:
    """The selected tasks, in a group for each target."""
    from hango_eval.suite.loading import load_tasks, select

    groups: dict[str, list[Task]] = {}
    for task in select(load_tasks(settings.tasks), (), settings.only) if settings.tasks.is_dir() else ():
        groups.setdefault(repr(task.target), []).append(task)
    return list(groups.values())


async def _examine(groups: list[list["Task"]], settings: Settings) -> list["Diagnosis"]:
    from hango_eval.runner.doctor import examine

    diagnoses = []
    for tasks in groups or [[]]:
        if len(groups) > 1 or (tasks and tasks[0].target.kind != "hango"):
            click.echo(printable(f"The {tasks[0].target.kind} target of the task {tasks[0].id}:"))
        async for diagnosis in examine(tasks, settings):
            diagnoses.append(diagnosis)
            text = f"{diagnosis.status:<8} {diagnosis.step:<18} {diagnosis.detail}"
            first, *further = text.rstrip().split("\n")
            click.echo(inert("\n    ".join([first, *further])))
    return diagnoses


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
    proves each route with a few tiny runs, and looks for those that differ from hango's. It prints the
    profile that it finds, or saves it if --api-profile names a file that does not exist yet.
    """
    from hango_eval._util.coroutines import run_blocking

    settings = flags.settings_from(given)
    groups = _by_target(settings)
    diagnoses = run_blocking(_examine(groups[:_MOST_TARGETS], settings))
    if untried := groups[_MOST_TARGETS:]:
        click.echo(
            printable(f"{counted(len(untried), 'more target')} untried; next: --only {untried[0][0].id}")
        )
    problems = sum(diagnosis.status == "problem" for diagnosis in diagnoses)
    if problems:
        raise NoVerdictError(f"found {counted(problems, 'problem')}")
    unsure = sum(diagnosis.status == "unsure" for diagnosis in diagnoses)
    on_server = all(tasks[0].target.kind == "hango" for tasks in groups)
    click.echo(
        f"No problem found, but {counted(unsure, 'step')} could not be confirmed."
        if unsure
        else f"The gate can use this {'server' if on_server else 'agent'}."
    )
