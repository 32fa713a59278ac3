"""The action's work between reading its inputs and publishing: evaluate, and put the result into words."""

import dataclasses
import os
from collections.abc import Sequence
from fractions import Fraction
from itertools import islice
from pathlib import Path

from hango_eval import pipeline, report
from hango_eval._util import jsonio
from hango_eval.ci.github import step
from hango_eval.ci.github.action import Ending
from hango_eval.ci.github.api import Api
from hango_eval.ci.github.baseline import BaselineFinder
from hango_eval.ci.github.comment import MAX_REPORT_BYTES
from hango_eval.ci.github.event import Event, Mode, no_secrets, wrong_host
from hango_eval.ci.github.inputs import Inputs
from hango_eval.errors import MissingSettingError, NoVerdictError, UsageError
from hango_eval.gate.comparison import compare
from hango_eval.gate.decision import decide
from hango_eval.gate.health import unfit_as_baseline
from hango_eval.gate.verdict import Verdict
from hango_eval.records.results import Results
from hango_eval.records.store import read_results
from hango_eval.report.prose import Context
from hango_eval.report.terminal import MAX_ANNOTATIONS, annotations, print_report
from hango_eval.report.wording import clause
from hango_eval.settings import Settings


def run(api: Api, event: Event, mode: Mode, inputs: Inputs, settings: Settings) -> Ending:
    finder = BaselineFinder(api, event, mode, inputs, settings)
    try:
        evaluation = pipeline.evaluate(
            settings,
            find_baseline=finder,
            recording=mode.recording,
            parts=_read_parts(inputs.merge) if inputs.merge else (),
            commit=event.commit,
        )
    except MissingSettingError as error:
        if event.outsider:
            raise NoVerdictError(f"{no_secrets(event.outsider)}\n{error}") from None
        raise
    verdict, results = evaluation.verdict, evaluation.results
    page = evaluation.path.with_suffix(".html")
    before, after = verdict.comparison.before, verdict.comparison.after
    step.set_outputs(
        {
            "results-file": os.path.relpath(evaluation.path),
            "artifact-name": _artifact_name(inputs, mode, settings),
            "pass-rate": _decimal(after.pass_rate),
            "baseline-pass-rate": _decimal(before.pass_rate if before else None),
        }
    )

    notices, exit_code = finder.notices, verdict.exit_code
    if verdict.outcome == "inconclusive" and (explanation := wrong_host(settings.base_url)):
        notices.insert(0, explanation)
    if mode.recording and not results.shard:
        # Only what is wrong with the run itself fails the job here, never the comparison.
        exit_code = exit_code and decide(compare(None, results), settings).exit_code
        notices += _recording_notices(verdict, exit_code, results)
    context = dataclasses.replace(
        evaluation.context,
        title=inputs.title,
        notes=(*notices, *evaluation.context.notes),
        links=(*evaluation.context.links, ("run", event.run_url())),
    )

    print_report(verdict, context)
    _annotate(verdict, context, exit_code, notices)
    with jsonio.replacing(page) as file:
        file.write(report.render(verdict, context, "html").encode())
    step.set_outputs({"report-file": os.path.relpath(page)})
    return Ending(exit_code, verdict.outcome, *_summary_and_comment(verdict, context))


def _read_parts(folder: Path) -> list[Results]:
    # download-artifact gives each artifact a folder of its own, unless told to merge them.
    files = sorted(folder.glob("*.json")) or sorted(folder.glob("*/*.json"))
    if not files:
        raise UsageError(f"{folder}: there are no shards' results to merge; the shards' jobs say why")
    return [read_results(file) for file in files]


def _artifact_name(inputs: Inputs, mode: Mode, settings: Settings) -> str:
    """Only a whole run on the baseline branch takes the baseline's name: others would bury it."""
    if settings.shard:
        return f"{inputs.baseline_artifact}-shard-{settings.shard[0]}"
    return inputs.baseline_artifact if mode.recording else f"{inputs.baseline_artifact}-candidate"


def _decimal(rate: Fraction | None) -> str:
    return "" if rate is None else str(round(float(rate), 6))


def _recording_notices(verdict: Verdict, exit_code: int, results: Results) -> list[str]:
    if unfit := unfit_as_baseline(results):
        return [f"This run will not serve as a baseline: {clause(unfit)}."]
    if exit_code != verdict.exit_code:
        return ["This run records the baseline, so the comparison does not fail the job."]
    return []


def _annotate(verdict: Verdict, context: Context, exit_code: int, notices: Sequence[str]) -> None:
    for notice in notices:
        step.annotate("notice", notice)
    level: step.Level = "error" if exit_code else "warning"
    if verdict.exit_code:
        step.annotate(level, verdict.headline)
    for annotation in islice(annotations(verdict, context), MAX_ANNOTATIONS - 1):
        step.annotate(level, annotation.message, file=annotation.file, title=annotation.title)


def _summary_and_comment(verdict: Verdict, context: Context) -> tuple[str, str]:
    summary = report.render(verdict, context, "markdown", limit=step.MAX_SUMMARY_BYTES)
    if len(summary.encode()) <= MAX_REPORT_BYTES:
        return summary, summary
    return summary, report.render(verdict, context, "markdown", limit=MAX_REPORT_BYTES)
