"""Reports: one view of a verdict, and a renderer for each format."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from hango_eval.gate.verdict import Verdict
    from hango_eval.report.context import Context

FORMATS = ("text", "markdown", "json", "html", "junit")


def render(
    verdict: Verdict, context: Context, format: str, *, colour: bool = False, limit: int | None = None
) -> str:
    import html
    import json

    from hango_eval.redaction import redact
    from hango_eval.text import printable

    lines = [f"{verdict.outcome.upper()}: {verdict.headline}", *verdict.notes, *context.notes]
    for row in verdict.comparison.rows:
        sides = [f"{side.passed}/{side.scored}" for side in (row.before, row.after) if side]
        lines.append(f"{row.id} {' → '.join(sides)}")
    text = printable(redact("\n".join(lines)))
    if format == "json":
        return json.dumps({"verdict": verdict.outcome, "text": text}) + "\n"
    return text + "\n" if format == "text" else f"<pre>{html.escape(text[:10_000])}</pre>\n"
