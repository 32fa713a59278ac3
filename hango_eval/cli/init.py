"""`hango-eval init`."""

import re

import click

from hango_eval.errors import UsageError

_NEXT = """
Next:
  1. Copy .env.example to .env and fill in the server's address and key. Then: hango-eval run
  2. On GitHub, set the variable HANGO_EVAL_BASE_URL and the secret HANGO_EVAL_API_KEY."""
_PLACE_THE_ACTION = """\
  3. The workflow expects the action in {folder}. Copy it there from a clone of hango-eval:
       mkdir -p {folder}
       git -C PATH/TO/hango-eval archive HEAD action.yml Dockerfile .dockerignore entrypoint.py \\
         pyproject.toml README.md hango_eval requirements evals/tasks | tar -x -C {folder}
     Or host it in a repository of its own, and change `uses:` to OWNER/hango-eval@REF."""


@click.command()
@click.option("--action", metavar="USES", help="The workflow's `uses:`, such as OWNER/hango-eval@v1.")
def init_command(action: str | None) -> None:
    """Set up a repository: a first task, settings and a workflow. Overwrites nothing."""
    from hango_eval.starter import LOCAL_ACTION, set_up

    if action is not None and not re.fullmatch(
        r"\./[\w./-]*|[\w.-]+/[\w./-]+@[\w./-]+|docker://[\w./:@-]*\w", action
    ):
        raise UsageError(f"--action: {action!r} is not OWNER/REPOSITORY@REF, ./FOLDER or docker://IMAGE")
    for line in set_up(action or LOCAL_ACTION):
        click.echo(line)
    click.echo(_NEXT)
    if action is None:
        click.echo(_PLACE_THE_ACTION.format(folder=LOCAL_ACTION.removeprefix("./")))
