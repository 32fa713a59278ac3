"""From a comparison to a verdict: which rules apply, and which of them speaks first."""

from collections.abc import Iterator
from dataclasses import replace

from hango_eval.gate import health, luck, wording
from hango_eval.gate.comparison import Comparison
from hango_eval.gate.counts import count
from hango_eval.gate.finding import Finding
from hango_eval.gate.rules import cost_increase, regression, score_floor, task_regression
from hango_eval.gate.standing import standings
from hango_eval.gate.verdict import Verdict
from hango_eval.results.model import Results
from hango_eval.settings import Rules

_PRECEDENCE = ("fail", "inconclusive", "pass", "no-baseline")


def _against_baseline(
    comparison: Comparison, base: Results, rules: Rules, sequential: bool
) -> Iterator[Finding | None]:
    if shard := comparison.candidate.shard:
        yield Finding("inconclusive", f"this is only shard {shard.index} of {shard.count}: merge them first")
        return
    if trouble := health.baseline_trouble(base, comparison.candidate.tasks):
        yield Finding("inconclusive", trouble)
        return
    counts = count(base.tasks, comparison.candidate.tasks)
    if rules.confidence is not None:
        yield luck.judge(comparison, counts, rules, rules.confidence, sequential)
    else:
        yield replace(regression(comparison, rules), notes=luck.remarks(comparison, counts))
        if rules.fail_on_task_regression:
            yield task_regression(comparison, counts)
    if rules.max_cost_increase is not None:
        yield cost_increase(comparison, rules.max_cost_increase)


def _findings(comparison: Comparison, rules: Rules, sequential: bool) -> Iterator[Finding | None]:
    candidate = comparison.candidate
    if trouble := health.run_trouble(candidate):
        yield Finding("inconclusive", trouble)
        return
    if comparison.base is not None:
        yield from _against_baseline(comparison, comparison.base, rules, sequential)
    elif (rate := comparison.after.pass_rate) is not None:
        yield Finding(
            "no-baseline", f"pass rate is {wording.percents(rate)[0]}, with no baseline to compare with"
        )
    else:
        yield Finding("no-baseline", "this shard has no tasks")
    if rules.fail_under is not None and candidate.tasks:
        yield score_floor(candidate.tasks, rules.fail_under)


def decide(comparison: Comparison, rules: Rules, *, sequential: bool = False) -> Verdict:
    """`sequential` says that the policy chose the attempts, so that no more are to be had."""
    findings = list(filter(None, _findings(comparison, rules, sequential)))
    first, *others = sorted(findings, key=lambda finding: _PRECEDENCE.index(finding.outcome))
    notes = [*first.notes]
    for finding in others:
        notes += [finding.sentence, *finding.notes]
    errors = health.describe_errors(comparison.candidate.tasks)
    if errors and errors not in first.clause:
        notes.append(f"{errors}. Errors are left out of every rate.")
    base = comparison.base
    return Verdict(
        first.outcome,
        first.clause,
        comparison,
        rules,
        notes=tuple(notes),
        blamed=tuple(dict.fromkeys(task_id for finding in findings for task_id in finding.blamed)),
        standings=standings(base, depth_matters=rules.confidence is not None) if base else {},
    )
