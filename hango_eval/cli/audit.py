"""`audit`: what the suite cannot see."""

import click

from hango_eval._util.options import any_text
from hango_eval.cli import flags
from hango_eval.errors import UsageError


@click.command()
@click.argument("label", required=False)
@click.option("--format", type=click.Choice(["text", "markdown", "json"]), default="text", show_default=True)
@flags.with_settings("tasks", "results_dir", "python")
def audit_command(label: str | None, format: str, **given: str | None) -> None:
    """Find the tools and faults that your tasks would miss.

    It reads the last run with this LABEL, by default the newest run. It runs no agent and calls no model.
    """
    from hango_eval.records.logs import read_index
    from hango_eval.report import audit as report
    from hango_eval.report.screen import emit, show
    from hango_eval.runner.audit import audit
    from hango_eval.suite.loading import load_tasks

    settings = flags.settings_from(given)
    if label is None:
        labels = [entry.label for entry in read_index(settings.results_dir)]
        if not labels:
            raise UsageError(f"no run has been logged in {settings.results_dir}. Use `hango-eval run` first.")
        label = labels[-1]
    found = audit(any_text(label), load_tasks(settings.tasks), settings)
    if format == "text":
        show(report.as_blocks(found))
    else:
        emit(report.as_json(found) if format == "json" else report.as_markdown(found))
