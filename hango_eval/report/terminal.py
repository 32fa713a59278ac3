"""The report as text: what `run` and `compare` print."""

from collections.abc import Iterable, Iterator, Sequence

from hango_eval.gate.verdict import Outcome, Verdict
from hango_eval.report import causes, figures
from hango_eval.report.context import Context
from hango_eval.report.findings import Finding
from hango_eval.report.prose import Span, brief, plain
from hango_eval.report.screen import Screen, Text, column_widths, defused, emit
from hango_eval.report.tasks import TaskView
from hango_eval.report.view import View

_OUTCOME_STYLES: dict[Outcome, str] = {
    "pass": "bold green",
    "fail": "bold red",
    "inconclusive": "bold yellow",
    "no-baseline": "bold",
}
_SIGNS = {
    "worse": Text("▼", "red"),
    "failing": Text("✗", "red"),
    "unscored": Text("!", "yellow"),
    "better": Text("▲", "green"),
    "passing": Text("✓", "green"),
    "same": Text("=", "dim"),
}
_LINES_ON_A_SCREEN = 40


def _wrapped(lines: Iterable[str], screen: Screen) -> list[str]:
    return [part for line in lines for part in screen.wrapped(line)]


def finding_lines(finding: Finding, screen: Screen) -> list[str]:
    lines = screen.wrapped(screen.line(finding.heading))
    for point in finding.points:
        text = f"  - {screen.line(point.line)}"
        # A command is left whole, to be copied.
        is_command = any(isinstance(part, Span) and part.style == "command" for part in point.line)
        lines += [text] if is_command else screen.wrapped(text)
        lines += _wrapped((f"    - {screen.line(line)}" for line in point.under), screen)
    return lines


def _figures(cells: Sequence[figures.Cell], compact: bool) -> list[Text]:
    """When room is short, only a pass rate that moved still shows where it came from."""
    rate, *others = cells
    if compact:
        rate = rate if rate.direction else rate._replace(before=None)
        others = [cell._replace(before=None) for cell in others]
    return [Text(str(rate), ("", "green", "red")[rate.direction]), *(Text(str(cell)) for cell in others)]


def _rows(view: View, compact: bool) -> list[list[Text]]:
    titles = [Text(title, "dim") for title in ("", "Task", *(column.title for column in figures.COLUMNS))]
    rows = [
        [
            _SIGNS.get(task.trend, Text("-", "dim")),
            Text.of(task.id),
            *_figures(task.cells, compact),
        ]
        for task in view.tasks
    ]
    return [titles, *rows, [Text(""), Text(view.total_title, "bold"), *_figures(view.total, compact)]]


def _fitted_rows(view: View, width: int | None) -> list[list[Text]]:
    def fits(rows: list[list[Text]]) -> bool:
        return width is None or sum(column_widths(rows)) + 2 * (len(rows[0]) - 1) <= width

    if fits(rows := _rows(view, compact=False)):
        return rows
    rows = _rows(view, compact=True)
    for column in (figures.TOKENS, figures.SCORE, figures.TURNS, figures.DURATION):
        if fits(rows):
            break
        index = [cell.text for cell in rows[0]].index(column.title)
        rows = [row[:index] + row[index + 1 :] for row in rows]
    return rows


def _aside(task: TaskView, explained: set[str]) -> str:
    """Its marks, and why it fails if nothing above the table says so."""
    parts = list(task.marks)
    if task.failed and task.id not in explained and task.row.after:
        point = causes.describe(task.causes[0], task.row.after.scored)
        parts.append(brief(" ".join(map(plain, [point.line, *point.under[:1]])), 160))
    return " · ".join(parts)


def _table(view: View, screen: Screen) -> Iterator[str]:
    rows = _fitted_rows(view, screen.width)
    explained = {task.id for group in view.explained for task in group}
    asides = ["", *(_aside(task, explained) for task in view.tasks), ""]
    used = sum(column_widths(rows)) + 2 * len(rows[0])
    padded = screen.table([[*row, Text("·")] for row in rows])
    for line, aside in zip(padded, asides, strict=True):
        if aside and (screen.width is None or used + len(aside) <= screen.width):
            yield line[:-1] + screen.text(aside, "dim")
        else:
            yield line[:-1].rstrip()
            if aside:
                yield from screen.wrapped("     " + screen.text(aside, "dim"))


def render_text(view: View, *, colour: bool = False, width: int | None = None) -> str:
    screen, style = Screen(colour, width), _OUTCOME_STYLES[view.verdict.outcome]
    facts, links = view.provenance
    opening = [screen.text(f"{view.label}: {view.headline}", style), *map(screen.text, view.notes)]
    closing = [f"{view.counts}.", *map(screen.text, view.remarks), *map(screen.line, [facts, *links])]
    paragraphs = [
        _wrapped(opening, screen),
        *(finding_lines(finding, screen) for finding in view.findings),
        _wrapped(map(screen.line, view.highlights), screen),
        list(_table(view, screen)),
        _wrapped(closing, screen),
    ]
    lines = [line for paragraph in paragraphs if paragraph for line in ("", *paragraph)][1:]
    if len(lines) > _LINES_ON_A_SCREEN:
        # The first line has scrolled away by now.
        lines += screen.wrapped(screen.text(f"Verdict: {view.label.lower()}, {view.headline}", style))
    return defused(lines)


def print_report(verdict: Verdict, context: Context) -> None:
    screen = Screen.of_stdout()
    emit(render_text(View(verdict, context), colour=screen.colour, width=screen.width))
