"""The report as one HTML file that needs no network. Its script draws the table from the data made here."""

import base64
import hashlib
from collections.abc import Hashable
from functools import cache, partial
from importlib.resources import files
from typing import TYPE_CHECKING, Any

from jinja2 import Environment, StrictUndefined, Template
from markupsafe import Markup
from pydantic_core import to_json

from hango_eval._util.redaction import inert
from hango_eval.gate.comparison import Summary
from hango_eval.records.results import Attempt, CheckResult, TaskResult
from hango_eval.report import figures
from hango_eval.report.causes import answer_caption, attempt_reason, quoted_answer
from hango_eval.report.prose import clipped, trace_url
from hango_eval.report.tasks import TaskView
from hango_eval.report.view import View

if TYPE_CHECKING:
    from hango_eval.report.details import Details

_MAX_ANSWER_LENGTH = 2000


def _for_totals(task: TaskView) -> dict[str, Any]:
    """A total counts a task's first attempts only. Its row, which counts them all, may show other figures."""
    if task.after is task.row.after:
        return {}
    return {"forTotal": [column.value(task.row.after) for column in figures.COLUMNS]}


class PageData:
    """Builds the JSON that the page's script reads.

    A task's attempts mostly end alike, so each distinct outcome and answer is stored once, in `shared`, and
    an attempt holds only its index there.
    """

    def __init__(self, view: View, details: "Details | None") -> None:
        self._view = view
        self._details = details
        self._inert = cache(inert)
        self._answer = cache(partial(clipped, limit=_MAX_ANSWER_LENGTH))
        self._check = cache(self._check_line)
        self._shared: dict[Hashable, int] = {}

    def _share(self, value: Hashable) -> int:
        return self._shared.setdefault(value, len(self._shared))

    def _outcome(self, attempt: Attempt, private: bool) -> int:
        checks = tuple([self._check(check, private) for check in attempt.checks])
        tools = tuple(map(self._inert, attempt.tools or ()))
        reason = self._inert(attempt_reason(attempt) or "")
        return self._share((attempt.status, reason, checks, tools, answer_caption(attempt)))

    def _check_line(self, check: CheckResult, private: bool) -> tuple[bool, str, str]:
        title = inert(f"{figures.check_sign(check)} {check.title}")
        return check.failed, title, "" if private else inert(check.reason or "")

    def _attempts(self, result: TaskResult, private: bool) -> list[tuple[int, int, str, str | None]]:
        """Like attempts are folded under the first of them, so only that one needs its figures."""
        template = self._view.context.trace_url
        listed = []
        seen = set()
        for attempt in result.attempts:
            outcome = self._outcome(attempt, private)
            answer = "" if private else self._answer(quoted_answer(attempt) or "")
            facts = "" if outcome in seen else figures.attempt_facts(attempt)
            listed.append((outcome, self._share(answer), facts, trace_url(template, attempt)))
            seen.add(outcome)
        return listed

    def _side(self, result: TaskResult | None, summary: Summary | None, private: bool) -> object:
        if result is None or summary is None:
            return None
        return {
            "model": self._inert(result.model or ""),
            "values": [column.value(summary) for column in figures.COLUMNS],
            "counts": (summary.passed, summary.scored - summary.passed, summary.attempts - summary.scored),
            "interval": [round(end, 3) for end in summary.rated.interval] if summary.rated.scored else None,
            "attempts": self._attempts(result, private),
        }

    def _task(self, task: TaskView) -> dict[str, Any]:
        row = task.row
        result = task.result or row.base
        return {
            "id": inert(task.id),
            "trend": task.trend,
            "news": task.id in self._view.news,
            "inTotal": row.in_total,
            "groups": [self._inert(f"{kind}:{name}") for kind, name in task.groups],
            "marks": [(self._inert(mark.text), mark.term) for mark in task.marks],
            "cells": [(cell.values, cell.change) for cell in self._view.cells(task)],
            "file": self._inert(result.file) if result and result.file and not task.private else None,
            "details": self._details.of(task.id) if self._details else None,
            "rerun": inert(self._view.commands.for_task(task) or ""),
            "base": self._side(row.base, row.before, task.private),
            "candidate": self._side(task.result, task.after, task.private),
        } | _for_totals(task)

    def build(self) -> dict[str, Any]:
        view = self._view
        return {
            "hasBaseline": view.comparison.base is not None,
            "tasks": [self._task(task) for task in view.tasks],
            "shared": list(self._shared),
            "terms": view.terms,
            "total": {
                "title": view.total_title,
                "cells": [(cell.values, cell.change) for cell in view.total],
            },
        }


def _template(name: str) -> str:
    return (files(__package__) / "templates" / name).read_text(encoding="utf-8")


def _allowed(source: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"


def _shown(value: object) -> object:
    return value if isinstance(value, Markup) else inert(str(value))


def _details(view: View) -> "Details | None":
    if not view.context.tasks:
        return None
    # It needs the task loader, which `compare` would otherwise never import.
    from hango_eval.report.details import Details

    return Details(view)


@cache
def _page_template() -> Template:
    templates = Environment(autoescape=True, finalize=_shown, trim_blocks=True, undefined=StrictUndefined)
    return templates.from_string(_template("page.html"))


def render_html(view: View) -> str:
    details = _details(view)
    style = _template("page.css")
    script = "".join(map(_template, ("data.js", "detail.js", "plot.js", "table.js", "trend.js")))
    policy = (
        f"default-src 'none'; style-src {_allowed(style)}; script-src {_allowed(script)}; "
        "base-uri 'none'; form-action 'none'"
    )
    # With no `<` in it, nothing in the data can end its element.
    data = to_json(PageData(view, details).build()).decode().replace("<", "\\u003c")
    page = _page_template().render(
        view=view,
        conversations=details.summary if details else [],
        columns=figures.COLUMNS,
        trend_words=view.trend_words,
        percent="{:.2%}".format,
        policy=Markup(policy),
        style=Markup(style),
        script=Markup(script),
        data=Markup(data),
    )
    return page.strip() + "\n"
