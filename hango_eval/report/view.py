"""Everything that a report says, decided once. Renderers only lay it out and escape it."""

from collections import Counter
from collections.abc import Iterator
from functools import cached_property

from hango_eval.gate.verdict import Outcome, Verdict
from hango_eval.report import figures
from hango_eval.report.context import Context
from hango_eval.report.findings import Finding, explain, explain_errors, grouped
from hango_eval.report.moves import large_moves
from hango_eval.report.prose import Line, brief, listed, name
from hango_eval.report.provenance import provenance
from hango_eval.report.tasks import TaskView, Trend, baseline_place, tally
from hango_eval.text import counted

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
_MAX_FINDINGS = 50
_MAX_HIGHLIGHTS = 5
_MAX_NOTE_LENGTH = 1000


def _task_views(verdict: Verdict, context: Context) -> list[TaskView]:
    """Worst first: the blamed, the others that got worse, then whatever else is not passing."""
    comparison, blamed = verdict.comparison, set(verdict.blamed)
    weighed = verdict.rules.confidence is not None and (verdict.outcome == "pass" or bool(blamed))
    tasks = [
        TaskView(
            row,
            context,
            verdict.standings.get(row.id),
            is_new=row.presence == "new" and comparison.base is not None,
            cleared=weighed and row.id not in blamed,
        )
        for row in comparison.rows
    ]
    rank = {"worse": 0, "failing": 1, "unscored": 2}
    return sorted(tasks, key=lambda task: (rank.get(task.trend, 3), task.id not in blamed))


class View:
    def __init__(self, verdict: Verdict, context: Context) -> None:
        self.verdict, self.context, self.comparison = verdict, context, verdict.comparison
        self.label = LABELS[verdict.outcome]
        self.title = brief(context.title, 100)
        self.headline = brief(verdict.headline, _MAX_NOTE_LENGTH)
        self.notes = [brief(note, _MAX_NOTE_LENGTH) for note in verdict.notes]
        remarks = (*context.notes, *(context.baseline.notes if context.baseline else ()))
        self.remarks = [brief(remark, _MAX_NOTE_LENGTH) for remark in remarks]
        self.tasks = _task_views(verdict, context)
        self.total = figures.cells(self.comparison.before, self.comparison.after)
        if self.total[0].before is None:
            # The overall rate is a mean over tasks, which a count of attempts would seem to contradict.
            self.total[0] = self.total[0]._replace(change="")

    @cached_property
    def trends(self) -> dict[Trend, int]:
        counts = Counter(task.trend for task in self.tasks)
        return {trend: counts[trend] for trend in TREND_WORDS}

    @property
    def counts(self) -> str:
        parts = [f"{count:,} {TREND_WORDS[trend]}" for trend, count in self.trends.items() if count]
        new = sum(task.is_new for task in self.tasks)
        return ": ".join(filter(None, [counted(len(self.tasks), "task"), ", ".join(parts)])) + (
            f" ({new:,} new)" if new else ""
        )

    @property
    def total_title(self) -> str:
        shared = len(self.comparison.compared)
        return f"Total of {shared:,} compared" if 0 < shared < len(self.tasks) else "Total"

    @cached_property
    def provenance(self) -> tuple[Line, list[Line]]:
        return provenance(self.comparison.base, self.comparison.candidate, self.context)

    @cached_property
    def to_explain(self) -> list[TaskView]:
        """Old failures are no news, unless they are what keeps the score under its floor."""
        floor, score = self.verdict.rules.fail_under, self.comparison.after.score
        under_floor = self.verdict.outcome == "fail" and floor is not None and (score or 0) < floor
        return [
            task for task in self.tasks if task.trend in ("worse", "failing") or (under_floor and task.failed)
        ]

    @cached_property
    def findings(self) -> list[Finding]:
        groups = grouped(task for task in self.to_explain if not task.within_noise)
        explained = [explain(group) for group in groups[:_MAX_FINDINGS]]
        errors = [explain_errors(self.tasks)]
        if self.verdict.outcome != "inconclusive":
            return [*explained, *filter(None, errors)]
        errors.append(explain_errors(self.tasks, baseline_place(self.context)))
        return [*filter(None, errors), *explained]

    @cached_property
    def minor_findings(self) -> list[Finding]:
        """Small drops that the gate did not take for a regression."""
        groups = grouped(task for task in self.to_explain if task.within_noise)
        return [explain(group) for group in groups[:_MAX_FINDINGS]]

    @cached_property
    def moves(self) -> dict[str, Line]:
        steady = (task for task in self.tasks if task.trend in ("same", "better"))
        return {task.id: line for task in steady if (line := large_moves(task))}

    @property
    def highlights(self) -> Iterator[Line]:
        better = [task for task in self.tasks if task.trend == "better" and not task.within_noise]
        better.sort(key=lambda task: -(task.row.change or 0))
        if better:
            shown: Iterator[Line] = (
                [name(task.id), f" ({tally(task.row.before)} → {tally(task.row.after)})"]
                for task in better[:_MAX_HIGHLIGHTS]
            )
            yield ["Improved: ", *listed(shown, len(better))]
        moved = sorted((task for task in self.tasks if task.id in self.moves), key=_cost_rise, reverse=True)
        for task in moved[:_MAX_HIGHLIGHTS]:
            yield [name(task.id), " still passes, but differently: ", *self.moves[task.id]]
        if len(moved) > _MAX_HIGHLIGHTS:
            yield [f"{counted(len(moved) - _MAX_HIGHLIGHTS, 'more task')} moved in cost, turns or tools"]

    def is_news(self, task: TaskView) -> bool:
        """Whether its row is worth a look. The others may be folded away."""
        improved = task.trend == "better" and not task.within_noise
        stands_out = task.trend in ("worse", "failing", "unscored", "removed") or improved
        return stands_out or task.is_new or task.row.edited or bool(task.errors) or task.id in self.moves


def _cost_rise(task: TaskView) -> float:
    return (figures.COST.value(task.row.after) or 0) - (figures.COST.value(task.row.before) or 0)
