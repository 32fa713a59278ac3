"""The pull request's comment and the job's summary.

Fitting a report into a number of bytes, most important part first.
"""

from collections.abc import Callable, Iterable, Sequence

from hango_eval._util.redaction import redact
from hango_eval._util.text import counted
from hango_eval.gate.findings import Outcome
from hango_eval.report import figures, gfm
from hango_eval.report.explanations import Explanation
from hango_eval.report.figures import context_links
from hango_eval.report.prose import Context, Line, brief, code, joined
from hango_eval.report.tasks import TaskView
from hango_eval.report.view import LABELS, View, shown_before_fold


def size(text: str) -> int:
    return len(text.encode())


class Budget:
    def __init__(self, limit: int) -> None:
        self.left = limit
        self.exceeded = False

    def take(self, text: str) -> str:
        """The text if there is room for all of it, else nothing."""
        return "".join(self.take_while([text]))

    def take_while(self, pieces: Iterable[str], *, frame: str = "", share: float = 1) -> list[str]:
        """The leading pieces that fit in a share of what is left, with their `frame` if any do."""
        room, used, taken = self.left * share, size(frame), []
        for piece in pieces:
            if used + size(piece) > room:
                self.exceeded = True
                break
            used += size(piece)
            taken.append(piece)
        self.left -= used if taken else 0
        return taken


# A comment holds 65,536 characters, and the action adds its marker.
COMMENT_LIMIT = 64_000

_ICONS: dict[Outcome, str] = {"pass": "✅", "fail": "❌", "inconclusive": "⚠️", "no-baseline": "ℹ️"}
_TREND_ICONS = {"worse": "🔻", "failing": "❌", "unscored": "⚠️", "better": "🟢"}
_TABLE_HEAD = (
    gfm.table_row(["Task", *(column.title for column in figures.COLUMNS)]) + "|:--|" + "--:|" * 6 + "\n"
)
_SHORTENED = "Shortened to fit. The results file has every task.\n\n"
_OPEN_ROWS = 8
_WORST_ROWS = 3
_MAX_FINDING_BYTES = 12_000
_MAX_ERROR_LENGTH = 8000


def _heading(outcome: Outcome, lead: str, detail: str, limit: int) -> str:
    start = f"### {_ICONS[outcome]} {LABELS[outcome]}"
    whole = f"{lead} {detail}"
    for shown, below in ((lead, detail), (brief(whole, 180), ""), (brief(whole, 80), "")):
        heading = f"{start} · {gfm.prose(shown)}\n\n{_paragraph([below])}"
        if size(heading) <= limit // 2:
            return heading
    return f"{start}\n\n".encode()[:limit].decode(errors="ignore")


def _paragraph(line: Line) -> str:
    return f"{text}\n\n" if (text := gfm.inline(line)) else ""


def _listed(finding: Explanation, most: int | None) -> str:
    lines = [gfm.inline(finding.heading)]
    for point in finding.points:
        lines += [f"- {gfm.inline(point.line)}", *(f"  - {gfm.inline(line)}" for line in point.under[:most])]
        if most and len(point.under) > most:
            lines.append("  - and more, in the results file")
    return "\n".join(lines) + "\n\n"


def _finding(finding: Explanation) -> str:
    """With fewer reasons, if all of them would crowd out the rest of the comment."""
    texts = (_listed(finding, most) for most in (None, 5))
    return next((text for text in texts if size(text) <= _MAX_FINDING_BYTES), None) or _listed(finding, 1)


def _row(task: TaskView) -> str:
    title = f"{_TREND_ICONS.get(task.trend, '')} {gfm.inline([code(task.id)])}".lstrip()
    marks = f"<br>{gfm.prose(' · '.join(task.marks))}" if task.marks else ""
    return gfm.table_row([title + marks, *map(str, task.cells)])


def _folded(
    budget: Budget,
    summary: Callable[[int], str],
    pieces: Iterable[str],
    total: int,
    head: str = "",
    share: float = 1,
) -> str:
    """As many pieces as fit, under a summary that counts them all."""
    frame = gfm.fold(f"{summary(total)} (the first {total:,} shown)", head)
    taken = budget.take_while(pieces, frame=frame, share=share)
    shown = f" (the first {len(taken):,} shown)" if len(taken) < total else ""
    return gfm.fold(summary(total) + shown, head + "".join(taken)) if taken else ""


def _explanations(view: View, budget: Budget) -> str:
    opened = budget.take_while(map(_finding, view.findings[: view.open_findings]), share=0.7)
    rest, minor = view.findings[len(opened) :], view.minor_findings
    more = _folded(budget, lambda n: counted(n, "more cause"), map(_finding, rest), len(rest), share=0.4)
    small = _folded(
        budget,
        lambda n: counted(n, "cause") + " of small drops that the gate did not count",
        map(_finding, minor),
        len(minor),
        share=0.2,
    )
    return "".join(opened) + more + small


def _quiet_summary(tasks: Sequence[TaskView]) -> Callable[[int], str]:
    trends = {task.trend for task in tasks}
    if trends == {"same"}:
        return lambda n: counted(n, "task") + " with the same pass rate"
    return lambda n: counted(n, "passing task" if trends == {"passing"} else "other task")


def _open_rows(news: Sequence[TaskView]) -> int:
    """After an outage the rows are all alike, and the errors above them have said it."""
    outage = sum(task.trend == "unscored" for task in news[:_OPEN_ROWS]) > _WORST_ROWS
    return shown_before_fold(len(news), _WORST_ROWS if outage else _OPEN_ROWS)


def _footer(facts: Line, links: list[Line]) -> str:
    return f"<sub>{gfm.inline(joined([facts, *links], ' · '))}</sub>\n" if facts or links else ""


def _fit(view: View, budget: Budget) -> tuple[str, str]:
    """The report's body and footer. Parts claim their room in order of importance, not of appearance."""
    news = [task for task in view.tasks if view.is_news(task)]
    quiet = [task for task in view.tasks if not view.is_news(task)]
    counts = budget.take(_paragraph([view.counts + "."]))
    total = gfm.table_row([f"**{view.total_title}**", *map(str, view.total)]) + "\n"
    has_table = bool(budget.take(_TABLE_HEAD + total))
    rows = budget.take_while(map(_row, news[:_WORST_ROWS])) if has_table else []
    notes = budget.take_while((_paragraph([note]) for note in view.notes), share=0.5)
    footer = budget.take(_footer(*view.provenance))
    remarks = budget.take_while(("> " + _paragraph([remark]) for remark in view.remarks), share=0.5)
    explanations = _explanations(view, budget)
    if has_table:
        rows += budget.take_while(map(_row, news[len(rows) : _open_rows(news)]))
    highlights = budget.take_while(map(_paragraph, view.highlights), share=0.5)
    rest = news[len(rows) :]
    parts = [*notes, explanations, *highlights, *remarks, counts]
    if has_table:
        parts += [_TABLE_HEAD, *rows, total]
        parts.append(
            _folded(
                budget,
                lambda n: counted(n, "more task") + " to look at",
                map(_row, rest),
                len(rest),
                _TABLE_HEAD,
            )
        )
        parts.append(_folded(budget, _quiet_summary(quiet), map(_row, quiet), len(quiet), _TABLE_HEAD))
    return "".join(parts), footer


def render_markdown(view: View, limit: int | None = None) -> str:
    limit = COMMENT_LIMIT if limit is None else limit
    heading = _heading(view.verdict.outcome, *view.heading, limit)
    room = limit - size(heading)
    notice = _SHORTENED if room >= 4 * size(_SHORTENED) else ""
    budget = Budget(room - size(notice))
    body, footer = _fit(view, budget)
    return heading + body + (notice if budget.exceeded else "") + footer


def render_error(message: str, context: Context) -> str:
    """The comment for a run that ended before there was a verdict."""
    message = redact(message).strip()
    budget = Budget(COMMENT_LIMIT)
    lead = f"{brief(context.title, 100)}: the run ended without a verdict"
    heading = budget.take(_heading("inconclusive", lead, "", COMMENT_LIMIT))
    if len(message) > _MAX_ERROR_LENGTH:
        message = message[:_MAX_ERROR_LENGTH] + "\n… The job's log has the rest."
    # Several lines are a list of faults or a snippet to paste, and keep their layout.
    body = budget.take(gfm.block(message) if "\n" in message else _paragraph([message]))
    footer = budget.take(_footer([], context_links(context)))
    remarks = budget.take_while("> " + _paragraph([brief(note, 1000)]) for note in context.notes)
    return heading + body + "".join(remarks) + footer
