"""`run` and `rescore`: the commands that grade attempts."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

import click

from hango_eval._util.log import log
from hango_eval._util.options import any_text, declared, parse_options
from hango_eval.cli import flags
from hango_eval.settings import REPORT_TITLE, Rules, Settings

if TYPE_CHECKING:
    from hango_eval.pipeline import Evaluation

_GATE = list(declared(Rules))
_OTHERS = [name for name in declared(Settings) if name not in (*_GATE, "select")]
_UNGATED = (
    f"::warning title={REPORT_TITLE}::Nothing was gated against a baseline, because `run` was given none. "
    "Use `hango-eval ci`, which finds it, comments on the pull request and sets the job's status."
)


@click.command()
@click.argument("selectors", metavar="[SELECTOR]...", nargs=-1)
@flags.with_settings(*_OTHERS, *_GATE)
def run_command(selectors: tuple[str, ...], **given: str | None) -> int:
    """Run the tasks and write a results file.

    A SELECTOR picks the tasks whose folder or id holds it, or that have it as a tag. Every option is
    also read from HANGO_EVAL_<OPTION>, in the environment or in .env.
    """
    settings = flags.settings_from(given, selectors)

    from hango_eval.pipeline import evaluate

    exit_code = finish(evaluate(settings), settings.results_dir)
    if os.environ.get("GITHUB_ACTIONS") == "true" and not (settings.baseline or settings.shard):
        click.echo(_UNGATED, err=True)
    return exit_code


def finish(evaluation: "Evaluation", results_dir: Path) -> int:
    """Print the report and where the files are, and return the command's exit code."""
    from hango_eval.records.logs import restore_reasons
    from hango_eval.report.terminal import print_report

    # Every file has been written, so the private reasons can be put back for the terminal. That is not done
    # in CI, where others can read the job's log.
    if not (os.environ.get("CI") or os.environ.get("GITHUB_ACTIONS")):
        restore_reasons(evaluation.results, results_dir)
    print_report(evaluation.verdict, evaluation.context)
    if not evaluation.results.complete:
        log.error("the run stopped: %s", evaluation.results.stop_reason)
        if any(attempt.status != "error" for attempt in evaluation.results.attempts()):
            log.info("To keep the finished attempts, run it again with --resume.")
    log.info("Results: %s", evaluation.path)
    log.info("Log: %s", evaluation.log_path)
    return evaluation.exit_code


@click.command()
@click.argument("old_label", metavar="LABEL")
@click.option("--label", metavar="NEW", required=True, help="Name of the rescored run.")
@flags.with_settings(
    "python",
    "tasks",
    "only",
    "results_dir",
    "baseline",
    "concurrency",
    "timeout",
    "retry_for",
    "report",
    "share_conversations",
)
@flags.with_options(declared(Rules))
def rescore_command(old_label: str, **given: str | None) -> int:
    """Grade a past run against edited checks, with no agent run."""
    from hango_eval.pipeline import evaluate_again

    rules = parse_options(declared(Rules), given, flags.spell)
    settings = flags.settings_from(given)
    return finish(evaluate_again(any_text(old_label), settings, rules), settings.results_dir)
