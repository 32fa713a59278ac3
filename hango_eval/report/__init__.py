"""Reports: one view of a verdict, and a renderer for each format."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from hango_eval.gate.verdict import Verdict
    from hango_eval.report.prose import Context

FORMATS = ("text", "markdown", "json", "html", "junit")


def render(verdict: Verdict, context: Context, format: str, *, limit: int | None = None) -> str:
    """`limit` is the most UTF-8 bytes of Markdown; the default fits a comment."""
    from hango_eval.report.view import View

    view = View(verdict, context)
    match format:
        case "text":
            from hango_eval.report.screen import as_text
            from hango_eval.report.terminal import report_blocks

            return as_text(report_blocks(view))
        case "markdown":
            from hango_eval.report.markdown import render_markdown

            return render_markdown(view, limit)
        case "json":
            from hango_eval.report.document import render_json

            return render_json(view)
        case "html":
            from hango_eval.report.page import render_html

            return render_html(view)
        case "junit":
            from hango_eval.report.junit import render_junit

            return render_junit(view)
    raise ValueError(f"{format!r} is not one of {', '.join(FORMATS)}")
