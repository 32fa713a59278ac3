"""Everything that a report says, decided once. Renderers only lay it out and escape it.

Agents are random, so most moves in a suite are noise. Only one that is statistically significant, or that a
rule failed on, is named, explained or coloured. The rest are "no significant change".
"""

from collections import Counter
from collections.abc import Iterator
from functools import cached_property
from itertools import islice

from hango_eval._util.redaction import brief
from hango_eval._util.text import counted
from hango_eval.gate import findings
from hango_eval.gate.findings import Outcome
from hango_eval.gate.verdict import Verdict
from hango_eval.report import explanations, figures, groups, replay, wording
from hango_eval.report.commands import Commands
from hango_eval.report.explanations import Explanation
from hango_eval.report.gaps import gap_lines
from hango_eval.report.groups import Group
from hango_eval.report.headline import heading, headline, improvements, report_notes
from hango_eval.report.history import HistoryView
from hango_eval.report.moves import Moves, model_changes
from hango_eval.report.next_steps import NextSteps
from hango_eval.report.prose import Context, Heading, Line, Span, code, listed, name
from hango_eval.report.spending import what_was_spent
from hango_eval.report.tasks import TERMS, TREND_WORDS, TaskTrend, TaskView
from hango_eval.stats.constants import DEEP
from hango_eval.stats.total import Trend, rate_interval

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
    """How many items to show. A fold is not worth its click for one."""
    return count if count <= usual + 1 else usual


class View:
    """The content of one report. Each renderer takes one, and each part is worked out when first read."""

    def __init__(self, verdict: Verdict, context: Context) -> None:
        self.verdict = verdict
        self.context = context
        self.comparison = verdict.comparison
        self.run = verdict.run
        self.label = LABELS[verdict.outcome]
        self.title = brief(context.title, 100)
        self.commands = Commands(verdict, context)
        self._outage = any(isinstance(finding, findings.Unfit) for finding in verdict.findings)
        self.tasks = sorted(self._task_views(), key=lambda task: task.order)
        self._moves = Moves(self.tasks)

    def _task_views(self) -> Iterator[TaskView]:
        accused = set(self.verdict.blamed)
        for finding in self.verdict.findings:
            if isinstance(finding, findings.Undecided):
                accused.update(finding.tasks)
        results = {task.id: task for task in self.run.tasks}
        improved = improvements(self.verdict)
        for row in self.comparison.rows:
            change: Trend = "worse" if row.trend == "worse" else "same"
            yield TaskView(
                row,
                results.get(row.id),
                self.context,
                change="better" if row.id in improved else change,
                accused=row.id in accused,
                is_new=self.comparison.base is not None and row.presence == "new",
            )

    # The top of the report.

    @cached_property
    def _is_broad_decline(self) -> bool:
        """Whether the gate failed on a drop that no few tasks account for."""
        first = self.verdict.findings[0]
        return isinstance(first, findings.Regression) and not first.tasks

    @cached_property
    def _where(self) -> str:
        total = self.comparison.total
        return groups.where_it_fell(self.groups, total) if self._is_broad_decline and total else ""

    @cached_property
    def _mended(self) -> list[str]:
        """The tasks that an earlier run of this change failed on, and that pass now."""
        before = set(self.context.blamed_before) if self.verdict.outcome == "pass" else set()
        passing = (task for task in self.tasks if task.trend == "same" and task.counts.passing)
        return [task.id for task in passing if task.id in before and not task.row.edited]

    @cached_property
    def headline(self) -> str:
        return brief(headline(self.verdict, self._where, self._mended), _MAX_NOTE_LENGTH)

    @cached_property
    def heading(self) -> Heading:
        return heading(self.verdict, self._where, self._mended)

    @cached_property
    def notes(self) -> list[Line]:
        """The lines under the heading."""
        return [*([brief(note, _MAX_NOTE_LENGTH)] for note in report_notes(self.verdict)), *self.gaps]

    @cached_property
    def gaps(self) -> list[Line]:
        return list(gap_lines(self.comparison.base, self.run, self.commands))

    @cached_property
    def remarks(self) -> list[str]:
        """What the job has to say about its set-up and its baseline."""
        baseline = self.context.baseline
        remarks = [*self.context.notes, *(baseline.notes if baseline else ())]
        return [brief(remark, _MAX_NOTE_LENGTH) for remark in remarks if remark.strip()]

    @cached_property
    def next_steps(self) -> list[Line]:
        return NextSteps(self.verdict, self.tasks, self.commands, self.context).lines()

    # The table.

    def cells(self, task: TaskView) -> list[figures.Cell]:
        """A task's row.

        Durations swing with the machine and the provider's load. So where the gate tests its figures, an
        unchanged task shows the baseline's duration only if the difference is significant.
        """
        *others, duration = figures.cells(task.row.before, task.after)
        is_noise = self.verdict.rules.confidence and task.trend == "same"
        if is_noise and not self._moves.has_moved(figures.DURATION, task):
            duration = figures.Cell(None, duration.after)
        return [*others, duration]

    @cached_property
    def trends(self) -> dict[TaskTrend, int]:
        counts = Counter(task.trend for task in self.tasks)
        return {trend: counts[trend] for trend in TREND_WORDS}

    @cached_property
    def _suite_moved(self) -> str | None:
        """`fell` or `rose`, if the suite did so by more than the tasks that are named account for."""
        if self._is_broad_decline:
            return "fell"
        rest = self.comparison.estimate(task.row for task in self.tasks if task.trend == "same")
        if self._outage or not rest or rest.trend == "same" or rest.trend != self.comparison.trend:
            return None
        return "fell" if rest.trend == "worse" else "rose"

    @cached_property
    def trend_words(self) -> dict[TaskTrend, str]:
        """Tasks are not called unchanged when they have moved together."""
        if not self._suite_moved:
            return TREND_WORDS
        return TREND_WORDS | {
            "same": f"that {self._suite_moved} as a whole, though no single one clearly did"
        }

    @property
    def counts(self) -> str:
        """The line above the table, such as `12 tasks: 1 worse, 11 with no significant change`."""
        total = counted(len(self.tasks), "task")
        new = sum(task.is_new for task in self.tasks)
        if new:
            total += f", {new:,} of them new"
        present = {trend: count for trend, count in self.trends.items() if count}
        if not present:
            return total
        if present.keys() == {"same"} and self._suite_moved:
            return f"{total}: the suite {self._suite_moved}, though no single task clearly did"
        if len(present) == 1 and len(self.tasks) > 1:
            return f"{total}: all {self.trend_words[self.tasks[0].trend]}"
        parts = [f"{count:,} {self.trend_words[trend]}" for trend, count in present.items()]
        return f"{total}: {', '.join(parts)}"

    @cached_property
    def news(self) -> set[str]:
        """The ids of the tasks whose rows are worth a look. The others may be folded away."""

        def is_news(task: TaskView) -> bool:
            is_quiet = task.trend in ("same", "passing") or task.row.presence == "unselected"
            return not is_quiet or task.is_new or task.row.edited or task.accused

        return {task.id for task in self.tasks if is_news(task)} | self._move_lines.keys()

    @cached_property
    def quiet_words(self) -> str:
        """What to call the tasks that are not news, after their number."""
        quiet = [task for task in self.tasks if task.id not in self.news]
        trends = {task.trend for task in quiet}
        noun = "task" if len(quiet) == 1 else "tasks"
        if trends == {"same"}:
            return f"{noun} {self.trend_words['same']}"
        return f"passing {noun}" if trends == {"passing"} else f"other {noun}"

    @property
    def total_title(self) -> str:
        shared = len(self.comparison.compared)
        return f"Total of {shared:,} compared" if 0 < shared < len(self.tasks) else "Total"

    @cached_property
    def interval(self) -> tuple[float, float] | None:
        """The 95% interval of the overall pass rate, for a run with nothing to compare."""
        rows = [row for row in self.comparison.rows if row.gated] or self.comparison.rows
        tallies = [row.after.rated for row in rows if row.after and row.after.rated.scored]
        return rate_interval(tallies) if tallies else None

    @cached_property
    def total(self) -> list[figures.Cell]:
        rate, *others = figures.cells(self.comparison.before, self.comparison.after)
        if self.comparison.total:
            return [figures.rate_cell(self.comparison.total, self._outage), *others]
        interval = figures.format_interval(self.interval) if self.interval else ""
        return [rate._replace(change=interval), *others]

    @cached_property
    def terms(self) -> dict[str, str]:
        """The legend under the table: the meaning of each mark that some task has, and how to read it."""
        used = {mark.term for task in self.tasks for mark in task.marks}
        terms = {term: meaning for term, meaning in TERMS.items() if term in used}
        if any(task.after is not task.row.after for task in self.tasks):
            terms["Total"] = (
                "It counts each task's first attempts only. The gate adds attempts until a task does well, "
                "so counting those would flatter it."
            )
        few = [task.id for task in self.tasks if task.has_few_baseline_attempts and task.row.in_total]
        if self.verdict.rules.confidence and 0 < 2 * len(few) < len(self.comparison.compared):
            # When most tasks have so few, a note at the top says so.
            terms["Baseline"] = (
                f"It has fewer than {DEEP} attempts at {brief(wording.named(few), 300)}, "
                "so a partial drop there can be missed."
            )
        return terms

    # Groups, the baseline's own trend, and the last lines.

    @cached_property
    def groups(self) -> list[Group]:
        return groups.groups_of(self.comparison, self.tasks, outage=self._outage)

    @property
    def open_groups(self) -> int:
        return shown_before_fold(len(self.groups), _OPEN_GROUPS)

    @cached_property
    def notable_groups(self) -> list[Group]:
        """Folders and tags that moved by more than the tasks that are named anyway account for."""

        def is_notable(group: Group) -> bool:
            if group.trend == "same" or group.kind == "check":
                return False
            if group.trend == "worse" and self._is_broad_decline:
                return True
            rest = self.comparison.estimate(task.row for task in self._in(group) if task.trend == "same")
            return rest is not None and rest.trend == group.trend

        return list(islice(filter(is_notable, self.groups), _OPEN_GROUPS))

    def _in(self, group: Group) -> list[TaskView]:
        return [task for task in self.tasks if (group.kind, group.name) in task.groups]

    @cached_property
    def history(self) -> HistoryView | None:
        base = self.comparison.base
        history = self.run.history or (base.history if base else None)
        return HistoryView(history, self.context.branch) if history and len(history.runs) > 1 else None

    @cached_property
    def provenance(self) -> tuple[Line, list[Line]]:
        return figures.provenance(self.comparison.base, self.run, self.context)

    @cached_property
    def last_lines(self) -> list[Line]:
        spent = what_was_spent(self.run)
        return [[spent]] if spent else []

    # What happened.

    @cached_property
    def failures(self) -> list[TaskView]:
        """Tasks to explain. Old failures are no news, unless they keep the score under its floor."""
        is_under_floor = any(
            isinstance(finding, findings.ScoreFloor) and finding.outcome == "fail"
            for finding in self.verdict.findings
        )
        failed = [task for task in self.tasks if task.failed]
        return [task for task in failed if is_under_floor or task.trend in ("worse", "lower", "failing")]

    @cached_property
    def _alike(self) -> list[list[TaskView]]:
        return explanations.grouped(self.failures)[:_MAX_EXPLANATIONS]

    @cached_property
    def crashes(self) -> Explanation | None:
        explained = {task.id for group in self._alike for task in group}
        return explanations.explain_crashes([task for task in self.tasks if task.id not in explained])

    def _declines(self) -> Iterator[Explanation]:
        """Drops that are significant only for several tasks together."""

        def fell(task: TaskView) -> bool:
            return task.trend in ("same", "worse") and (task.row.change or 0) < 0

        worse = [group for group in self.notable_groups if group.trend == "worse"][:_MAX_HIGHLIGHTS]
        for group in worse:
            rates = f" fell from {group.cell.before} to {group.cell.after}, across {group.size}."
            title: Line = [
                Span(f"The {group.kind}", "strong"),
                " ",
                group.title,
                rates,
                " In those that fell:",
            ]
            yield explanations.explain_decline(title, list(filter(fell, self._in(group))))
        lower = list(filter(fell, self.tasks))
        if not worse and not self.failures and lower and self.comparison.trend == "worse":
            lead = f"{counted(len(lower), 'task')} passed less often, though none alone is significant"
            yield explanations.explain_decline([Span(lead, "strong")], lower)

    def _explain(self, tasks: list[TaskView]) -> Explanation:
        """A red report has its command among the next steps. Any other gives one for each cause."""
        gated = [task for task in tasks if task.row.gated]
        if self.verdict.outcome == "fail" or not gated:
            return explanations.explain(tasks)
        return explanations.explain(tasks, self.commands.for_tasks(gated))

    @cached_property
    def explanations(self) -> list[Explanation]:
        causes = [*self._declines(), *map(self._explain, self._alike)]
        faults = [explanations.explain_errors(self.tasks), self.crashes]
        if self.verdict.outcome == "inconclusive":
            faults.append(explanations.explain_errors(self.tasks, self.context.baseline_place))
            return [*filter(None, faults), *causes]
        # Errors and crashes come after the regressions, but never so late that they are folded away.
        others = list(filter(None, faults))
        room = _OPEN_EXPLANATIONS - len(others)
        return [*causes[:room], *others, *causes[room:]]

    @property
    def open_explanations(self) -> int:
        return shown_before_fold(len(self.explanations), _OPEN_EXPLANATIONS)

    @cached_property
    def _move_lines(self) -> dict[str, Line]:
        return {} if self._outage else self._moves.lines()

    @cached_property
    def highlights(self) -> list[Line]:
        """One-line facts that follow the explanations."""
        lines: list[Line] = []
        if unexplained := len(self.failures) - sum(map(len, self._alike)):
            lines.append([f"{counted(unexplained, 'more task')} failed in other ways"])
        unrun = [task for task in self.tasks if task.never_ran]
        if unrun:
            names = listed(([name(task.id)] for task in unrun[:_MAX_HIGHLIGHTS]), len(unrun))
            lines.append([Span(f"{counted(len(unrun), 'task')} never ran:", "strong"), " ", *names])
        for (old, new), count in model_changes(self.tasks).most_common(_MAX_HIGHLIGHTS):
            where = f" in {counted(count, 'task')}"
            lines.append(["The model changed from ", code(old), " to ", code(new), where])
        better = [task for task in self.tasks if task.trend == "better"]
        if len(better) > 1:  # The heading has the counts of a single one.
            better.sort(key=lambda task: -(task.row.change or 0))
            lines.append(["Improved: ", *explanations.members(better)])
        lines += list(self._move_lines.values())[:_MAX_HIGHLIGHTS]
        more = len(self._move_lines) - _MAX_HIGHLIGHTS
        if more > 0:
            lines.append([f"{counted(more, 'more task')} moved in cost, turns, score or tools"])
        return [*lines, *replay.notes(self.comparison)]
