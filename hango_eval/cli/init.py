"""`init`: set a repository up for the agent that it has."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

import click

from hango_eval.errors import UsageError
from hango_eval.starter import LOCAL_ACTION, set_up
from hango_eval.starter.agent import FORMS, Agent

_PLACE_THE_ACTION = """\
The workflow expects the action in {folder}. Copy it there from a clone of hango-eval:
       mkdir -p {folder}
       git -C PATH/TO/hango-eval archive HEAD action.yml host Dockerfile .dockerignore entrypoint.py \\
         pyproject.toml README.md hango_eval requirements evals/tasks | tar -x -C {folder}
     Or keep it in a repository of its own, and name that in `uses:`."""


@click.command()
@click.option(
    "--target",
    metavar="AGENT",
    help="The agent: MODULE:NAME, a command, a URL, chat, hango or langgraph. Unset: asks, or else hango.",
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
        yield f"With your agent's keys in the environment or in .env: hango-eval run{python}"
    if agent.kind in ("python", "command") or agent.local_url:
        yield "Check that the steps in .github/workflows/evals.yml install and start what your agent needs."
    yield "On GitHub, set the variables and secrets that .github/workflows/evals.yml names."
