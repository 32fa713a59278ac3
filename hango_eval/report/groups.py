"""Pass rates by folder, tag and check. A decline too slight to show in any one task may show in its group."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from statistics import fmean
from typing import NamedTuple

from hango_eval._util.redaction import brief
from hango_eval._util.text import counted
from hango_eval.gate.comparison import Comparison, Row
from hango_eval.gate.pairing import planned_attempts
from hango_eval.records.results import TaskResult
from hango_eval.report import figures, wording
from hango_eval.report.prose import Span, code, naturally, page_address
from hango_eval.report.tasks import TaskView
from hango_eval.stats.counts import Change, Tally, tally
from hango_eval.stats.total import Estimate, Trend, estimate, rate_interval

_KINDS = ("folder", "tag", "check")
_TRENDS = ("worse", "better", "same")
_MOST_LEADERS = 3


class Rate(NamedTuple):
    """A pass rate, with its 95% interval."""

    rate: float
    interval: tuple[float, float]


class Group(NamedTuple):
    """The tasks of one folder or tag, or those that have one check."""

    kind: str
    name: str
    tasks: int
    """How many its rates are taken from."""
    before: Rate | None
    after: Rate
    cell: figures.Cell
    trend: Trend = "same"
    margin: float = 0
    """Half the width of the 95% interval of its move."""

    @property
    def drop(self) -> float:
        return self.before.rate - self.after.rate if self.before else 0

    @property
    def order(self) -> tuple[int, list[str | int]]:
        return _KINDS.index(self.kind), naturally(self.name)

    @property
    def title(self) -> Span:
        if self.kind == "check":
            return code(self.name)
        return Span(brief(self.name, 120), "name", page_address(group=f"{self.kind}:{self.name}"))

    @property
    def size(self) -> str:
        return counted(self.tasks, "task")

    @property
    def sides(self) -> list[tuple[str, float, tuple[float, float]]]:
        return [(side, *rate) for side, rate in (("base", self.before), ("candidate", self.after)) if rate]

    @property
    def ranges(self) -> str:
        return " → ".join(figures.format_interval(interval) for _, _, interval in self.sides)


def _compared(kind: str, name: str, tasks: int, rates: Estimate, outage: bool) -> Group:
    before = Rate(rates.before, rates.before_interval)
    after = Rate(rates.after, rates.after_interval)
    trend = "same" if outage and rates.trend == "better" else rates.trend
    return Group(kind, name, tasks, before, after, figures.rate_cell(rates, outage), trend, rates.margin)


def _alone(kind: str, name: str, tallies: Sequence[Tally]) -> Group:
    """A group with no task that can be compared."""
    after = Rate(fmean(counts.rate for counts in tallies), rate_interval(tallies))
    cell = figures.Cell(
        None, figures.format_rate(round(after.rate, 9)), figures.format_interval(after.interval)
    )
    return Group(kind, name, len(tallies), None, after, cell)


def _places(comparison: Comparison, tasks: Sequence[TaskView], outage: bool) -> Iterator[Group]:
    members: dict[tuple[str, str], list[Row]] = defaultdict(list)
    for task in tasks:
        for group in task.groups:
            members[group].append(task.row)
    for (kind, name), rows in members.items():
        if rates := comparison.estimate(rows, among=len(members)):
            yield _compared(kind, name, sum(row.in_total for row in rows), rates, outage)
        elif tallies := [row.after.rated for row in rows if row.after and row.after.rated.scored]:
            yield _alone(kind, name, tallies)


def _check_counts(task: TaskResult | None) -> dict[str, Tally]:
    """Checks of one kind are counted together, unless the task names them."""
    outcomes: dict[str, list[bool]] = defaultdict(list)
    for attempt in planned_attempts(task) if task else ():
        for check in attempt.checks:
            if check.score is not None:
                outcomes[check.title.partition(":")[0]].append(check.score >= check.min_score)
    return {name: tally(passed) for name, passed in outcomes.items()}


def _checks(comparison: Comparison, outage: bool) -> Iterator[Group]:
    counts: dict[str, list[tuple[Tally | None, Tally, bool]]] = defaultdict(list)
    for row in comparison.compared or comparison.rows:
        before = _check_counts(row.base) if row.in_total and not row.edited else {}
        cleared = row.cleared
        for name, after in _check_counts(row.candidate).items():
            counts[name].append((before.get(name), after, cleared))
    for name, sides in counts.items():
        changes = [Change(before, after) for before, after, cleared in sides if before and not cleared]
        unchanged = [before for before, _, cleared in sides if before and cleared]
        if changes or unchanged:
            rates = estimate(changes, among=len(counts), bar=comparison.sampling.bar, unchanged=unchanged)
            yield _compared("check", name, len(changes) + len(unchanged), rates, outage)
        else:
            yield _alone("check", name, [after for _, after, _ in sides])


def groups_of(comparison: Comparison, tasks: Sequence[TaskView], *, outage: bool) -> list[Group]:
    """Group the results. Groups that fell come first and then those that rose, by size of move."""

    def order(group: Group) -> tuple[object, ...]:
        size = 0 if group.trend == "same" else round(abs(group.drop), 9)
        return _TRENDS.index(group.trend), group.kind == "check", -size, group.order

    return sorted([*_places(comparison, tasks, outage), *_checks(comparison, outage)], key=order)


def where_it_fell(groups: Sequence[Group], total: Estimate) -> str:
    """Words that place a broad decline, such as `led by the folder billing`. Empty if nothing places it."""
    overall = total.before - total.after
    places = [group for group in groups if group.kind != "check" and group.before]

    def stands_out(group: Group) -> bool:
        return abs(group.drop - overall) > group.margin + 1e-9

    worst = [group for group in places if group.trend == "worse" and group.drop > overall + 1e-9]
    if worst and any(map(stands_out, places)):
        leaders = list(filter(stands_out, worst)) or worst
        names = (f"the {group.kind} {brief(group.name, 120)}" for group in leaders[:_MOST_LEADERS])
        return f"led by {wording.named(names)}"
    folders = [group for group in places if group.kind == "folder"]
    if len(folders) > 1 and all(group.drop > 0 and not stands_out(group) for group in folders):
        return "about alike in every folder"
    return ""
