"""The comment."""

import html

from hango_eval.redaction import redact
from hango_eval.report.context import Context


def render_error(message: str, context: Context) -> str:
    return f"### ⚠️ Agent evals: no verdict\n\n<pre>{html.escape(redact(message)[:10_000])}</pre>\n"
