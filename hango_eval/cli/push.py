"""`hango-eval push`: send a stored results file to Langfuse or Braintrust."""

from pathlib import Path

import click

from hango_eval._util.text import printable
from hango_eval.errors import NoVerdictError
from hango_eval.export.accounts import ACCOUNTS


@click.command("push")
@click.argument("file", type=click.Path(path_type=Path))
@click.option(
    "--to",
    "services",
    type=click.Choice(list(ACCOUNTS), case_sensitive=False),
    multiple=True,
    required=True,
    help="Where to send it. Repeat the option for both.",
)
@click.option(
    "--baseline",
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="Results whose experiment Braintrust compares this one with.",
)
def command(file: Path, services: tuple[str, ...], baseline: Path | None) -> None:
    """Send a results file to Langfuse or Braintrust. Sending it twice duplicates nothing."""
    from hango_eval.export.delivery import deliver
    from hango_eval.records.store import read_results

    published = deliver(read_results(file), read_results(baseline) if baseline else None, services)
    for title, url in published.links:
        click.echo(printable(f"{title}: {url}"))
    if published.faults:
        raise NoVerdictError("\n".join(published.faults))
