"""`compare`, `history`, `merge` and `push`: the commands that read what runs have left."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import click

from hango_eval._util.options import declared, parse_options
from hango_eval._util.text import printable
from hango_eval.cli import flags
from hango_eval.errors import NoVerdictError, UsageError
from hango_eval.export import accounts
from hango_eval.settings import REPORT_FORMATS, Rules, Settings

_OPTIONS = {**declared(Rules), "trace_url": declared(Settings)["trace_url"]}


def _compare_variants(files: list[Path], values: dict[str, Any], format: str) -> None:
    from hango_eval.gate.sampling import USUAL_CONFIDENCE
    from hango_eval.records.store import read_results
    from hango_eval.report import screen, variants_text
    from hango_eval.report.variants import Variants

    if format == "junit":
        raise UsageError("--format junit: three or more runs get no verdict, so there is no test to report")
    runs = [(file, read_results(file)) for file in files]
    table = Variants(runs, values.get("confidence") or USUAL_CONFIDENCE)
    if format == "text":
        screen.show(variants_text.blocks(table))
    elif format == "markdown":
        screen.emit(variants_text.as_markdown(table))
    elif format == "html":
        screen.emit(variants_text.as_html(table))
    else:
        screen.emit(variants_text.as_document(table))


@click.command()
@click.argument("base", type=Path)
@click.argument("candidate", type=Path)
@click.argument("more", metavar="[MORE]...", nargs=-1, type=Path)
@flags.with_options(_OPTIONS)
@click.option("--format", type=click.Choice(REPORT_FORMATS), default="text", show_default=True)
def compare_command(
    base: Path, candidate: Path, more: tuple[Path, ...], format: str, **given: str | None
) -> int:
    """Compare two results files and exit by the verdict.

    If CANDIDATE was run with a baseline, the rules of that run are the defaults. Otherwise any drop fails,
    unless you give --confidence.

    With three or more files, print a table of the variants that they stand for, and exit 0.
    """
    from hango_eval.baselines import compare_runs
    from hango_eval.report import render
    from hango_eval.report.screen import emit
    from hango_eval.report.terminal import print_report

    values = parse_options(_OPTIONS, given, flags.spell)
    if more:
        rules = [flags.spell(name) for name, text in given.items() if text and name != "confidence"]
        if rules:
            raise UsageError(
                f"{', '.join(rules)}: three or more runs get a table, which only --confidence affects"
            )
        _compare_variants([base, candidate, *more], values, format)
        return 0
    trace_url = values.pop("trace_url", None)
    judged = compare_runs(base, candidate, values, trace_url=trace_url)
    if format == "text":
        print_report(judged.verdict, judged.context)
    else:
        emit(render(judged.verdict, judged.context, format))
    return judged.exit_code


@click.command()
@click.argument("file", required=False, type=Path)
@flags.with_settings("baseline", "results_dir")
def history_command(file: Path | None, **given: str | None) -> None:
    """Print a baseline's trend, with its flakiest and most expensive tasks.

    FILE is a results file. The default is --baseline, else the newest recorded run in the results folder.
    """
    from hango_eval.records.store import read_results
    from hango_eval.report.history import history_blocks
    from hango_eval.report.screen import show

    settings = flags.settings_from(given)
    file = file or settings.baseline
    if file:
        show(history_blocks(read_results(file)))
        return
    for path in sorted(settings.results_dir.glob("*.json"), key=lambda path: -path.stat().st_mtime):
        with suppress(UsageError):  # Reports and shards' leftovers lie there too.
            results = read_results(path)
            if results.history:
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
    help="A results file that was pushed earlier. Braintrust compares this one with it.",
)
def push_command(file: Path, services: tuple[str, ...], baseline: Path | None) -> None:
    """Send a results file to Langfuse or Braintrust. Sending it twice duplicates nothing."""
    from hango_eval.export.delivery import deliver
    from hango_eval.records.store import read_results

    results = read_results(file)
    base = read_results(baseline) if baseline else None
    published = deliver(results, base, accounts(Settings(), services))
    for title, url in published.links:
        click.echo(printable(f"{title}: {url}"))
    if published.faults:
        raise NoVerdictError("\n".join(published.faults))
