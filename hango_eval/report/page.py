"""The report as one HTML file that needs no network.

What the HTML page's script draws from: the results, with every text ready to show.
"""

import base64
import hashlib
from collections.abc import Hashable, Mapping
from functools import cache
from importlib.resources import files
from typing import Any

from jinja2 import Environment, StrictUndefined
from markupsafe import Markup
from pydantic_core import to_json

from hango_eval.gate.comparison import Summary
from hango_eval.gate.verdict import TaskStanding, standings
from hango_eval.records.results import Attempt, CheckResult, TaskResult
from hango_eval.report import figures
from hango_eval.report.figures import COLUMNS
from hango_eval.report.prose import inert, trace_url
from hango_eval.report.tasks import TaskView
from hango_eval.report.view import TREND_WORDS, View

_MAX_ANSWER_LENGTH = 2000


class PageData:
    """Repeats mostly end alike, so each distinct outcome and answer is stored once."""

    def __init__(self, view: View) -> None:
        self._view = view
        self._inert = cache(inert)
        self._shared: dict[Hashable, int] = {}

    def _share(self, value: Hashable) -> int:
        return self._shared.setdefault(value, len(self._shared))

    def _check(self, check: CheckResult, private: bool) -> tuple[bool, str]:
        reason = f": {check.reason}" if check.reason and not private else ""
        return check.failed, self._inert(f"{figures.check_sign(check)} {check.name or check.kind}{reason}")

    def _attempt(self, attempt: Attempt, private: bool) -> tuple[int, int, str, str | None]:
        checks = tuple([self._check(check, private) for check in attempt.checks])
        tools = self._inert(" → ".join(attempt.tools or ()))
        outcome = attempt.status, self._inert(attempt.reason or ""), checks, tools
        answer = "" if private else self._inert(attempt.final_text or "")
        if len(answer) > _MAX_ANSWER_LENGTH:
            answer = answer[:_MAX_ANSWER_LENGTH] + "…"
        trace = trace_url(self._view.context.trace_url, attempt)
        return self._share(outcome), self._share(answer), figures.attempt_facts(attempt), trace

    def _side(
        self,
        result: TaskResult | None,
        summary: Summary | None,
        known: Mapping[str, TaskStanding],
        private: bool,
    ) -> dict[str, Any] | None:
        if result is None:
            return None
        return {
            "model": self._inert(result.model or ""),
            "values": [column.value(summary) for column in figures.COLUMNS],
            "interval": [round(bound, 3) for bound in known[result.id].interval]
            if result.id in known
            else None,
            "attempts": [self._attempt(attempt, private) for attempt in result.attempts],
        }

    def _task(self, task: TaskView, current: Mapping[str, TaskStanding]) -> dict[str, Any]:
        row = task.row
        return {
            "id": inert(task.id),
            "trend": task.trend,
            "marks": self._inert(" · ".join(task.marks)),
            "cells": [(cell.values, cell.change) for cell in task.cells],
            "base": self._side(row.base, row.before, self._view.verdict.standings, task.private),
            "candidate": self._side(row.candidate, row.after, current, task.private),
        }

    def build(self) -> dict[str, Any]:
        comparison = self._view.comparison
        current = standings(comparison.candidate, depth_matters=False)
        tasks = [self._task(task, current) for task in self._view.tasks]
        return {"hasBaseline": comparison.base is not None, "tasks": tasks, "shared": list(self._shared)}


def _asset(name: str) -> str:
    return (files(__package__) / "templates" / name).read_text(encoding="utf-8")


def _allowed(source: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"


def _shown(value: object) -> object:
    return value if isinstance(value, Markup) else inert(str(value))


def render_html(view: View) -> str:
    style, script = _asset("page.css"), _asset("plot.js") + _asset("table.js")
    policy = (
        f"default-src 'none'; style-src {_allowed(style)}; script-src {_allowed(script)}; "
        "base-uri 'none'; form-action 'none'"
    )
    # With no `<` in it, nothing in the data can end its element.
    data = to_json(PageData(view).build()).decode().replace("<", "\\u003c")
    templates = Environment(autoescape=True, finalize=_shown, trim_blocks=True, undefined=StrictUndefined)
    page = templates.from_string(_asset("page.html")).render(
        view=view,
        columns=COLUMNS,
        trend_words=TREND_WORDS,
        policy=Markup(policy),
        style=Markup(style),
        script=Markup(script),
        data=Markup(data),
    )
    return page.strip() + "\n"
