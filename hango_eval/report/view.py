"""Everything that a report says, decided once. Renderers only lay it out and escape it."""

from collections import Counter
from collections.abc import Iterator
from functools import cached_property

from hango_eval._util.text import counted
from hango_eval.gate.findings import Errors, Incomplete, Outcome
from hango_eval.gate.verdict import Verdict
from hango_eval.report import figures, wording
from hango_eval.report.explanations import Explanation, explain, explain_errors, grouped
from hango_eval.report.figures import provenance
from hango_eval.report.prose import Context, Line, brief, listed, name
from hango_eval.report.tasks import TaskView, Trend, baseline_place, large_moves, tally

LABELS: dict[Outcome, str] = {
    "pass": "PASS",
    "fail": "FAIL",
    "inconclusive": "INCONCLUSIVE",
    "no-baseline": "NO BASELINE",
}

TREND_WORDS: dict[Trend, str] = {
    "worse": "worse",
    "failing": "failing",
    "unscored": "not scored",
    "better": "better",
    "same": "unchanged",
    "passing": "passing",
    "removed": "removed",
    "unselected": "unselected",
}
_OPEN_FINDINGS = 4
_MAX_FINDINGS = 50
_MAX_IMPROVEMENTS = 5
_MAX_MOVES = 3
_MAX_NOTE_LENGTH = 1000


def shown_before_fold(count: int, usual: int) -> int:
    """A fold is not worth its click for one item."""
    return count if count <= usual + 1 else usual


def _task_views(verdict: Verdict, context: Context) -> list[TaskView]:
    blamed = set(verdict.blamed)
    tasks = (TaskView(row, verdict, context, row.id in blamed) for row in verdict.comparison.rows)
    return sorted(tasks, key=lambda task: task.urgency)


def _notes(verdict: Verdict) -> list[str]:
    """Without the one on errors, which is explained in full."""
    first, *others = verdict.findings
    notes = [wording.sentence(finding) for finding in others if not isinstance(finding, Errors)]
    # The headline cuts a long reason short, and its end is where the remedy is.
    if isinstance(first, Incomplete) and len(first.stop_reason or "") > wording.REASON_LENGTH:
        notes.insert(0, f"The whole reason: {first.stop_reason}")
    return [brief(note, _MAX_NOTE_LENGTH) for note in notes]


class View:
    def __init__(self, verdict: Verdict, context: Context) -> None:
        self.verdict, self.context, self.comparison = verdict, context, verdict.comparison
        self.label = LABELS[verdict.outcome]
        self.title = brief(context.title, 100)
        self.headline = brief(verdict.headline, _MAX_NOTE_LENGTH)
        self.notes = _notes(verdict)
        remarks = (*context.notes, *(context.baseline.notes if context.baseline else ()))
        self.remarks = [brief(remark, _MAX_NOTE_LENGTH) for remark in remarks]
        self.tasks = _task_views(verdict, context)
        self.total = figures.cells(self.comparison.before, self.comparison.after)
        if self.total[0].before is None:
            # The overall rate is a mean over tasks, which a count of attempts would seem to contradict.
            self.total[0] = self.total[0]._replace(change="")

    @property
    def heading(self) -> tuple[str, str]:
        """What to set in large type, and the rest: a server's whole complaint is unreadable there."""
        lead, detail = wording.heading(self.verdict)
        return f"{self.title}: {brief(lead, _MAX_NOTE_LENGTH)}", brief(detail, _MAX_NOTE_LENGTH)

    @cached_property
    def trends(self) -> dict[Trend, int]:
        counts = Counter(task.trend for task in self.tasks)
        return {trend: counts[trend] for trend in TREND_WORDS}

    @property
    def counts(self) -> str:
        parts = [f"{count:,} {TREND_WORDS[trend]}" for trend, count in self.trends.items() if count]
        new = sum(task.is_new for task in self.tasks)
        total = counted(len(self.tasks), "task") + (f", {new:,} of them new" if new else "")
        if len(parts) == 1 and len(self.tasks) > 1:
            parts = [f"all {TREND_WORDS[self.tasks[0].trend]}"]
        return f"{total}: {', '.join(parts)}" if parts else total

    @property
    def total_title(self) -> str:
        shared = len(self.comparison.compared)
        return f"Total of {shared:,} compared" if 0 < shared < len(self.tasks) else "Total"

    @cached_property
    def provenance(self) -> tuple[Line, list[Line]]:
        return provenance(self.comparison.base, self.comparison.candidate, self.context)

    @cached_property
    def failures(self) -> list[TaskView]:
        """Tasks to explain. Old failures are no news, unless they keep the score under its floor."""
        floor, score = self.verdict.rules.fail_under, self.comparison.after.score
        if self.verdict.outcome == "fail" and floor is not None and (score or 0) < floor:
            return [task for task in self.tasks if task.failed]
        return [task for task in self.tasks if task.trend in ("worse", "failing") and not task.within_noise]

    @cached_property
    def explained(self) -> list[list[TaskView]]:
        return grouped(self.failures)[:_MAX_FINDINGS]

    @cached_property
    def findings(self) -> list[Explanation]:
        explained = [explain(group) for group in self.explained]
        errors = [explain_errors(self.tasks)]
        if self.verdict.outcome != "inconclusive":
            # Errors come after the regressions, but never so late that they are folded away.
            return [*explained[: _OPEN_FINDINGS - 1], *filter(None, errors), *explained[_OPEN_FINDINGS - 1 :]]
        errors.append(explain_errors(self.tasks, baseline_place(self.context)))
        return [*filter(None, errors), *explained]

    @property
    def open_findings(self) -> int:
        return shown_before_fold(len(self.findings), _OPEN_FINDINGS)

    @cached_property
    def minor_findings(self) -> list[Explanation]:
        """Small drops that the gate did not take for a regression."""
        groups = grouped(task for task in self.tasks if task.trend == "worse" and task.within_noise)
        return [explain(group) for group in groups[:_MAX_FINDINGS]]

    @cached_property
    def moves(self) -> dict[str, Line]:
        steady = (task for task in self.tasks if task.trend == "same" or task.within_noise)
        return {task.id: line for task in steady if (line := large_moves(task))}

    @property
    def highlights(self) -> Iterator[Line]:
        if unexplained := len(self.failures) - sum(map(len, self.explained)):
            yield [f"{counted(unexplained, 'more task')} failed in other ways"]
        better = [task for task in self.tasks if task.trend == "better" and not task.within_noise]
        better.sort(key=lambda task: -(task.row.change or 0))
        if better:
            shown: Iterator[Line] = (
                [name(task.id), f" ({tally(task.row.before)} → {tally(task.row.after)})"]
                for task in better[:_MAX_IMPROVEMENTS]
            )
            yield ["Improved: ", *listed(shown, len(better))]
        moved = sorted((task for task in self.tasks if task.id in self.moves), key=_cost_move, reverse=True)
        for task in moved[:_MAX_MOVES]:
            yield [name(task.id), " still passes, but differently: ", *self.moves[task.id]]
        if len(moved) > _MAX_MOVES:
            yield [f"{counted(len(moved) - _MAX_MOVES, 'more task')} moved in cost, turns or tools"]

    def is_news(self, task: TaskView) -> bool:
        """Whether its row is worth a look. The others may be folded away."""
        improved = task.trend == "better" and not task.within_noise
        stands_out = task.trend in ("worse", "failing", "unscored", "removed") or improved
        return stands_out or task.is_new or task.row.edited or bool(task.errors) or task.id in self.moves


def _cost_move(task: TaskView) -> tuple[bool, float]:
    """Any rise matters more than any fall."""
    change = (figures.COST.value(task.row.after) or 0) - (figures.COST.value(task.row.before) or 0)
    return change >= 0, abs(change)
