"""`ci`: the command that the actions run."""

import click

from hango_eval.ci.inputs import OPTIONS
from hango_eval.cli import flags


@click.command()
@flags.with_options(OPTIONS)
def ci_command(**given: str | None) -> int:
    """Gate a change in GitHub Actions, as the action does.

    It finds the baseline among the artifacts, runs the tasks, and writes the comment, the summary and the
    step's outputs. Its token is GITHUB_TOKEN. Every option is also read from HANGO_EVAL_<OPTION>, but not
    from .env, which the change under test could edit.
    """
    from hango_eval.ci.github import host

    return host.main(given)
