"""What broke and why, told once for all the tasks that broke in the same way."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from hango_eval._util.text import counted
from hango_eval.report import replay
from hango_eval.report.causes import (
    answer_caption,
    causes_of,
    describe,
    error_reasons,
    reason_lines,
    show_path,
    show_paths,
    signature,
)
from hango_eval.report.commands import Rerun
from hango_eval.report.moves import model_change
from hango_eval.report.prose import Line, Point, Span, code, joined, link, listed, name
from hango_eval.report.tasks import TaskView, pass_count

_MAX_NAMED_TASKS = 6
_MAX_NAMED_WITH_ERRORS = 4
_MAX_PATHS = 3
_MAX_CAUSES = 20


class Explanation(NamedTuple):
    """One cause: a heading, and a list under it."""

    heading: Line
    points: list[Point]
    tasks: Sequence[TaskView]


def grouped(tasks: Iterable[TaskView]) -> list[list[TaskView]]:
    """Keeps the order of `tasks`, except that among equally bad groups the larger comes first."""
    groups: dict[object, list[TaskView]] = {}
    for task in tasks:
        key = task.trend, task.private, signature(task.causes)
        groups.setdefault(key, []).append(task)
    return sorted(groups.values(), key=lambda group: (group[0].urgency, -len(group)))


def _heading(tasks: Sequence[TaskView]) -> Line:
    first = tasks[0]
    if len(tasks) > 1:
        verb = "broke" if first.trend == "worse" else "failed"
        return [Span(f"{len(tasks):,} tasks {verb} in the same way:", "strong"), " ", *members(tasks)]
    after = pass_count(first.after)
    told = f"went from {pass_count(first.row.before)} to {after}" if first.fell else f"passed {after}"
    return [name(first.id), " ", " · ".join([told, *(mark.text for mark in first.marks)])]


def members(tasks: Sequence[TaskView]) -> Line:
    """The first few by name, with their counts."""

    def member(task: TaskView) -> Line:
        before = f"{pass_count(task.row.before)} → " if task.row.change else ""
        return [name(task.id), f" ({before}{pass_count(task.after)})"]

    return listed(map(member, tasks[:_MAX_NAMED_TASKS]), len(tasks))


def _failed_checks(tasks: Sequence[TaskView]) -> Iterator[Point]:
    scored = sum(task.counts.scored for task in tasks)
    found = causes_of((attempt for task in tasks for attempt in task.failed), tasks[0].private)
    yield from (describe(cause, scored) for cause in found[:_MAX_CAUSES])
    if len(found) > _MAX_CAUSES:
        yield Point([f"{counted(len(found) - _MAX_CAUSES, 'other check')} failed too"])


def _agent_change(task: TaskView) -> Line:
    """Replay knows what the model saw differently. The fingerprint only knows that something was edited."""
    if seen := replay.where_astray(task.result):
        return tuple(seen)
    old = task.row.base.agent_fingerprint if task.row.base else None
    new = task.result.agent_fingerprint if task.result else None
    if old and new and old != new and not model_change(task):
        return ("Its agent was edited: the target's code, a prompt file or the settings in the task",)
    return ()


def _path_lines(task: TaskView, of: Line) -> list[Line]:
    old = task.path_before
    new = task.path_after or ()
    place = task.context.baseline_place
    if old is None or old == new:
        return [["Tools", *of, ": " if old is None else f", the same as {place}: ", *show_path(new)]]
    old_line, new_line = show_paths(old, new)
    if of:
        return [["Tools", *of, f" {place}: ", *old_line, "; here: ", *new_line]]
    return [[f"Tools {place}: ", *old_line], ["Tools here: ", *new_line]]


def _conduct(tasks: Sequence[TaskView]) -> Iterator[Line]:
    """What the agent did. A group shows each distinct change of path, and its first task's answer."""

    def of(task: TaskView) -> Line:
        return [" of ", code(task.id)] if len(tasks) > 1 else []

    changes = set(map(_agent_change, tasks))
    if len(changes) == 1:
        yield from filter(None, changes)
    by_path: dict[object, TaskView] = {}
    for task in tasks:
        if task.path_after is not None and (task.path_before or task.path_after):
            by_path.setdefault((task.path_before, task.path_after), task)
    for task in sorted(by_path.values(), key=lambda task: task.path_before == task.path_after)[:_MAX_PATHS]:
        yield from _path_lines(task, of(task))
    first = tasks[0]
    if first.example and first.excerpt is not None:
        yield [
            answer_caption(first.example) or "Answer",
            *of(first),
            ": ",
            f"“{first.excerpt}”" if first.excerpt else "none",
        ]


def _traces(tasks: Sequence[TaskView]) -> Line:
    if len(tasks) == 1:
        return link("Trace", tasks[0].trace_url)
    traces = [link(task.id, task.trace_url) for task in tasks[:_MAX_NAMED_TASKS]]
    links = [trace for trace in traces if trace]
    return ["Traces: ", *joined(links, ", ")] if links else []


def explain(tasks: Sequence[TaskView], rerun: Rerun | None = None) -> Explanation:
    """Tasks that failed in the same way, with the command that tests them if one is given."""
    details = [*_conduct(tasks), _traces(tasks), *(rerun.lines if rerun else [])]
    points = [*_failed_checks(tasks), *(Point(line) for line in details if line)]
    return Explanation(_heading(tasks), points, tasks)


def explain_decline(heading: Line, tasks: Sequence[TaskView]) -> Explanation:
    """A drop that is established only for the tasks together, so that none of them is named."""
    failed = (attempt for task in tasks if not task.private for attempt in task.failed)
    scored = sum(task.counts.scored for task in tasks)
    points = (describe(cause, scored) for cause in causes_of(failed, private=False)[:_MAX_PATHS])
    return Explanation(heading, [Point(point.line, point.under[:_MAX_PATHS]) for point in points], tasks)


def explain_crashes(tasks: Sequence[TaskView]) -> Explanation | None:
    """A crash is worth knowing of even where the pass rate does not show it."""
    crashes = {task.id: [each.exception for each in task.failed if each.exception] for task in tasks}
    crashed = [task for task in tasks if crashes[task.id]]
    if not crashed:
        return None
    exceptions = Counter(exception for task in crashed for exception in crashes[task.id])
    names = listed(([name(task.id)] for task in crashed[:_MAX_NAMED_WITH_ERRORS]), len(crashed))
    lead = Span(f"The agent crashed in {counted(exceptions.total(), 'attempt')}:", "strong")
    return Explanation([lead, " ", *names], [Point(line) for line in reason_lines(exceptions)], crashed)


def explain_errors(tasks: Sequence[TaskView], place: str = "") -> Explanation | None:
    """Attempts that were not scored: this run's, or with `place` the baseline's."""
    reasons: Counter[str] = Counter()
    erred: list[tuple[TaskView, str]] = []
    attempts = 0
    for task in tasks:
        result = task.row.base if place else task.result
        summary = task.row.before if place else task.after
        attempts += summary.attempts if summary else 0
        if result and summary and summary.scored < summary.attempts:
            reasons.update(error_reasons(result.attempts))
            erred.append((task, f" ({summary.scored:,} of {summary.attempts:,} scored)"))
    if not erred:
        return None
    lead = " ".join(filter(None, [f"{reasons.total():,} of {counted(attempts, 'attempt')}", place]))
    names = listed(([name(task.id), share] for task, share in erred[:_MAX_NAMED_WITH_ERRORS]), len(erred))
    points = [Point(line) for line in reason_lines(reasons)]
    return Explanation(
        [Span(f"{lead} ended in errors, which count in no rate:", "strong"), " ", *names],
        points,
        [task for task, _ in erred],
    )
