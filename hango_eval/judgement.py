"""Judging finished results: the end of every run, and all of `compare`, which so loads no runner."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from hango_eval.baselines import unfit_reason
from hango_eval.gate.comparison import Baseline
from hango_eval.gate.verdict import Verdict, decide, rules_of
from hango_eval.records.results import Results
from hango_eval.records.store import read_results
from hango_eval.report.headline import judge_warnings
from hango_eval.report.prose import Context
from hango_eval.settings import Rules


@dataclass(frozen=True)
class Judgement:
    verdict: Verdict
    context: Context
    """What a report needs beside the verdict."""
    exit_code: int
    """The verdict's, except that a drop does not fail a run that records the baseline."""


def judge_results(baseline: Baseline | None, results: Results, rules: Rules) -> Judgement:
    base = baseline.results if baseline else None
    verdict = decide(base, results, rules)
    return Judgement(verdict, Context(baseline, tuple(judge_warnings(results, base))), verdict.exit_code)


def compare_runs(
    base: Results | Path, candidate: Results | Path, rules: Mapping[str, Any], *, trace_url: str | None = None
) -> Judgement:
    """Judge one finished run against another, by the rules that it was gated by except for `rules`."""
    if isinstance(base, Results):
        baseline = Baseline(base, f"the run {base.label}")
    else:
        baseline = Baseline(read_results(base), f"the file {base.name}")
    results = candidate if isinstance(candidate, Results) else read_results(candidate)
    judged = judge_results(baseline, results, rules_of(results, rules))
    return replace(judged, context=replace(judged.context, trace_url=trace_url))


def as_recorded(judged: Judgement, results: Results, rules: Rules) -> tuple[int, list[str]]:
    """The exit code of a recording run, and its notices. Only what is wrong with the run itself fails it."""
    exit_code = judged.exit_code and judge_results(None, results, rules).exit_code
    if reason := unfit_reason(results):
        return exit_code, [f"This run will not serve as a baseline: {reason}."]
    if exit_code != judged.exit_code:
        return exit_code, ["This run records the baseline, so the comparison does not fail the job."]
    return exit_code, []
