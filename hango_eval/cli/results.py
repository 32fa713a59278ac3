"""`compare`, `history`, `merge` and `push`: the commands that take results files."""

from contextlib import suppress
from pathlib import Path

import click

from hango_eval import report
from hango_eval._util.options import declared, parse_options
from hango_eval._util.text import printable
from hango_eval.cli import flags
from hango_eval.errors import NoVerdictError, UsageError
from hango_eval.export import accounts
from hango_eval.settings import Rules, Settings

_OPTIONS = {**declared(Rules), "trace_url": declared(Settings)["trace_url"]}


@click.command()
@click.argument("base", type=Path)
@click.argument("candidate", type=Path)
@flags.with_options(_OPTIONS)
@click.option("--format", type=click.Choice(report.FORMATS), default="text", show_default=True)
def compare_command(base: Path, candidate: Path, format: str, **given: str | None) -> int:
    """Compare two results files and exit by the verdict.

    The rules that CANDIDATE was gated by are the defaults. Without any, --confidence is off.
    """
    from hango_eval.judgement import compare
    from hango_eval.report.screen import emit
    from hango_eval.report.terminal import print_report

    values = parse_options(_OPTIONS, given, flags.spell)
    trace_url = values.pop("trace_url", None)
    judged = compare(base, candidate, values, trace_url=trace_url)
    if format == "text":
        print_report(judged.verdict, judged.context)
    else:
        emit(report.render(judged.verdict, judged.context, format))
    return judged.exit_code


@click.command()
@click.argument("file", required=False, type=Path)
@flags.with_settings("baseline", "results_dir")
def history_command(file: Path | None, **given: str | None) -> None:
    """Print a baseline's trend, with its flakiest and dearest tasks.

    FILE is a results file. The default is --baseline, else the newest recorded run in the results folder.
    """
    from hango_eval.records.store import read_results
    from hango_eval.report.history import history_blocks
    from hango_eval.report.screen import show

    settings = flags.settings_from(given)
    if file := file or settings.baseline:
        show(history_blocks(read_results(file)))
        return
    for path in sorted(settings.results_dir.glob("*.json"), key=lambda path: -path.stat().st_mtime):
        with suppress(UsageError):  # Reports and shards' leftovers lie there too.
            if (results := read_results(path)).history:
                show(history_blocks(results))
                return
    raise UsageError(
        f"{settings.results_dir} has no recorded run: name a results file, or use `run --record`"
    )


@click.command()
@click.argument("files", metavar="FILE...", nargs=-1, required=True, type=click.Path(path_type=Path))
@flags.with_settings("label", "results_dir")
def merge_command(files: tuple[Path, ...], **given: str | None) -> None:
    """Join the results files of a run's shards into one."""
    from hango_eval.pipeline import merge

    merged, path = merge(files, flags.settings_from(given))
    click.echo(printable(str(path)))
    if not merged.complete:
        raise NoVerdictError(f"the merged results are incomplete: {merged.stop_reason}")


@click.command()
@click.argument("file", type=click.Path(path_type=Path))
@click.option(
    "--to",
    "services",
    type=click.Choice(["langfuse", "braintrust"], case_sensitive=False),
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
def push_command(file: Path, services: tuple[str, ...], baseline: Path | None) -> None:
    """Send a results file to Langfuse or Braintrust. Sending it twice duplicates nothing."""
    from hango_eval.export.delivery import deliver
    from hango_eval.records.store import read_results

    results, base = read_results(file), read_results(baseline) if baseline else None
    published = deliver(results, base, accounts(Settings(), services))
    for title, url in published.links:
        click.echo(printable(f"{title}: {url}"))
    if published.faults:
        raise NoVerdictError("\n".join(published.faults))
