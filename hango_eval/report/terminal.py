"""The report as text: what `run` and `compare` print, and the notes that CI puts on task files."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from hango_eval._util.redaction import brief, redact
from hango_eval.gate.findings import Outcome
from hango_eval.gate.verdict import Verdict
from hango_eval.report import figures, screen
from hango_eval.report.causes import describe
from hango_eval.report.explanations import Explanation, explain
from hango_eval.report.prose import Context, Span, Style, unstyled
from hango_eval.report.screen import Block, Item, Table
from hango_eval.report.tasks import TaskView
from hango_eval.report.view import View

_OUTCOME_STYLES: dict[Outcome, Style] = {
    "pass": "good",
    "fail": "bad",
    "inconclusive": "unsure",
    "no-baseline": "strong",
}
_SIGNS = {
    "worse": Span("▼", "bad"),
    "failing": Span("✗", "bad"),
    "lower": Span("▽", "strong"),
    "unscored": Span("!", "unsure"),
    "better": Span("▲", "good"),
    "passing": Span("✓", "good"),
    "same": Span("=", "quiet"),
}
_OPTIONAL_COLUMNS = [
    column.title for column in (figures.TOKENS, figures.SCORE, figures.TURNS, figures.DURATION, figures.COST)
]
_ROWS_ON_A_SCREEN = 30
_MOST_ROWS_IN_A_WINDOW = 200
_WIDE_WINDOW = 180

# GitHub shows no more than this of each type for a step.
MAX_ANNOTATIONS = 10


def _points(explanation: Explanation, indent: str = "  ") -> Iterator[Block]:
    for point in explanation.points:
        yield Item(f"{indent}- ", point.line)
        yield from (Item(f"{indent}  - ", line) for line in point.under)


def explanation_blocks(explanation: Explanation) -> list[Block]:
    return [explanation.heading, *_points(explanation)]


def _figures(cells: Sequence[figures.Cell], compact: bool) -> list[str]:
    """When room is short, only a pass rate that moved still shows where it came from."""
    if not compact:
        return list(map(str, cells))
    rate, *others = cells
    return [str(rate) if rate.change else rate.after, *(cell.after for cell in others)]


def _aside(task: TaskView, no_reason: set[str]) -> Span:
    """The task's marks, and why it fails if there is room and nothing above the table says so."""
    parts = [mark.text for mark in task.marks]
    if task.failed and task.id not in no_reason:
        point = describe(task.causes[0], task.counts.scored)
        parts.append(brief(" ".join(map(unstyled, [point.line, *point.under[:1]])), 160))
    return Span(" · ".join(parts), "quiet")


def _table(view: View, width: int | None) -> list[Block]:
    """A pipe gets every task. A window gets those worth a look, unless all fit on a screen."""
    tasks = view.tasks
    compact = width is not None and width < _WIDE_WINDOW
    if width and len(tasks) > _ROWS_ON_A_SCREEN:
        tasks = [task for task in tasks if task.id in view.news][:_MOST_ROWS_IN_A_WINDOW]
    no_reason = {task.id for task in (tasks if compact else view.failures)}
    rows = [
        [
            _SIGNS.get(task.trend, "-"),
            brief(task.id, 120),
            *_figures(view.cells(task), compact),
            _aside(task, no_reason),
        ]
        for task in tasks
    ]
    rows.append(["", Span(view.total_title, "strong"), *_figures(view.total, compact), ""])
    table = Table(["", "Task", *(column.title for column in figures.COLUMNS), ""], rows, _OPTIONAL_COLUMNS)
    if hidden := len(view.tasks) - len(tasks):
        return [table, [Span(f"{hidden:,} more are listed when the output is piped.", "quiet")]]
    return [table]


def _groups(view: View) -> list[Block]:
    rows: list[list[str | Span]] = [
        [_SIGNS[group.trend], f"{group.kind} {group.name}", str(group.cell), group.size]
        for group in view.notable_groups
    ]
    return [Table(["", "Group", "Pass rate", ""], rows)] if rows else []


def report_blocks(view: View, width: int | None = None) -> list[Block]:
    style = _OUTCOME_STYLES[view.verdict.outcome]
    facts, links = view.provenance
    # The headline cuts a long reason short, and its end is where the remedy is.
    whole_reason = (
        [view.heading.detail] if unstyled(view.heading.detail).rstrip(".") not in view.headline else []
    )
    history = [[f"{view.history.title} {view.history.sparkline}"]] if view.history else []
    paragraphs: list[Sequence[Block]] = [
        [[Span(f"{view.label}: {view.headline}", style)], *whole_reason, *view.notes],
        *map(explanation_blocks, view.explanations),
        view.highlights,
        _groups(view),
        _table(view, width),
        [[f"{view.counts}."], *history, *([remark] for remark in view.remarks), facts, *links],
    ]
    blocks: list[Block] = []
    for paragraph in filter(None, paragraphs):
        if blocks:
            blocks.append([])  # An empty line parts the paragraphs.
        blocks += paragraph
    if len(blocks) + len(view.tasks) > _ROWS_ON_A_SCREEN + 10:
        # The first line has scrolled away by now.
        blocks.append([Span(f"Verdict: {view.label.lower()}, {view.headline}", style)])
    if view.next_steps:
        blocks += [[], *view.next_steps]
    return [*blocks, *view.last_lines]


def print_report(verdict: Verdict, context: Context) -> None:
    screen.show(report_blocks(View(verdict, context), screen.window_width()))


class Annotation(NamedTuple):
    """A note that CI puts on a task's file. It is plain text, for the caller to escape."""

    file: str
    title: str
    message: str


def annotations(verdict: Verdict, context: Context) -> list[Annotation]:
    """The worst tasks first. A results file that names no task files gives none."""
    found: list[Annotation] = []
    view = View(verdict, context)
    for task in view.failures:
        file = task.result.file if task.result else None
        if file and task.fell and task.row.gated and len(found) < MAX_ANNOTATIONS:
            explanation = explain([task], view.commands.for_tasks([task]))
            message = screen.as_text(_points(explanation, indent="")).rstrip()
            found.append(Annotation(redact(file), unstyled(explanation.heading), message))
    return found
