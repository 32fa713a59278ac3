"""What broke and why, told once for all the tasks that broke in the same way."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from hango_eval.report import causes, links, paths
from hango_eval.report.prose import Line, Point, Span, code, joined, listed, name
from hango_eval.report.tasks import TaskView, baseline_place, tally
from hango_eval.text import counted

_MAX_NAMED_TASKS = 10
_MAX_NAMED_WITH_ERRORS = 4
_MAX_PATHS = 3
_MAX_CAUSES = 20


class Finding(NamedTuple):
    heading: Line
    points: list[Point]
    tasks: Sequence[TaskView]


def grouped(tasks: Iterable[TaskView]) -> list[list[TaskView]]:
    groups: dict[object, list[TaskView]] = {}
    for task in tasks:
        key = task.trend == "worse", task.within_noise, task.private, causes.signature(task.causes)
        groups.setdefault(key, []).append(task)
    return list(groups.values())


def _heading(tasks: Sequence[TaskView]) -> Line:
    first = tasks[0]
    if len(tasks) > 1:
        verb = "broke" if first.trend == "worse" and not first.within_noise else "failed"
        members = listed(map(_member, tasks[:_MAX_NAMED_TASKS]), len(tasks))
        return [Span(f"{len(tasks):,} tasks {verb} in the same way:", "strong"), " ", *members]
    after = tally(first.row.after)
    told = f"went from {tally(first.row.before)} to {after}" if first.trend == "worse" else f"passed {after}"
    return [name(first.id), " ", " · ".join([told, *first.marks])]


def _member(task: TaskView) -> Line:
    before = f"{tally(task.row.before)} → " if task.trend == "worse" else ""
    facts = joined(
        filter(None, [[before + tally(task.row.after)], links.link("trace", task.trace_url)]), ", "
    )
    return [name(task.id), " (", *facts, ")"]


def _path_points(task: TaskView, of: Line) -> Iterator[Point]:
    old, new, place = task.path_before, task.path_after, baseline_place(task.context)
    if new is None or not (old or new):
        return
    if old is None or old == new:
        lead = ": " if old is None else f", the same as {place}: "
        yield Point(["Tools", *of, lead, *paths.show_path(new)])
        return
    old_line, new_line = paths.show_paths(old, new)
    yield Point(["Tools", *of, f" {place}: ", *old_line])
    yield Point(["Tools", *of, " here: ", *new_line])


def _agent_points(task: TaskView) -> Iterator[Point]:
    old, new = task.row.base, task.row.candidate
    if not old or not new:
        return
    if old.model and new.model and old.model != new.model:
        yield Point(["The model changed from ", code(old.model), " to ", code(new.model)])
    elif old.agent_fingerprint and new.agent_fingerprint and old.agent_fingerprint != new.agent_fingerprint:
        yield Point(["The agent's settings in the task file changed"])


def _points(tasks: Sequence[TaskView]) -> Iterator[Point]:
    def of(task: TaskView) -> Line:
        return [" of ", code(task.id)] if len(tasks) > 1 else []

    scored = sum(task.row.after.scored for task in tasks if task.row.after)
    found = causes.causes((attempt for task in tasks for attempt in task.failed), tasks[0].private)
    yield from (causes.describe(cause, scored) for cause in found[:_MAX_CAUSES])
    if len(found) > _MAX_CAUSES:
        yield Point([f"{counted(len(found) - _MAX_CAUSES, 'other check')} failed too"])
    changes = {tuple(point.line) for task in tasks for point in _agent_points(task)}
    if len(changes) == 1 and all(any(_agent_points(task)) for task in tasks):
        yield Point(changes.pop())
    by_path: dict[object, TaskView] = {}
    for task in tasks:
        if task.path_before or task.path_after:
            by_path.setdefault((task.path_before, task.path_after), task)
    for task in sorted(by_path.values(), key=lambda task: task.path_before == task.path_after)[:_MAX_PATHS]:
        yield from _path_points(task, of(task))
    if (excerpt := tasks[0].excerpt) is not None:
        yield Point(["Answer", *of(tasks[0]), ": ", *(["“", excerpt, "”"] if excerpt else ["none"])])
    if len(tasks) == 1 and (trace := links.link("Trace", tasks[0].trace_url)):
        yield Point(trace)
    yield _rerun(tasks)


def _rerun(tasks: Sequence[TaskView]) -> Point:
    named = tasks[:_MAX_NAMED_TASKS]
    command = links.rerun_command((task.id for task in named), tasks[0].context.rerun_options)
    lead = "Rerun: " if len(named) == len(tasks) else f"Rerun the first {len(named)}: "
    return Point([lead, Span(command, "code")])


def explain(tasks: Sequence[TaskView]) -> Finding:
    return Finding(_heading(tasks), list(_points(tasks)), tasks)


def explain_errors(tasks: Sequence[TaskView], place: str = "") -> Finding | None:
    """Attempts that were not scored: this run's, or with `place` the baseline's."""
    reasons: Counter[str] = Counter()
    members: list[tuple[TaskView, str]] = []
    for task in tasks:
        result, summary = (task.row.base, task.row.before) if place else (task.row.candidate, task.row.after)
        if result and summary and summary.scored < summary.attempts:
            reasons.update(causes.error_reasons(result.attempts))
            members.append((task, f" ({summary.scored:,} of {summary.attempts:,} scored)"))
    if not members:
        return None
    lead = " ".join(filter(None, [counted(reasons.total(), "attempt"), place, "could not be scored:"]))
    names = listed(([name(task.id), share] for task, share in members[:_MAX_NAMED_WITH_ERRORS]), len(members))
    points = [Point(line) for line in causes.reason_lines(reasons)]
    return Finding([Span(lead, "strong"), " ", *names], points, [task for task, _ in members])
