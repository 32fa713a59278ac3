"""A report's first line, and the notes under it: which findings are told where, and at what length."""

from dataclasses import replace

from hango_eval._util.redaction import brief
from hango_eval._util.text import counted
from hango_eval.gate import findings
from hango_eval.gate.findings import Finding
from hango_eval.gate.verdict import Verdict
from hango_eval.llm.prices import base_name
from hango_eval.records.results import Results
from hango_eval.report.prose import Heading, name
from hango_eval.report.wording import clause, how_many, movement, sentence, side

_WHOLE_REASON_LENGTH = 1000


def _in_brief(finding: Finding) -> str:
    """For the headline: without a reason, a list of tasks or a server's words. A note has those."""
    match finding:
        case findings.Incomplete():
            return clause(replace(finding, stop_reason=None))
        case findings.Unscored(errors=errors) if errors and len(finding.task_ids) > 1:
            return f"{side(finding)}no scored attempt for {len(finding.task_ids):,} tasks"
        case findings.Unscored():
            return clause(replace(finding, errors=None))
        case findings.TooManyErrors(errors=errors) | findings.KeepsErring(errors=errors):
            return clause(replace(finding, errors=replace(errors, commonest_reason=None)))
        case findings.AlwaysCrashes():
            return clause(replace(finding, cause=None))
        case findings.Accepted():
            return clause(replace(finding, reason=""))
        case findings.SuiteChange(task_ids=task_ids) if len(task_ids) > 1:
            return how_many(finding)
        case findings.Drifted(drift=drift, outcome=None):
            return f"the baseline branch itself has {'collapsed' if drift.collapse else 'drifted down'}"
    return clause(finding)


def _qualifiers(verdict: Verdict) -> list[Finding]:
    """What the deciding finding leaves out, and the first line would mislead without."""
    first, *others = verdict.findings
    unscored = set(first.task_ids) if isinstance(first, findings.Unscored) else set()
    return [
        finding
        for finding in others
        if (finding.in_headline or isinstance(finding, findings.Drifted))
        and not (isinstance(finding, findings.NotCompared) and unscored.issuperset(finding.task_ids))
    ]


def _located(finding: Finding, place: str) -> str | None:
    if place and isinstance(finding, findings.Regression):
        return f"{movement(finding.overall)}, led by {place}"
    return None


def headline(verdict: Verdict, place: str = "") -> str:
    """`place` says where a decline is that no one task accounts for."""
    first = verdict.findings[0]
    return "; ".join([_located(first, place) or clause(first), *map(_in_brief, _qualifiers(verdict))])


def heading(verdict: Verdict, place: str = "") -> Heading:
    """The headline for formats that have a title, where what a server said would be unreadable."""
    first, rest = verdict.findings[0], "".join(f"; {_in_brief(each)}" for each in _qualifiers(verdict))
    match first:
        case findings.Regression(tasks=tasks) if len(tasks) == 1:
            [(task_id, (before, after))] = tasks.items()
            return Heading([name(task_id), f" regressed, from {before} to {after}{rest}"], names=[task_id])
        case findings.AllReplayed(tasks=count):
            replayed = f"All {count:,} tasks" if count > 1 else "The task"
            detail = (
                f"{replayed} replayed the baseline's conversations exactly: no observed model call differed."
            )
            return Heading([clause(first) + rest], [detail])
    lead = "no verdict: " if verdict.outcome == "inconclusive" and isinstance(first, findings.Unfit) else ""
    # Errors have an explanation of their own.
    cause = first.stop_reason if isinstance(first, findings.Incomplete) else None
    cause = first.cause if isinstance(first, findings.AlwaysCrashes) else cause
    return Heading(
        [lead + (_located(first, place) or _in_brief(first)) + rest],
        [brief(cause, _WHOLE_REASON_LENGTH)] if cause else (),
    )


def _needs_a_note(finding: Finding, verdict: Verdict) -> bool:
    """Errors and the tasks that fell have explanations of their own, and a few shallow tasks have marks."""
    match finding:
        case findings.Errors() | findings.ClearestTasks() | findings.NotSelected():
            return False
        case findings.ShallowBaseline(tasks=shallow):
            return 2 * shallow >= len(verdict.comparison.compared)
    if finding.in_headline:
        return finding in _qualifiers(verdict) and _in_brief(finding) != clause(finding)
    return True


def report_notes(verdict: Verdict) -> list[str]:
    """The findings that a report has not told in full in some other way."""
    return [sentence(finding) for finding in verdict.findings[1:] if _needs_a_note(finding, verdict)]


def judge_warnings(results: Results, base: Results | None) -> list[str]:
    """They hold whatever the verdict is: a kinder judge can hide a drop."""
    if not (judge := results.judge_model):
        return []
    warnings = []
    if own := sum(task.judged and base_name(task.model or "") == base_name(judge) for task in results.tasks):
        warnings.append(
            f"The judge, {judge}, is the agent's own model in {counted(own, 'task')}, "
            "and a model tends to favour its own answers."
        )
    if base and base.judge_model and base.judge_model != judge:
        warnings.append(
            f"The judge, {judge}, differs from the baseline's, {base.judge_model}: "
            "a change in judged tasks may be the judge's and not the agent's."
        )
    return warnings
