"""`hango-eval demo`: break an agent on purpose and watch the gate catch it."""

import dataclasses
import os
from pathlib import Path

import click

from hango_eval._util.log import log
from hango_eval.cli.serve import local_extra
from hango_eval.errors import NoVerdictError


@click.command()
@click.option(
    "--results-dir",
    type=click.Path(file_okay=False, path_type=Path),
    default="evals/results/demo",
    show_default=True,
    help="Folder for the two results files and the comment.",
)
def command(results_dir: Path) -> int:
    """Break a local agent and watch the gate catch it.

    It runs the suite, switches planning off, and runs it again. It needs no keys and ignores your
    settings. It exits 0 only if the gate catches the regression.
    """
    _forget_settings()
    with local_extra("demo"):
        from hango_eval.local.demo import PLANNING_TASK, run_suite
    from hango_eval.export import LANGFUSE_ADVICE
    from hango_eval.gate.comparison import Baseline
    from hango_eval.report import render
    from hango_eval.report.terminal import print_report

    # The demo ignores those keys, so setting them would not help.
    log.addFilter(lambda record: record.msg != LANGFUSE_ADVICE)
    log.info("This demo is free: the costs that it shows are at a nominal price.")
    log.info("1. The main branch: the suite runs on the local server, whose model is scripted.")
    main = run_suite("main", results_dir)
    log.info("2. A pull request that switches planning off: the suite runs again.")
    change = run_suite(
        "no-planning", results_dir, without={"planning"}, baseline=Baseline(main.results, "main")
    )

    # The suite's path inside the package would only clutter the command that the report suggests.
    context = dataclasses.replace(change.context, rerun_options=())
    print_report(change.verdict, context)
    comment = results_dir / "comment.md"
    comment.write_text(render(change.verdict, context, "markdown"), encoding="utf-8")
    click.echo(f"\nThe comment that a reviewer would get: {comment}")

    if change.verdict.outcome == "inconclusive":
        raise NoVerdictError(f"the demo did not finish: {change.verdict.headline}")
    if change.verdict.outcome != "fail" or PLANNING_TASK not in change.verdict.blamed:
        log.error("the gate missed the regression in %s", PLANNING_TASK)
        return 1
    click.echo("The gate caught the regression: this pull request would be red.")
    return 0


def _forget_settings() -> None:
    """Nothing of the demo may reach the user's own server, Langfuse project or proxy."""
    for name in list(os.environ):
        if name.startswith(("HANGO_EVAL_", "LANGFUSE_")) or name.lower().endswith("_proxy"):
            del os.environ[name]
