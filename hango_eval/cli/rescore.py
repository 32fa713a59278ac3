"""`hango-eval rescore`."""

import click

from hango_eval.cli import flags
from hango_eval.cli.run import finish
from hango_eval.settings import Rules, declared, plain


@click.command()
@click.argument("old_label", metavar="LABEL")
@click.option("--label", metavar="NEW", required=True, help="Name of the rescored run.")
@flags.with_settings(
    "tasks", "only", "results_dir", "baseline", "concurrency", "timeout", "retry_for", *declared(Rules)
)
def command(old_label: str, **given: str | None) -> int:
    """Grade a past run against edited checks, with no agent run."""
    from hango_eval.pipeline import evaluate_again

    return finish(evaluate_again(plain(old_label), flags.settings_from(given)))
