"""The pull request's comment and the job's summary. `templates/comment.md` has the layout.

GitHub limits the size of both, so the report is cut into pieces, ranked by importance, and laid out with
as many of them as fit.
"""

from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache, partial
from importlib.resources import files
from typing import Any, NamedTuple, TypeVar

from hango_eval._util.redaction import brief, redact
from hango_eval._util.text import counted
from hango_eval.gate.findings import Outcome
from hango_eval.report import figures, gfm
from hango_eval.report.explanations import Explanation
from hango_eval.report.figures import context_links
from hango_eval.report.groups import Group
from hango_eval.report.next_steps import NOT_ABOUT_THE_CHANGE
from hango_eval.report.prose import Context, Span, code, joined
from hango_eval.report.tasks import TaskView
from hango_eval.report.view import LABELS, View, shown_before_fold

# A comment holds 65,536 characters, and the action adds its marker.
COMMENT_LIMIT = 64_000

_ICONS: dict[Outcome, str] = {"pass": "✅", "fail": "❌", "inconclusive": "⚠️", "no-baseline": "ℹ️"}
_TREND_ICONS = {"worse": "🔻", "lower": "▽", "failing": "❌", "unscored": "⚠️", "better": "🟢"}
_OPEN_ROWS = 8
_WORST_ROWS = 3
_MOST_GROUPS = 100
_MAX_EXPLANATION_BYTES = 12_000
_MAX_ERROR_LENGTH = 8000


Item = TypeVar("Item")


class _Part(NamedTuple):
    """Pieces of the comment that go to one place in the template."""

    place: str
    size: int
    """How many pieces there are."""
    pieces: Iterable[str]
    """Each is rendered only when it is read."""


@cache
def _macros() -> Any:
    from jinja2 import Environment, StrictUndefined

    templates = Environment(trim_blocks=True, undefined=StrictUndefined)
    templates.filters.update(inline=gfm.inline, cell=gfm.cell, fenced=gfm.fenced)
    source = (files(__package__) / "templates" / "comment.md").read_text(encoding="utf-8")
    return templates.from_string(source, {"columns": figures.COLUMNS, "counted": counted}).module


def _size(text: str) -> int:
    return len(text.encode())


def _explanation(told: Explanation, *, titled: bool = True) -> str:
    """Render an explanation, with fewer reasons if all of them would crowd out the rest of the comment."""
    texts = (_macros().explanation(told, most, titled) for most in (None, 5))
    fitting = next((text for text in texts if _size(text) <= _MAX_EXPLANATION_BYTES), None)
    return str(fitting or _macros().explanation(told, 1, titled))


def _row(view: View, task: TaskView) -> str:
    marks = [mark.text for mark in task.marks]
    return str(_macros().row(_TREND_ICONS.get(task.trend, ""), [code(task.id)], marks, view.cells(task)))


def _group_row(group: Group) -> str:
    return str(
        _macros().group_row(_TREND_ICONS.get(group.trend, ""), group, [f"{group.kind} ", code(group.name)])
    )


def _open_rows(news: Sequence[TaskView]) -> int:
    """How many rows to show before the fold. Those of an outage are all alike, so they go behind it."""
    scored = [task.trend != "unscored" for task in news]
    if scored.count(False) > _WORST_ROWS:
        return min(scored.index(False), _OPEN_ROWS)
    return shown_before_fold(len(news), _OPEN_ROWS)


def _trend_line(view: View) -> str:
    """The sparkline. It goes in a `<summary>`, where Markdown cannot escape an odd branch name."""
    if not view.history:
        return ""
    title = view.history.title
    return f"{title if gfm.prose(title) == title else 'recent runs'} {view.history.sparkline}"


def _ranked(view: View) -> list[_Part]:
    """Every piece of the comment under the name of its place in the template, most important first."""
    macros = _macros()
    causes = view.explanations
    row = partial(_row, view)
    news = [task for task in view.tasks if task.id in view.news]
    quiet = [task for task in view.tasks if task.id not in view.news]
    opened = _open_rows(news)
    facts, links = view.provenance
    title = [f"{view.title}: ", *view.heading.title]
    footer = [joined([[view.label], facts, *links], " · "), *view.last_lines]

    def cause(told: Explanation) -> str:
        # A heading that names the one task has said what this one's would.
        return _explanation(
            told, titled=told is not causes[0] or [t.id for t in told.tasks] != list(view.heading.names)
        )

    def part(place: str, items: Sequence[Item], render: Callable[[Item], str]) -> _Part:
        return _Part(place, len(items), map(render, items))

    return [
        part(
            "heading",
            [title],
            lambda _: macros.heading(_ICONS[view.verdict.outcome], title, view.heading.detail),
        ),
        part("counts", [[f"{view.counts}."]] if len(news) > _WORST_ROWS else [], macros.paragraph),
        part(
            "total", [[Span(view.total_title, "strong")]], lambda name: macros.row("", name, [], view.total)
        ),
        part("rows", news[: min(opened, _WORST_ROWS)], row),
        part("next_steps", view.next_steps, macros.paragraph),
        part("notes", view.notes, macros.paragraph),
        part("footer", [footer], macros.footer),
        part("remarks", [[remark] for remark in view.remarks], macros.paragraph),
        part("causes", causes[: view.open_explanations], cause),
        part("rows", news[_WORST_ROWS:opened], row),
        part("highlights", view.highlights, macros.paragraph),
        part("open_groups", view.notable_groups, _group_row),
        part("trend", [_trend_line(view)] if view.history else [], str),
        part("more_causes", causes[view.open_explanations :], _explanation),
        part("more_rows", news[opened:], row),
        part("groups", view.groups[:_MOST_GROUPS] if len(view.groups) > 1 else [], _group_row),
        part("terms", list(view.terms.items()), lambda term: macros.term(*term)),
        part("quiet_rows", quiet, row),
    ]


def render_markdown(view: View, limit: int | None = None) -> str:
    limit = COMMENT_LIMIT if limit is None else limit
    parts = _ranked(view)
    totals = {part.place: part.size for part in parts} | {"groups": len(view.groups)}
    pieces = list(_until_past(limit, ((part.place, text) for part in parts for text in part.pieces)))
    piece_count = sum(part.size for part in parts)
    compared = view.comparison.before is not None

    def laid_out(count: int) -> str:
        shown: dict[str, list[str]] = {part.place: [] for part in parts}
        for place, text in pieces[:count]:
            shown[place].append(text)
        return str(
            _macros().comment(shown, totals, view.quiet_words, compared, shortened=count < piece_count)
        )

    whole = laid_out(len(pieces))
    if _size(whole) <= limit:
        return whole
    # The most pieces that fit. With no room for any, the verdict alone is left.
    count = bisect_right(range(1, len(pieces)), limit, key=lambda count: _size(laid_out(count)))
    bare = f"### {_ICONS[view.verdict.outcome]} {view.label}\n"
    return laid_out(count) if count else bare.encode()[:limit].decode(errors="ignore")


def _until_past(limit: int, pieces: Iterable[tuple[str, str]]) -> Iterator[tuple[str, str]]:
    """Yield pieces up to the first that cannot fit, so that rows that will be cut are never rendered."""
    for part, text in pieces:
        yield part, text
        limit -= _size(text)
        if limit < 0:
            return


def render_error(message: str, context: Context) -> str:
    """The comment for a run that ended before there was a verdict."""
    message = redact(message).strip()
    if len(message) > _MAX_ERROR_LENGTH:
        message = message[:_MAX_ERROR_LENGTH] + "\n… The job's log has the rest."
    title = [f"{brief(context.title, 100)}: the run ended without a verdict"]
    step = [f"{NOT_ABOUT_THE_CHANGE} Fix the cause above, then run it again."]
    footer = [joined([[LABELS["inconclusive"]], *context_links(context)], " · ")]
    return str(_macros().error(_ICONS["inconclusive"], title, message, step, footer))
