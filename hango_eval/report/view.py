"""Everything that a report says, decided once. Renderers only lay it out and escape it.

Agents are random, so most moves in a suite are noise. Only one that is statistically significant, or that a
rule failed on, is named, explained or coloured. The rest are "no significant change".
"""

from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import cached_property
from itertools import islice

from hango_eval._util.redaction import brief
from hango_eval._util.text import counted
from hango_eval.gate import findings
from hango_eval.gate.findings import Outcome
from hango_eval.gate.verdict import Verdict
from hango_eval.report import explanations, figures, moves, replay, wording
from hango_eval.report.explanations import Explanation
from hango_eval.report.groups import Group, groups_of
from hango_eval.report.headline import heading, headline, report_notes
from hango_eval.report.history import HistoryView
from hango_eval.report.next_steps import next_steps
from hango_eval.report.prose import Context, Line, Span, code, listed, name
from hango_eval.report.tasks import TERMS, TREND_WORDS, TaskTrend, TaskView
from hango_eval.stats.total import rate_interval

LABELS: dict[Outcome, str] = {
    "pass": "PASS",
    "fail": "FAIL",
    "inconclusive": "INCONCLUSIVE",
    "no-baseline": "NO BASELINE",
}

_OPEN_EXPLANATIONS = 4
_MAX_EXPLANATIONS = 50
_OPEN_GROUPS = 8
_MAX_HIGHLIGHTS = 3
_MAX_NOTE_LENGTH = 1000


def shown_before_fold(count: int, usual: int) -> int:
    """A fold is not worth its click for one item."""
    return count if count <= usual + 1 else usual


class View:
    def __init__(self, verdict: Verdict, context: Context) -> None:
        self.verdict, self.context, self.comparison = verdict, context, verdict.comparison
        self.label, self.title = LABELS[verdict.outcome], brief(context.title, 100)
        self.notes: list[Line] = [[brief(note, _MAX_NOTE_LENGTH)] for note in report_notes(verdict)]
        remarks = (*context.notes, *(context.baseline.notes if context.baseline else ()))
        self.remarks = [brief(remark, _MAX_NOTE_LENGTH) for remark in remarks if remark.strip()]
        self._outage = any(isinstance(finding, findings.Unfit) for finding in verdict.findings)
        self.tasks = sorted(self._task_views(), key=lambda task: task.order)
        # A decline that no one task accounts for is told by where it is.
        is_broad = isinstance(first := verdict.findings[0], findings.Regression) and not first.tasks
        where = [group for group in self.notable_groups if group.trend == "worse"] if is_broad else []
        place = (
            wording.named(f"the {group.kind} {brief(group.name, 120)}" for group in where[:3])
            if where
            else ""
        )
        self.headline = brief(headline(verdict, place), _MAX_NOTE_LENGTH)
        self.heading = heading(verdict, place)
        self.next_steps = next_steps(verdict, self.tasks, [group.name for group in where], context)

    def _task_views(self) -> Iterator[TaskView]:
        undecided = (each.tasks for each in self.verdict.findings if isinstance(each, findings.Undecided))
        accused, has_baseline = set(self.verdict.blamed).union(*undecided), self.comparison.base is not None
        for row in self.comparison.rows:
            yield TaskView(
                row,
                self.context,
                accused=row.id in accused,
                is_new=has_baseline and row.presence == "new",
                tested=self.verdict.rules.confidence is not None,
                outage=self._outage,
            )

    # The table.

    @cached_property
    def trends(self) -> dict[TaskTrend, int]:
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

    @cached_property
    def news(self) -> set[str]:
        """The tasks whose rows are worth a look. The others may be folded away."""
        return {
            task.id
            for task in self.tasks
            if task.trend not in ("same", "passing", "unselected")
            or task.is_new
            or task.row.edited
            or task.accused
        } | self._moves.keys()

    @cached_property
    def quiet_words(self) -> str:
        """What to call the tasks that are not news, after their number."""
        trends = {task.trend for task in self.tasks if task.id not in self.news}
        noun = "task" if len(self.tasks) - len(self.news) == 1 else "tasks"
        if trends == {"same"}:
            return f"{noun} {TREND_WORDS['same']}"
        return f"passing {noun}" if trends == {"passing"} else f"other {noun}"

    @property
    def total_title(self) -> str:
        shared = len(self.comparison.compared)
        return f"Total of {shared:,} compared" if 0 < shared < len(self.tasks) else "Total"

    @cached_property
    def interval(self) -> tuple[float, float] | None:
        """Of the overall pass rate, for a run with nothing to compare."""
        rows = [row for row in self.comparison.rows if row.gated] or self.comparison.rows
        tallies = [row.after.rated for row in rows if row.after and row.after.rated.scored]
        return rate_interval(tallies) if tallies else None

    @cached_property
    def total(self) -> list[figures.Cell]:
        rate, *others = figures.cells(self.comparison.before, self.comparison.after)
        if self.comparison.total:
            return [figures.rate_cell(self.comparison.total, self._outage), *others]
        return [
            rate._replace(change=figures.format_interval(self.interval) if self.interval else ""),
            *others,
        ]

    @cached_property
    def terms(self) -> dict[str, str]:
        """The meaning of each mark that some task has."""
        used = {mark.term for task in self.tasks for mark in task.marks}
        return {term: meaning for term, meaning in TERMS.items() if term in used}

    # Groups, and the baseline's own trend.

    @cached_property
    def groups(self) -> list[Group]:
        return groups_of(self.comparison, self.tasks, outage=self._outage)

    @property
    def open_groups(self) -> int:
        return shown_before_fold(len(self.groups), _OPEN_GROUPS)

    @cached_property
    def notable_groups(self) -> list[Group]:
        """Folders and tags that moved by more than the tasks that are named anyway account for."""
        unnamed = defaultdict(list)
        for task in self.tasks:
            for key in task.groups if task.trend == "same" else ():
                unnamed[key].append(task.row)

        def stands_alone(group: Group) -> bool:
            rest = self.comparison.estimate(unnamed[group.kind, group.name])
            return bool(rest and rest.trend == group.trend)

        moved = (group for group in self.groups if group.trend != "same" and group.kind != "check")
        return list(islice(filter(stands_alone, moved), _OPEN_GROUPS))

    @cached_property
    def history(self) -> HistoryView | None:
        base = self.comparison.base
        history = self.comparison.candidate.history or (base.history if base else None)
        return HistoryView(history, self.context.branch) if history and len(history.runs) > 1 else None

    @cached_property
    def provenance(self) -> tuple[Line, list[Line]]:
        return figures.provenance(self.comparison.base, self.comparison.candidate, self.context)

    @cached_property
    def last_lines(self) -> list[Line]:
        saved = replay.saved(self.comparison.candidate)
        return [[saved]] if saved else []

    # What happened.

    @cached_property
    def failures(self) -> list[TaskView]:
        """Tasks to explain. Old failures are no news, unless they keep the score under its floor."""
        if any(
            isinstance(each, findings.ScoreFloor) and each.outcome == "fail" for each in self.verdict.findings
        ):
            return [task for task in self.tasks if task.failed]
        return [task for task in self.tasks if task.failed and task.trend in ("worse", "lower", "failing")]

    @cached_property
    def _alike(self) -> list[list[TaskView]]:
        return explanations.grouped(self.failures)[:_MAX_EXPLANATIONS]

    @cached_property
    def crashes(self) -> Explanation | None:
        explained = {task.id for group in self._alike for task in group}
        return explanations.explain_crashes([task for task in self.tasks if task.id not in explained])

    def _declines(self) -> Iterator[Explanation]:
        worse = [group for group in self.notable_groups if group.trend == "worse"][:_MAX_HIGHLIGHTS]
        lower = [task for task in self.tasks if task.trend == "same" and (task.row.change or 0) < 0]
        for group in worse:
            rates = f" fell from {group.cell.before} to {group.cell.after}, across {group.size}."
            heading: Line = [
                Span(f"The {group.kind}", "strong"),
                " ",
                group.title,
                rates,
                " In those that fell:",
            ]
            yield explanations.explain_decline(
                heading, [t for t in lower if (group.kind, group.name) in t.groups]
            )
        if not worse and not self.failures and lower and self.comparison.trend == "worse":
            lead = f"{counted(len(lower), 'task')} passed less often, though none alone is significant"
            yield explanations.explain_decline([Span(lead, "strong")], lower)

    @cached_property
    def explanations(self) -> list[Explanation]:
        # Where there is one cause, the next step has the command that reruns it.
        with_rerun = len(self._alike) > 1 or self.verdict.outcome != "fail" or not self.verdict.blamed
        told = [explanations.explain(group, with_rerun=with_rerun) for group in self._alike]
        told = [*self._declines(), *told]
        faults = [explanations.explain_errors(self.tasks), self.crashes]
        if self.verdict.outcome == "inconclusive":
            faults.append(explanations.explain_errors(self.tasks, self.context.baseline_place))
            return [*filter(None, faults), *told]
        # They come after the regressions, but never so late that they are folded away.
        others = list(filter(None, faults))
        room = _OPEN_EXPLANATIONS - len(others)
        return [*told[:room], *others, *told[room:]]

    @property
    def open_explanations(self) -> int:
        return shown_before_fold(len(self.explanations), _OPEN_EXPLANATIONS)

    @cached_property
    def _moves(self) -> dict[str, Line]:
        return {} if self._outage else moves.large_moves(self.tasks)

    @cached_property
    def highlights(self) -> list[Line]:
        lines: list[Line] = []
        if unexplained := len(self.failures) - sum(map(len, self._alike)):
            lines.append([f"{counted(unexplained, 'more task')} failed in other ways"])
        if unrun := [task for task in self.tasks if task.trend == "unrun"]:
            names = listed(([name(task.id)] for task in unrun[:_MAX_HIGHLIGHTS]), len(unrun))
            lines.append([Span(f"{counted(len(unrun), 'task')} never ran:", "strong"), " ", *names])
        for (old, new), tasks in moves.model_changes(self.tasks).most_common(_MAX_HIGHLIGHTS):
            lines.append(
                ["The model changed from ", code(old), " to ", code(new), f" in {counted(tasks, 'task')}"]
            )
        if better := [task for task in self.tasks if task.trend == "better"]:
            better.sort(key=lambda task: -(task.row.change or 0))
            lines.append(["Improved: ", *explanations.members(better)])
        lines += list(self._moves.values())[:_MAX_HIGHLIGHTS]
        if (more := len(self._moves) - _MAX_HIGHLIGHTS) > 0:
            lines.append([f"{counted(more, 'more task')} moved in cost, turns, score or tools"])
        return [*lines, *replay.notes(self.comparison)]
