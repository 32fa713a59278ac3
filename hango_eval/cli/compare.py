"""`hango-eval compare`: judge one results file against another."""

from pathlib import Path

import click

from hango_eval import report
from hango_eval.cli import flags
from hango_eval.settings import Rules, Settings, declared, parse_options

_OPTIONS = {**declared(Rules), "trace_url": declared(Settings)["trace_url"]}


@click.command()
@click.argument("base", type=Path)
@click.argument("candidate", type=Path)
@flags.with_options(_OPTIONS)
@click.option("--format", type=click.Choice(report.FORMATS), default="text", show_default=True)
def command(base: Path, candidate: Path, format: str, **given: str | None) -> int:
    """Compare two results files and exit by the verdict."""
    from hango_eval.gate.comparison import Baseline, compare
    from hango_eval.gate.decision import decide
    from hango_eval.llm.judge import judge_warnings
    from hango_eval.records.store import read_results
    from hango_eval.report.prose import Context
    from hango_eval.report.terminal import emit, print_report

    values = parse_options(_OPTIONS, given, flags.spell)
    trace_url = values.pop("trace_url", None)
    baseline = Baseline(read_results(base), f"the file {base.name}")
    results = read_results(candidate)
    verdict = decide(compare(baseline.results, results), Rules(**values))
    context = Context(baseline, tuple(judge_warnings(results, baseline.results)), trace_url)
    if format == "text":
        print_report(verdict, context)
    else:
        emit(report.render(verdict, context, format))
    return verdict.exit_code
