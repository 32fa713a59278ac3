"""Notes on the files of the tasks that got worse.

The report as text: what `run` and `compare` print.

Text for a terminal or a log: inert, aligned, and coloured only when asked.
"""

import os
import re
import shutil
import sys
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple, Self

from hango_eval._util.redaction import redact
from hango_eval.gate.findings import Outcome
from hango_eval.gate.verdict import Verdict
from hango_eval.report import figures
from hango_eval.report.explanations import Explanation, explain
from hango_eval.report.prose import Context, Line, Span, brief, inert, plain, spelled
from hango_eval.report.tasks import TaskView, describe
from hango_eval.report.view import View

_CODES = {"bold": "1", "dim": "2", "red": "31", "green": "32", "yellow": "33", "cyan": "36"}
_COLOUR = re.compile("\x1b\\[[0-9;]+m")
_SPAN_STYLES = {
    "code": "cyan",
    "command": "cyan",
    "name": "bold",
    "mark": "bold yellow",
    "strong": "bold",
    "link": "",
}


class Text(NamedTuple):
    """A table's cell."""

    text: str
    style: str = ""

    @classmethod
    def of(cls, foreign: str, limit: int = 120) -> Self:
        return cls(inert(brief(foreign, limit)))


@lru_cache(maxsize=4096)
def width_of(text: str) -> int:
    if text.isascii():
        return len(text)
    wide = sum(unicodedata.east_asian_width(letter) in "WF" for letter in text)
    return len(text) + wide - sum(map(bool, map(unicodedata.combining, text)))


def column_widths(rows: Sequence[Sequence[Text]]) -> list[int]:
    return [max(map(width_of, {cell.text for cell in column})) for column in zip(*rows, strict=True)]


class Screen(NamedTuple):
    colour: bool = False
    width: int | None = None
    """None in a pipe, where the output must not depend on a window's size."""

    @classmethod
    def of_stdout(cls) -> Self:
        if not sys.stdout.isatty():
            return cls()
        colour = not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
        return cls(colour, shutil.get_terminal_size().columns)

    def _paint(self, text: str, style: str) -> str:
        if not (self.colour and style and text):
            return text
        return f"\x1b[{';'.join(_CODES[word] for word in style.split())}m{text}\x1b[0m"

    def text(self, text: str, style: str = "") -> str:
        return self._paint(inert(text), style)

    def line(self, line: Line) -> str:
        return "".join(
            self.text(spelled(part), _SPAN_STYLES[part.style]) if isinstance(part, Span) else self.text(part)
            for part in line
        ).replace("\n", " ")

    def wrapped(self, line: str) -> list[str]:
        """Break a finished line between words, under its own indent."""
        if self.width is None:
            return [line]
        text = line.lstrip(" -")
        lines = [line[: len(line) - len(text)]]
        used = indent = len(lines[0])
        for word in text.split(" "):
            size = width_of(_COLOUR.sub("", word))
            if used > indent and used + size > self.width:
                lines.append(" " * (indent or 2))
                used = len(lines[-1])
            lines[-1] += word + " "
            used += size + 1
        return [line.rstrip() for line in lines]

    def table(self, rows: Sequence[Sequence[Text]]) -> list[str]:
        """One line per row. Cells must already be single lines of inert text."""
        widths = column_widths(rows)
        return [
            "  ".join(
                self._paint(cell.text, cell.style) + " " * (width - width_of(cell.text))
                for cell, width in zip(row, widths, strict=True)
            ).rstrip()
            for row in rows
        ]


def defused(lines: Sequence[str]) -> str:
    """Join lines, each made of inert parts, so that no workflow command forms where two parts meet."""
    return "".join(
        (line.replace("::", ": :", 1) if line.lstrip().startswith("::") else line).replace("##[", "## [")
        + "\n"
        for line in lines
    )


def emit(text: str) -> None:
    """Write to stdout. A reader that stops early, such as `head`, must not change the exit code."""
    try:
        sys.stdout.write(text)
        sys.stdout.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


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


def finding_lines(finding: Explanation, screen: Screen) -> list[str]:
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
        point = describe(task.causes[0], task.row.after.scored)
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


# GitHub shows no more than this of each type for a step.
MAX_ANNOTATIONS = 10


@dataclass(frozen=True)
class Annotation:
    """Plain text, for the caller to escape."""

    file: str
    title: str
    message: str


def annotations(verdict: Verdict, context: Context | None = None) -> list[Annotation]:
    """The worst tasks first. A results file that names no task files gives none."""
    found: list[Annotation] = []
    for task in View(verdict, context or Context()).failures:
        file = task.row.candidate.file if task.row.candidate else None
        if file and task.trend == "worse" and len(found) < MAX_ANNOTATIONS:
            finding = explain([task])
            _, *points = finding_lines(finding, Screen())
            message = "\n".join(point.removeprefix("  ") for point in points)
            found.append(Annotation(redact(file), plain(finding.heading), message))
    return found
