"""The report as JSON. Rates are fractions of 1, and what is unknown is null."""

import dataclasses
from collections import Counter
from fractions import Fraction
from functools import cache
from typing import Any

from pydantic_core import to_json

from hango_eval._util.jsonio import map_strings
from hango_eval._util.redaction import redact
from hango_eval._util.text import well_formed
from hango_eval.gate.comparison import Summary
from hango_eval.records.results import Results
from hango_eval.report import figures
from hango_eval.report.causes import error_reasons, first_difference
from hango_eval.report.figures import spending
from hango_eval.report.groups import Group
from hango_eval.report.prose import unstyled, web_url
from hango_eval.report.tasks import TaskView
from hango_eval.report.verdict import Verdict
from hango_eval.report.view import View
from hango_eval.settings import Rules


def _figures(before: Summary | None, after: Summary | None) -> dict[str, Any]:
    def side(summary: Summary) -> dict[str, Any]:
        counts = {"attempts": summary.attempts, "scored": summary.scored, "passed": summary.passed}
        return counts | {column.field: column.value(summary) for column in figures.COLUMNS}

    def delta(field: str) -> float | None:
        old = getattr(before, field)
        new = getattr(after, field)
        return None if old is None or new is None else float(new - old)

    return {
        "base": side(before) if before else None,
        "candidate": side(after) if after else None,
        "delta": {column.field: delta(column.field) for column in figures.COLUMNS}
        if before and after
        else None,
    }


def _reasons(reasons: Counter[str]) -> list[dict[str, Any]]:
    return [{"reason": reason, "attempts": count} for reason, count in reasons.most_common()]


def _task(task: TaskView, view: View) -> dict[str, Any]:
    row = task.row
    old = task.path_before
    new = task.path_after
    return {
        "id": task.id,
        "change": task.change,
        "trend": task.trend,
        "presence": row.presence,
        "edited": row.edited,
        "private": task.private,
        "critical": row.critical,
        "gated": row.gated,
        "accepted": row.accepted.reason if row.accepted else None,
        "renamed_from": row.renamed_from,
        "flaky": bool(task.base_counts and task.base_counts.flaky),
        "shallow": bool(view.verdict.rules.confidence) and task.has_few_baseline_attempts,
        "base_interval": task.base_counts.interval if task.base_counts else None,
        **_figures(row.before, task.after if task.trend == "better" else row.after),
        "failures": [
            {"check": cause.check, "attempts": cause.attempts, "reasons": _reasons(cause.reasons)}
            for cause in task.causes
        ],
        "errors": _reasons(error_reasons(task.errors)) if task.errors else [],
        "tools": {
            "base": None if old is None else list(old),
            "candidate": None if new is None else list(new),
            "first_difference": None if old is None or new is None else first_difference(old, new),
        },
        "excerpt": task.excerpt,
        "trace_url": task.trace_url,
        "rerun": view.commands.for_task(task),
    }


def _group(group: Group) -> dict[str, Any]:
    return {
        "kind": group.kind,
        "name": group.name,
        "tasks": group.tasks,
        "change": group.trend,
        "pass_rate": group.after.rate,
        "interval": group.after.interval,
        "baseline_pass_rate": group.before.rate if group.before else None,
        "baseline_interval": group.before.interval if group.before else None,
    }


def _run(results: Results) -> dict[str, Any]:
    facts = ("label", "git_commit", "complete", "stop_reason", "judge_model", "user_model")
    return {fact: getattr(results, fact) for fact in facts} | spending(results)._asdict()


def _overall(view: View) -> dict[str, Any]:
    total = view.comparison.total
    return {
        "change": view.comparison.trend,
        "margin": total.margin if total else None,
        "interval": total.after_interval if total else view.interval,
        "baseline_interval": total.before_interval if total else None,
    }


def _document(view: View) -> dict[str, Any]:
    verdict = view.verdict
    comparison = view.comparison
    baseline = view.context.baseline
    rules = {field.name: getattr(verdict.rules, field.name) for field in dataclasses.fields(Rules)}
    origin = {"source": baseline.source, "url": web_url(baseline.url)} if baseline else {}
    return {
        "exit_code": verdict.exit_code if view.context.exit_code is None else view.context.exit_code,
        "headline": view.headline,
        "notes": [
            *Verdict.of(verdict).notes,
            *map(unstyled, view.gaps),
            *map(unstyled, view.highlights),
            *view.remarks,
            *map(unstyled, view.last_lines),
        ],
        "next_steps": list(map(unstyled, view.next_steps)),
        "blamed": list(verdict.blamed),
        "pass_rate": figures.PASS_RATE.value(comparison.after),
        "baseline_pass_rate": figures.PASS_RATE.value(comparison.before),
        "rules": {
            key: float(value) if isinstance(value, Fraction) else value for key, value in rules.items()
        },
        "counts": view.trends,
        "base": _run(comparison.base) | origin if comparison.base else None,
        "candidate": _run(view.run),
        "links": [{"title": title, "url": url} for title, url in view.context.links if web_url(url)],
        "total": _figures(comparison.before, comparison.after) | _overall(view),
        "groups": [_group(group) for group in view.groups if group.kind != "check"],
        "checks": [_group(group) for group in view.groups if group.kind == "check"],
        "drift": verdict.drift.model_dump(exclude={"since"}) if verdict.drift else None,
        "tasks": [_task(task, view) for task in view.tasks],
    }


def render_json(view: View) -> str:
    return as_json({"verdict": view.verdict.outcome} | _document(view))


def as_json(document: dict[str, Any]) -> str:
    """Write the document with no secret in it, and nothing that a terminal or a job's log would act on."""
    document = map_strings(document, cache(lambda text: well_formed(redact(text))))
    text = to_json(document, indent=2, ensure_ascii=True).decode()
    # Both can occur only inside a string, where these escapes keep the value and disarm it in a job's log.
    return text.replace("##[", "#\\u0023[").replace("\x7f", "\\u007f") + "\n"
