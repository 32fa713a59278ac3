"""The pull request's comment and the job's summary. `templates/comment.md` has the layout.

GitHub limits the size of both, so the report is cut into pieces, ranked by importance, and laid out with
as many of them as fit.
"""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from importlib.resources import files
from typing import Any

from hango_eval._util.redaction import redact
from hango_eval._util.text import counted
from hango_eval.gate.findings import Outcome
from hango_eval.report import figures, gfm
from hango_eval.report.explanations import Explanation
from hango_eval.report.figures import context_links
from hango_eval.report.prose import Context, Span, brief, code, joined
from hango_eval.report.tasks import TaskView
from hango_eval.report.view import LABELS, View, shown_before_fold

# A comment holds 65,536 characters, and the action adds its marker.
COMMENT_LIMIT = 64_000

_ICONS: dict[Outcome, str] = {"pass": "✅", "fail": "❌", "inconclusive": "⚠️", "no-baseline": "ℹ️"}
_TREND_ICONS = {"worse": "🔻", "failing": "❌", "unscored": "⚠️", "better": "🟢"}
_OPEN_ROWS = 8
_WORST_ROWS = 3
_MAX_EXPLANATION_BYTES = 12_000
_MAX_ERROR_LENGTH = 8000
_MAX_ERROR_REMARKS = 6


@cache
def _macros() -> Any:
    from jinja2 import Environment, StrictUndefined

    templates = Environment(trim_blocks=True, undefined=StrictUndefined)
    templates.filters.update(inline=gfm.inline, cell=gfm.cell, fenced=gfm.fenced)
    source = (files(__package__) / "templates" / "comment.md").read_text(encoding="utf-8")
    return templates.from_string(source, {"columns": figures.COLUMNS, "counted": counted}).module


def _size(text: str) -> int:
    return len(text.encode())


def _explanation(told: Explanation) -> str:
    """With fewer reasons, if all of them would crowd out the rest of the comment."""
    texts = (_macros().explanation(told, most) for most in (None, 5))
    fitting = next((text for text in texts if _size(text) <= _MAX_EXPLANATION_BYTES), None)
    return str(fitting or _macros().explanation(told, 1))


def _row(task: TaskView) -> str:
    return str(_macros().row(_TREND_ICONS.get(task.trend, ""), [code(task.id)], task.marks, task.cells))


def _quiet_summary(tasks: Sequence[TaskView]) -> str:
    trends = {task.trend for task in tasks}
    if trends == {"same"}:
        return counted(len(tasks), "task") + " with the same pass rate"
    return counted(len(tasks), "passing task" if trends == {"passing"} else "other task")


def _open_rows(news: Sequence[TaskView]) -> int:
    """After an outage the rows are all alike, and the errors above them have said it."""
    outage = sum(task.trend == "unscored" for task in news[:_OPEN_ROWS]) > _WORST_ROWS
    return shown_before_fold(len(news), _WORST_ROWS if outage else _OPEN_ROWS)


def render_markdown(view: View, limit: int | None = None) -> str:
    limit, macros = COMMENT_LIMIT if limit is None else limit, _macros()
    news = [task for task in view.tasks if view.is_news(task)]
    quiet = [task for task in view.tasks if not view.is_news(task)]
    opened, causes, (lead, detail) = _open_rows(news), view.findings, view.heading
    facts, links = view.provenance
    icon = f"{_ICONS[view.verdict.outcome]} {view.label}"
    ranked: list[tuple[str, Iterable[str]]] = [
        ("heading", [macros.heading(f"{icon} ·", [lead], [detail])]),
        ("counts", [macros.paragraph([f"{view.counts}."])]),
        ("total", [macros.row("", [Span(view.total_title, "strong")], [], view.total)]),
        ("rows", map(_row, news[: min(opened, _WORST_ROWS)])),
        ("notes", (macros.paragraph([note]) for note in view.notes)),
        ("footer", [macros.footer(joined([facts, *links], " · "))]),
        ("remarks", (macros.paragraph([remark]) for remark in view.remarks)),
        ("causes", map(_explanation, causes[: view.open_findings])),
        ("rows", map(_row, news[_WORST_ROWS:opened])),
        ("highlights", map(macros.paragraph, view.highlights)),
        ("more_causes", map(_explanation, causes[view.open_findings :])),
        ("more_rows", map(_row, news[opened:])),
        ("minor_causes", map(_explanation, view.minor_findings)),
        ("quiet_rows", map(_row, quiet)),
    ]
    totals = {
        "more_causes": len(causes) - view.open_findings,
        "minor_causes": len(view.minor_findings),
        "more_rows": len(news) - opened,
        "quiet_rows": len(quiet),
    }
    pieces = list(_until_past(limit, ((part, text) for part, texts in ranked for text in texts)))
    summary = _quiet_summary(quiet)

    def laid_out(count: int) -> str:
        shown = defaultdict(list)
        for part, text in pieces[:count]:
            shown[part].append(text)
        return str(macros.comment(shown, totals, summary, shortened=count < len(pieces)))

    if _size(whole := laid_out(len(pieces))) <= limit:
        return whole
    count = bisect_right(range(1, len(pieces)), limit, key=lambda count: _size(laid_out(count)))
    return laid_out(count) if count else f"### {icon}\n".encode()[:limit].decode(errors="ignore")


def _until_past(limit: int, pieces: Iterable[tuple[str, str]]) -> Iterator[tuple[str, str]]:
    """Up to the first piece that cannot fit, so that thousands of rows are not rendered for nothing."""
    for part, text in pieces:
        yield part, text
        if (limit := limit - _size(text)) < 0:
            return


def render_error(message: str, context: Context) -> str:
    """The comment for a run that ended before there was a verdict."""
    message = redact(message).strip()
    if len(message) > _MAX_ERROR_LENGTH:
        message = message[:_MAX_ERROR_LENGTH] + "\n… The job's log has the rest."
    remarks = [brief(note, 1000) for note in context.notes[:_MAX_ERROR_REMARKS]]
    icon, links = (
        f"{_ICONS['inconclusive']} {LABELS['inconclusive']} ·",
        joined(context_links(context), " · "),
    )
    return str(_macros().error(icon, brief(context.title, 100), message, remarks, links))
