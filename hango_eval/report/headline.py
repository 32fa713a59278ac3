"""A report's first line, and the notes under it: which findings are told where, and at what length."""

from collections.abc import Sequence
from dataclasses import replace

from hango_eval._util.redaction import brief
from hango_eval._util.text import counted
from hango_eval.gate import findings, fixes
from hango_eval.gate.findings import Finding
from hango_eval.gate.verdict import Verdict
from hango_eval.llm.prices import base_name
from hango_eval.records.results import Results
from hango_eval.report.moves import models_of
from hango_eval.report.prose import Heading, name
from hango_eval.report.wording import clause, drifted, how_many, movement, named, sentence, side
from hango_eval.stats.counts import Change

_WHOLE_REASON_LENGTH = 1000


def _in_brief(finding: Finding) -> str:
    """Word a finding for the headline. Reasons, lists of tasks and a server's words go in a note."""
    match finding:
        case findings.Unfit("unscored", errors=errors) if errors and len(finding.task_ids) > 1:
            return f"{side(finding)}no scored attempt for {len(finding.task_ids):,} tasks"
        case findings.Unfit("unscored"):
            return clause(replace(finding, errors=None))
        case findings.Unfit(errors=errors):
            return clause(
                replace(finding, cause=None, errors=errors and replace(errors, commonest_reason=None))
            )
        case findings.SuiteChange(acceptance=acceptance) if acceptance:
            return clause(replace(finding, acceptance=acceptance.model_copy(update={"reason": ""})))
        case findings.SuiteChange(kind, task_ids) if len(task_ids) > 1 and kind not in ("loosened", "edited"):
            return how_many(finding)
        case findings.Drifted(drift=drift, outcome=None):
            return f"the baseline branch itself has {drifted(drift)}"
    return clause(finding)


def _qualifiers(verdict: Verdict) -> list[Finding]:
    """What the deciding finding leaves out, and the first line would mislead without."""
    first, *others = verdict.findings

    def is_needed(finding: Finding) -> bool:
        match first, finding:
            case findings.Unfit("unscored", task_ids=unscored), findings.SuiteChange(
                "not_compared", task_ids
            ):
                # It goes without saying that a task with no score was not compared.
                return not set(task_ids) <= set(unscored)
        return finding.in_headline or isinstance(finding, findings.Drifted)

    return list(filter(is_needed, others))


def improvements(verdict: Verdict) -> dict[str, Change]:
    """The tasks that are significantly better, with their counts.

    After an outage there are none, since the attempts that survive one may be the easy ones.
    """
    if any(isinstance(finding, findings.Unfit) for finding in verdict.findings):
        return {}
    return fixes.improved(verdict.comparison, verdict.run)


def _good_news(verdict: Verdict, mended: Sequence[str]) -> list[str]:
    """Clauses on the tasks that now do better than on the baseline, or than in the change's last run."""
    news = []
    # A task that passes after an edit to its checks may only have become easier.
    edited = {row.id for row in verdict.comparison.rows if row.edited}
    improved = {key: change for key, change in improvements(verdict).items() if key not in edited}
    fixed = [key for key, (before, after) in improved.items() if before.rate < 0.5 < after.rate]
    others = [key for key in improved if key not in fixed]
    for task_ids, one, several in ((fixed, "is fixed", "are fixed"), (others, "improved", "improved")):
        if len(task_ids) > 1:
            news.append(f"tasks {named(task_ids)} {several}")
        elif task_ids:
            before, after = improved[task_ids[0]]
            news.append(f"task {task_ids[0]} {one}, from {before} to {after}")
    if mended:
        tasks = f"tasks {named(mended)} are" if len(mended) > 1 else f"task {mended[0]} is"
        news.append(f"{tasks} fixed since the last run")
    return news


def _clauses(verdict: Verdict, deciding: str, where: str, mended: Sequence[str]) -> list[str]:
    """The first line's parts. Good news leads only when there is nothing to warn of."""
    first = verdict.findings[0]
    news = _good_news(verdict, mended)
    if where and isinstance(first, findings.Regression):
        deciding = f"{movement(first.overall)}, {where}"
    if isinstance(first, findings.AllReplayed) and verdict.run.other_calls:
        deciding = "every task replayed exactly"  # The other calls were live, and may have changed.
    qualifiers = [_in_brief(finding) for finding in _qualifiers(verdict)]
    if news and isinstance(first, findings.PassRate) and first.after >= first.before:
        deciding = movement(first)  # "No significant change" would seem to take the news back.
    accepted = sum(row.accepted is not None and row.change is not None for row in verdict.comparison.rows)
    if accepted and isinstance(first, findings.PassRate):
        deciding += f", leaving out {counted(accepted, 'accepted task')}"
    if verdict.outcome == "pass" and not qualifiers:
        return [*news, deciding]
    return [deciding, *qualifiers, *news]


def headline(verdict: Verdict, where: str = "", mended: Sequence[str] = ()) -> str:
    """The verdict in one line.

    `where` places a decline that no one task accounts for. `mended` are tasks that an earlier run of the
    same change failed on.
    """
    return "; ".join(_clauses(verdict, clause(verdict.findings[0]), where, mended))


def heading(verdict: Verdict, where: str = "", mended: Sequence[str] = ()) -> Heading:
    """The headline for formats that have a title, where what a server said would be unreadable."""
    first = verdict.findings[0]
    clauses = _clauses(verdict, _in_brief(first), where, mended)
    title = "; ".join(clauses)
    match first:
        case findings.Regression(tasks=tasks) if len(tasks) == 1:
            [(task_id, (before, after))] = tasks.items()
            rest = "; ".join([f" regressed, from {before} to {after}", *clauses[1:]])
            return Heading([name(task_id), rest], names=[task_id])
        case findings.AllReplayed(tasks=count):
            replayed = f"All {count:,} tasks" if count > 1 else "The task"
            detail = "replayed the baseline's conversations exactly: none of their model calls differed."
            if other := verdict.run.other_calls:
                calls = counted(other.count, "live model call")
                detail += f" The run still paid for {calls} outside its attempts, such as at import."
            return Heading([title], [f"{replayed} {detail}"])
    if verdict.outcome == "inconclusive" and isinstance(first, findings.Unfit):
        title = f"no verdict: {title}"
    # Errors have an explanation of their own.
    cause = first.cause if isinstance(first, findings.Unfit) else None
    return Heading([title], [brief(cause, _WHOLE_REASON_LENGTH)] if cause else ())


def _needs_a_note(finding: Finding, verdict: Verdict) -> bool:
    """Errors and the tasks that fell have explanations of their own, so they need none."""
    match finding:
        case findings.Errors() | findings.ClearestTasks() | findings.SuiteChange("not_selected"):
            return False
        case findings.ShallowBaseline(tasks=shallow):
            # If it holds for only a few tasks, the table's legend names them.
            return 2 * shallow >= len(verdict.comparison.compared)
    if finding.in_headline:
        return finding in _qualifiers(verdict) and _in_brief(finding) != clause(finding)
    return True


def report_notes(verdict: Verdict) -> list[str]:
    """The findings that a report has not told in full in some other way."""
    return [sentence(finding) for finding in verdict.findings[1:] if _needs_a_note(finding, verdict)]


def judge_warnings(results: Results, base: Results | None) -> list[str]:
    """Doubts about the judge. They are told whatever the verdict, since a kinder judge can hide a drop."""
    judge = results.judge_model
    if not judge:
        return []
    warnings = []
    judged = [task for task in results.tasks if task.judged]
    own = sum(base_name(judge) in map(base_name, models_of(task)) for task in judged)
    if own:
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
